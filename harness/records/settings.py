"""Every knob, in one frozen record."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from attrs import Attribute, evolve, field, frozen

from harness.errors import ConfigError
from harness.records.requests import CacheTtl

_Check: TypeAlias = Callable[[Any, "Attribute[Any]", Any], None]


def _must_be(wanted: str, holds: Callable[[Any], bool]) -> _Check:
    def check(_: object, attribute: "Attribute[Any]", value: object) -> None:
        if not (holds(value) or (value is None and attribute.default is None)):
            raise ConfigError(f"the setting {attribute.name} must be {wanted}, not {value!r}")

    return check


def _number(least: float) -> _Check:
    return _must_be(
        f"a number from {least:g} up", lambda value: type(value) in (int, float) and least <= value < math.inf
    )


def _whole(least: int) -> _Check:
    return _must_be(f"a whole number from {least} up", lambda value: type(value) is int and value >= least)


_FLAG = _must_be("true or false", lambda value: isinstance(value, bool))
_WORD = _must_be("a word", lambda value: isinstance(value, str) and value.isidentifier())
_TTL = _must_be("5m or 1h", lambda value: value in ("5m", "1h"))

PRESETS: Mapping[str, Mapping[str, Any]] = {
    "default": {},
    "economy": {"compact_at": 70_000, "keep_tokens": 8_000, "max_result_tokens": 2_000, "cache_ttl": "5m"},
}


@frozen(kw_only=True)
class Settings:
    """Times are in seconds and money in dollars."""

    grace: float | None = field(default=None, validator=_number(0))
    """How long a result waits for the rest of its batch. By default this widens with the context."""
    heartbeat: float = field(default=600, validator=_number(0))
    """How long the model sleeps on running calls before it is told of them. 0 is for ever."""

    max_turns: int | None = field(default=None, validator=_whole(0))
    max_cost: float | None = field(default=None, validator=_number(0))
    max_time: float | None = field(default=None, validator=_number(0))
    """Counts the time in which the session is open and not at rest."""

    effort: str | None = field(default=None, validator=_WORD)
    max_output_tokens: int | None = field(default=None, validator=_whole(1))
    max_attempts: int = field(default=6, validator=_whole(1))
    silence_timeout: float = field(default=600, validator=_number(0.001))
    """An attempt fails when its stream sends nothing at all for this long."""
    stall_timeout: float = field(default=1800, validator=_number(0.001))
    """An attempt fails when its stream sends only keep-alives for this long."""
    output_retries: int = field(default=3, validator=_whole(0))

    cache_ttl: CacheTtl = field(default="1h", validator=_TTL)
    """An hour is the cheaper where people pause, and 5 minutes in a run that nobody attends."""
    keep_warm: bool = field(default=True, validator=_FLAG)

    context_window: int | None = field(default=None, validator=_whole(1000))
    compact_at: int | None = field(default=None, validator=_whole(1))
    """Half the window by default."""
    keep_tokens: int = field(default=20_000, validator=_whole(0))
    max_result_tokens: int = field(default=10_000, validator=_whole(100))
    max_images: int = field(default=50, validator=_whole(1))

    max_operations: int = field(default=128, validator=_whole(1))
    operation_timeout: float = field(default=3600, validator=_number(0.001))
    max_output_bytes: int = field(default=64 * 2**20, validator=_whole(1024))
    """How much of one command's output is kept on disk."""
    kill_grace: float = field(default=2, validator=_number(0))
    """The time between TERM and KILL."""
    keep_background: bool = field(default=False, validator=_FLAG)
    """Let what `cmd &` started outlive the session."""
    max_depth: int = field(default=3, validator=_whole(0))
    """How deep subagents may nest."""

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "Settings":
        if name not in PRESETS:
            raise ConfigError(f"there is no preset {name!r}: choose from {', '.join(PRESETS)}")
        return evolve(cls(**PRESETS[name]), **changes)
