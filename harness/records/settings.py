"""Every setting, in one frozen record."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from attrs import Attribute, evolve, field

from harness.errors import ConfigError
from harness.records.classes import frozen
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
_TTL = _must_be("auto, 5m, 1h or off", lambda value: value in ("auto", "5m", "1h", "off"))

PRESETS: Mapping[str, Mapping[str, Any]] = {
    "default": {},
    "economy": {"keep_turns": 2, "keep_tokens": 5_000, "max_result_tokens": 4_000},
    "full": {"evict_early": False, "keep_tokens": 20_000},
}


@frozen(kw_only=True)
class Settings:
    """A session's limits and tuning. Times are in seconds and money is in dollars.

    Budgets cover the session's whole life. At a budget, the status is `limit_reached`.

    Raises:
        ConfigError: A value has the wrong type or is out of range.
    """

    grace: float | None = field(default=None, validator=_number(0))
    """How long a result waits for the rest of its batch. By default this widens with the context."""
    heartbeat: float = field(default=600, validator=_number(0))
    """How long the model sleeps on running calls before it is told of them. 0 disables heartbeats."""

    max_turns: int | None = field(default=None, validator=_whole(0))
    """The budget of replies, including those of subagents and not counting summaries."""
    max_message_turns: int | None = field(default=None, validator=_whole(1))
    """The most replies to one message. By default 1,000, unless `max_turns` is set."""
    max_repeats: int = field(default=10, validator=_whole(0))
    """The most turns in a row that make the same calls and get the same results. 0 disables the limit."""
    max_cost: float | None = field(default=None, validator=_number(0))
    """The budget in dollars, including summaries, cache refreshes and subagents. It is checked before each
    turn, so the last request can exceed it. Refused for a model without prices.
    """
    max_time: float | None = field(default=None, validator=_number(0))
    """The budget of time spent open and not at rest. Reaching it cancels the request and the calls."""

    effort: str | None = field(default=None, validator=_WORD)
    """The reasoning effort. The provider's default if `None`."""
    max_output_tokens: int | None = field(default=None, validator=_whole(1))
    """The most tokens in one reply. The provider's default if `None`."""
    max_attempts: int | None = field(default=None, validator=_whole(1))
    """How many times a request is tried. By default, `retry_timeout` decides."""
    retry_timeout: float = field(default=300, validator=_number(0))
    """How long a transient failure of a provider or store is retried before the session parks."""
    silence_timeout: float = field(default=600, validator=_number(0.001))
    """An attempt fails when its stream sends nothing at all for this long."""
    stall_timeout: float = field(default=1800, validator=_number(0.001))
    """An attempt fails when its stream sends only keep-alives for this long."""
    output_retries: int = field(default=3, validator=_whole(0))
    """How many times an invalid typed answer is sent back to the model."""

    cache_ttl: CacheTtl = field(default="auto", validator=_TTL)
    """Prompt cache lifetime. "auto" is "5m" until the session's pauses show that "1h" is cheaper."""
    keep_warm: bool = field(default=True, validator=_FLAG)
    """Whether to refresh the prompt cache while the session is open and waiting, if the model offers that."""

    context_window: int | None = field(default=None, validator=_whole(1000))
    """The model's window in tokens. By default the catalogue's figure, or else 128,000."""
    evict_early: bool = field(default=True, validator=_FLAG)
    """Whether old context is masked or summarised as soon as that is cheaper than rereading it."""
    compact_at: int | None = field(default=None, validator=_whole(1))
    """The context size, in tokens, at which older turns are summarised. Half the window by default. Setting
    this turns `evict_early` off.
    """
    keep_tokens: int = field(default=10_000, validator=_whole(0))
    """How much of the newest turns a compaction keeps, up to a third of `compact_at` or of the context."""
    keep_turns: int = field(default=5, validator=_whole(1))
    """A result is masked only after this many replies, or half as many if the cache has expired."""
    recall: bool = field(default=True, validator=_FLAG)
    """Whether the model gets the `Recall` tool once something has left its context."""
    max_result_tokens: int = field(default=10_000, validator=_whole(100))
    """The size limit of one result. The model reads the head and tail of a longer one."""
    max_images: int = field(default=50, validator=_whole(1))
    """The most images in the context. Past this, the older half is dropped."""

    max_operations: int = field(default=128, validator=_whole(1))
    """The most calls that run at once. Others wait in a queue."""
    operation_timeout: float = field(default=3600, validator=_number(0.001))
    """The timeout of a call that sets none of its own."""
    max_output_bytes: int = field(default=64 * 2**20, validator=_whole(1024))
    """How much of one command's output is kept on disk."""
    kill_grace: float = field(default=2, validator=_number(0))
    """The time between TERM and KILL."""
    keep_background: bool = field(default=False, validator=_FLAG)
    """Whether processes started with `cmd &` outlive the session."""
    max_depth: int = field(default=3, validator=_whole(0))
    """How deep subagents may nest."""

    trace_content: bool = field(default=False, validator=_FLAG)
    """Whether OpenTelemetry spans hold prompts, replies, arguments, results and the text of errors."""

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "Settings":
        """Build settings from a preset.

        Args:
            name: "default"; "economy", which keeps less and cuts results shorter; or "full", which keeps the
                whole context until it fills half the window.
            **changes: Settings that override the preset's.

        Raises:
            ConfigError: The preset is unknown or a value is invalid.
        """
        if name not in PRESETS:
            raise ConfigError(f"there is no preset {name!r}: choose from {', '.join(PRESETS)}")
        return evolve(cls(**PRESETS[name]), **changes)
