"""Describes the public surface, a line for each thing that a program may use.

`python -m tests.surface > tests/surface.txt` pins it. Lines may be added; none may change or go.
"""

import inspect
from importlib import import_module

import attrs

from harness.cli import COMMANDS, cli

MODULES = ("", ".aio", ".primitives", ".protocols", ".temporal", ".testing", ".testing.server", ".tools")


def describe(name, thing):
    yield name
    if inspect.isclass(thing) and thing.__module__.startswith("harness"):
        for member in ["__init__", *(each for each in dir(thing) if not each.startswith(("_", "test_")))]:
            found = inspect.getattr_static(thing, member)
            if not hasattr(Exception, member) or inspect.isfunction(found):
                yield from describe(f"{name}.{member}", getattr(found, "__func__", found))
        if attrs.has(thing):
            yield from (f"{name}.{each.name}" for each in attrs.fields(thing) if each.name[0] != "_")
    elif inspect.isfunction(thing):
        for index, each in enumerate(inspect.signature(thing).parameters.values()):
            if each.name != "self" and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                place = "" if each.kind == each.KEYWORD_ONLY else f"{index}: "
                yield f"{name}({place}{each.name}{'' if each.default is each.empty else '='})"


def surface():
    lines = set()
    for module in (import_module(f"harness{suffix}") for suffix in MODULES):
        for name in module.__all__:
            lines.update(describe(f"{module.__name__}.{name}", getattr(module, name)))
    for name in COMMANDS:
        lines.update(
            f"harness {name} {flag}" for each in cli.get_command(None, name).params for flag in each.opts
        )
    return sorted(lines)


if __name__ == "__main__":
    print("\n".join(surface()))
