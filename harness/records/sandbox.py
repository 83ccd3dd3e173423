"""What a sandbox allows."""

from collections.abc import Iterable

from attrs import field, frozen

from harness.errors import ConfigError


def _directories(given: Iterable[object]) -> tuple[str, ...]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise ConfigError(f"writable must be a list of directories, not {given!r:.80}")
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

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.network, bool):
            raise ConfigError(f"network must be True or False, not {self.network!r:.80}")
        if any(not each.strip() or "\0" in each for each in self.writable):
            raise ConfigError("a writable directory needs a name that is not blank and has no NUL")
