"""Operations and their lifecycle.

ready      never started: queued, or waiting for approval
awaiting   may have started; durable before anything runs
canceling  durable before any signal; a resume finishes the cancel and never repeats the work
"""

from collections.abc import Mapping
from typing import ClassVar, Literal, TypeAlias

from attrs import frozen

from harness.records.content import Part, Text
from harness.records.text import JsonObject

Ending: TypeAlias = Literal["completed", "failed", "canceled"]
Status: TypeAlias = Literal["ready", "awaiting", "canceling", "completed", "failed", "canceled"]

LIFECYCLE: Mapping[Status, tuple[Status, ...]] = {
    "ready": ("awaiting", "canceled", "failed"),
    "awaiting": ("awaiting", "completed", "failed", "canceling"),
    "canceling": ("canceled", "completed", "failed"),
    "completed": (),
    "failed": (),
    "canceled": (),
}

Recovery: TypeAlias = Literal["reattach", "repeat", "report"]
"""What a resume does with one that may have started: collect it, run it again, or call it unknown."""


class IllegalTransition(ValueError):
    """A bug, or a log that no session wrote."""


@frozen
class Site:
    """Where an operation may have started. A lack of evidence proves something only there."""

    host: str
    boot: str


@frozen
class Work:
    """What a tool makes of a valid call."""

    state: JsonObject
    """All that the executor needs. It is logged, so it must hold no secret."""
    background: bool = False
    """Tell the model at once that the call runs, and do not hold its batch."""
    timeout: float | None = None
    """Seconds from its start. `Settings.operation_timeout` by default."""
    lane: str | None = None
    """Operations in one lane run one at a time, in call order."""
    needs_approval: bool = False
    light: bool = False
    """Exempt from `Settings.max_operations`, for calls that steer other calls."""


@frozen
class Operation:
    """The durable work behind one call, whose id it shares."""

    tag: ClassVar[str] = "operation"
    id: str
    type: str
    version: int
    key: str
    """The idempotency key: `session id/nonce/call id`."""
    recovery: Recovery
    status: Status = "ready"
    state: JsonObject | None = None
    """In the log, `None` stands for the call's own arguments. An executor always gets the state."""
    timeout: float | None = None
    lane: str | None = None
    light: bool = False
    site: Site | None = None
    deadline: float | None = None
    """In seconds since the epoch."""
    resumed: bool = False
    """Never logged: an earlier owner of the session committed its start."""


@frozen
class Transition:
    """An operation's next status."""

    tag: ClassVar[str] = "transition"
    id: str
    status: Status
    site: Site | None = None
    deadline: float | None = None
    reason: str = ""


@frozen
class Outcome:
    """How an operation ended, and what the model is to read."""

    status: Ending
    content: tuple[Part, ...] = ()

    @classmethod
    def of(cls, status: Ending, text: str) -> "Outcome":
        return cls(status, (Text(text),))


def check_transition(old: Status, new: Status) -> None:
    if new not in LIFECYCLE[old]:
        raise IllegalTransition(f"an operation that is {old} cannot become {new}")
