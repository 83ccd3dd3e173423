"""Every target, by its name. Each takes a `Draw`, and asserts."""

from properties.fuzz import files, links, logs, streams, terminals

TARGETS = {
    target.__name__: target
    for module in (logs, streams, links, terminals, files)
    for target in module.TARGETS
}
