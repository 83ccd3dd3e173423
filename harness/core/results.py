"""What a caller is told of a session."""

from typing import Any, Literal, TypeAlias

from attrs import frozen

from harness.core.arguments import parse_arguments
from harness.core.state import State
from harness.records.log import CloseReason
from harness.records.text import JsonObject
from harness.records.usage import Usage

Standing: TypeAlias = Literal[CloseReason, "working"]


@frozen
class PendingCall:
    """A call that has no result yet."""

    id: str
    tool: str
    _arguments: str
    started_at: float | None
    """In seconds since the epoch; `None` while it is queued or waits for approval."""

    @property
    def arguments(self) -> JsonObject:
        return parse_arguments(self._arguments)


@frozen(kw_only=True)
class Result:
    """How a session stands. The totals cover its whole life."""

    session_id: str
    status: Standing
    """From `run` and `wait`: `done`, `needs_approval`, `limit_reached` or `stopped`."""
    text: str
    """The model's latest text since the last message."""
    output: Any = None
    """With `Agent(output=)`, the checked answer of a session that is `done`."""
    reason: str
    """Which limit was reached, or why the model failed."""
    approvals: tuple[PendingCall, ...]
    running: tuple[PendingCall, ...]
    usage: Usage
    cost: float | None
    """In dollars; `None` if a model's prices are unknown."""
    unreported: int
    """Requests that may have been billed, but whose usage never came."""
    turns: int
    seconds: float
    """The time spent open and not at rest."""
    seq: int
    """Of the last record that this takes in."""


def result_of(session_id: str, state: State, status: Standing) -> Result:
    approvals: list[PendingCall] = []
    running: list[PendingCall] = []
    for call in state.calls.values():
        pending = PendingCall(call.id, call.name, call.arguments, call.started_at if call.started else None)
        (approvals if call.needs_approval else running).append(pending)
    return Result(
        session_id=session_id,
        status=status,
        text=state.text,
        reason=state.halt_message if status in ("failed", "limit_reached") else "",
        approvals=tuple(approvals),
        running=tuple(running),
        usage=state.bill.usage,
        cost=state.bill.cost,
        unreported=state.bill.unreported,
        turns=state.turns,
        seconds=round(state.seconds, 3),
        seq=state.seq,
    )
