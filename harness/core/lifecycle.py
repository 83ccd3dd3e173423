"""The session's lifecycle, as a table.

    active         calls start, and the model is woken for news
    stopping       a hard stop is being carried out; the session then closes
    stopped        a hard stop was carried out, or its owner died on the way
    failed         the model could not be made to answer, and someone must fix the cause
    parked         the same, for a cause that will pass; a `retry` restarts it
    limit_reached  a budget is spent

Only an active session sends requests. Opening a log is not a trigger, so it never restarts work: that takes
an accepted input or a resume.
"""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from harness.records.classes import define
from harness.records.log import CloseReason, Halt

Phase: TypeAlias = Literal["active", "stopping", "stopped", "failed", "parked", "limit_reached"]
Trigger: TypeAlias = Literal[
    "message",
    "decision",
    "configure",
    "resume",
    "retry",
    "stop",
    "failed",
    "parked",
    "limit_reached",
    "handover",
    "turn",
]
"""A `decision` approves, denies or cancels a call, and a `handover` is a crash or a detach.

A `turn` matters only in logs that have no `resume` records, where it is the one sign of a resume.
"""

_RESTART: Mapping[Trigger, Phase] = {"message": "active", "resume": "active", "turn": "active"}
_FAILED: Mapping[Trigger, Phase] = {
    **_RESTART,
    "stop": "stopping",
    "limit_reached": "limit_reached",
    "configure": "active",
    "handover": "active",
}

TRANSITIONS: Mapping[Phase, Mapping[Trigger, Phase]] = {
    "active": {"stop": "stopping", "failed": "failed", "parked": "parked", "limit_reached": "limit_reached"},
    "stopping": {"handover": "stopped"},
    "stopped": {**_RESTART, "stop": "stopping"},
    "failed": _FAILED,
    "parked": {**_FAILED, "retry": "active", "failed": "failed"},
    "limit_reached": {**_RESTART, "stop": "stopping", "decision": "active", "handover": "active"},
}
"""A trigger that a row does not name leaves the phase as it is."""


@define
class Lifecycle:
    phase: Phase = "active"
    halt: Halt = Halt("failed", "")
    """The latest, which says why the session failed or reached a limit."""
    halt_seq: int = 0
    abandoned: bool = False
    """The latest stop came from the caller's cancellation, and nobody asked for it."""
    closed: CloseReason | None = None
    """Set while the log ends in a `closed` record."""

    @property
    def failed(self) -> bool:
        return self.phase in ("failed", "parked")

    def allows(self, trigger: Trigger) -> bool:
        return trigger in TRANSITIONS[self.phase]

    def advance(self, trigger: Trigger) -> None:
        self.phase = TRANSITIONS[self.phase].get(trigger, self.phase)

    def close(self, reason: CloseReason) -> None:
        self.closed = reason
        if reason == "detached":
            self.advance("handover")
        elif reason == "stopped" or reason == "failed" or reason == "parked" or reason == "limit_reached":
            self.phase = reason
        else:
            self.phase = "active"
