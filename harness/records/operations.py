"""Operations and their lifecycle.

ready      never started: queued, or waiting for approval
awaiting   may have started; durable before anything runs
canceling  durable before any signal; a resume finishes the cancel and never repeats the work
"""

from collections.abc import Mapping
from typing import ClassVar, Literal, TypeAlias

from harness.records.classes import frozen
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
"""How a resume treats work that may have started: collect it, run it again, or report it as unknown."""

SERVER_SUFFIX = "_server"


class IllegalTransition(ValueError):
    """A bug, or a log that no session wrote."""


@frozen
class Site:
    """Where an operation may have started. A lack of evidence proves something only there."""

    host: str
    """Identifies the machine."""
    boot: str
    """Identifies one boot of that machine."""


@frozen
class Work:
    """The work that a tool makes of a valid call."""

    state: JsonObject
    """The executor's whole input. It is logged, so it must hold no secret."""
    background: bool = False
    """Tell the model at once that the call runs, and do not hold its batch."""
    timeout: float | None = None
    """Seconds from the start of the work. `Settings.operation_timeout` by default."""
    lane: str | None = None
    """Operations in one lane run one at a time, in call order."""
    needs_approval: bool = False
    """Whether the call waits for approval before it starts."""
    light: bool = False
    """Exempt from `Settings.max_operations`, for calls that steer other calls."""
    after: str | None = None
    """A lane. The work starts only once the earlier calls of its reply in that lane have ended."""
    server: bool = False
    """If the call completes, its work goes on. The executor then gets a second operation, whose state is
    `{"watch": true}` and whose key ends in `_server`, and which lasts until that work ends."""


@frozen
class Operation:
    """The durable work behind one call, whose id it shares."""

    tag: ClassVar[str] = "operation"
    id: str
    """The call's id."""
    type: str
    """Selects the executor, together with `version`."""
    version: int
    key: str
    """The idempotency key: `session id/nonce/call id`."""
    recovery: Recovery
    """How a resume treats the operation if it may have started."""
    status: Status = "ready"
    """The operation's place in its lifecycle."""
    state: JsonObject | None = None
    """In the log, `None` stands for the call's own arguments. An executor always gets the state."""
    timeout: float | None = None
    """See `Work.timeout`."""
    lane: str | None = None
    """See `Work.lane`."""
    light: bool = False
    """See `Work.light`."""
    site: Site | None = None
    """Where the operation may have started."""
    deadline: float | None = None
    """When the operation times out, in seconds since the epoch."""
    resumed: bool = False
    """Whether an earlier owner of the session committed the start. Never logged."""
    after: str | None = None
    """See `Work.after`."""
    server: bool = False
    """See `Work.server`."""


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
class Deadline:
    """When a wait ends: after `seconds`, but not before the time `at`."""

    seconds: float = 0.0
    at: float = 0.0
    sleep: bool = False
    """Whether the call then completes. Otherwise it fails."""


@frozen
class Outcome:
    """How an operation ended, and the result that the model reads."""

    status: Ending
    content: tuple[Part, ...] = ()
    unknown: bool = False
    """Whether the work may have had effects that nobody can confirm. It is listed in `Result.unknown`."""
    wait: Deadline | None = None
    """The call stays open, and `content` says what it waits for. See `Wait.outcome` and `Sleep.outcome`."""

    @classmethod
    def of(cls, status: Ending, text: str) -> "Outcome":
        """Build an outcome whose content is one text."""
        return cls(status, (Text(text),))


def check_transition(old: Status, new: Status) -> None:
    if new not in LIFECYCLE[old]:
        raise IllegalTransition(f"an operation that is {old} cannot become {new}")
