"""What a sandbox allows."""

from collections.abc import Iterable

from attrs import field

from harness.errors import ConfigError
from harness.records.classes import frozen


def _directories(given: Iterable[object]) -> tuple[str, ...]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise ConfigError(f"a sandbox needs a list of directories, not {given!r:.80}")
    return tuple(map(str, given))


@frozen(kw_only=True)
class Sandbox:
    """Confines commands and file tools to the workspace, a temporary directory and the package caches.

    Pass it as `Agent(sandbox=...)`. `sandbox=True` stands for `Sandbox()`.
    """

    writable: tuple[str, ...] = field(default=(), converter=_directories)
    """More directories that may be written. A relative one starts at the workspace."""
    network: bool = True
    """Whether commands may use the network."""
    hidden: tuple[str, ...] = field(default=(), converter=_directories)
    """Directories whose files can be neither read nor written. They must lie outside the writable ones, which
    stay in reach even inside a hidden directory.
    """
    readable: tuple[str, ...] = field(default=(), converter=_directories)
    """Directories inside the hidden ones that may still be read."""
    temporary: str = field(default="", converter=str)
    """The directory to use as `$TMPDIR`, which is yours to delete. By default each session has its own."""

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.network, bool):
            raise ConfigError(f"network must be True or False, not {self.network!r:.80}")
        named = (*self.writable, *self.hidden, *self.readable, self.temporary or ".")
        if any(not each.strip() or "\0" in each for each in named):
            raise ConfigError("a sandbox's directory needs a name that is not blank and has no NUL")
