"""The results that callers get."""

from typing import Any, Generic, Literal, TypeAlias

from typing_extensions import TypeVar

from harness.core.approvals import waiting_calls
from harness.core.arguments import parse_arguments
from harness.core.state import CallState, State
from harness.records.classes import frozen
from harness.records.log import CloseReason
from harness.records.text import JsonObject
from harness.records.usage import Usage

Status: TypeAlias = Literal[CloseReason, "working"]
Out = TypeVar("Out", covariant=True, default=Any)
"""The type of an agent's answers, from `Agent(output=)`."""


@frozen
class PendingCall:
    """A tool call that has not run to its end."""

    id: str
    """The id to give to `approve`, `deny` or `cancel`. Inside a subagent it is a path, such as `c2.c1`."""
    tool: str
    """The tool's name."""
    _arguments: str
    started_at: float | None
    """In seconds since the epoch; `None` while it is queued or waits for approval."""

    @property
    def arguments(self) -> JsonObject:
        """The arguments that the model gave, unless a hook or an approver has changed them."""
        return parse_arguments(self._arguments)


@frozen
class PendingWait:
    """A tool call that waits for the outside world, or sleeps."""

    id: str
    """The id to give to `cancel`."""
    tool: str
    """The tool's name."""
    key: str
    """The id to give to `complete`."""
    what: str
    """What the call waits for, in the tool's words. Empty for a sleep."""
    until: float
    """The deadline, or the end of the sleep, in seconds since the epoch."""


@frozen(kw_only=True)
class Result(Generic[Out]):
    """A session's status and answer at one moment. The totals cover the session's whole life."""

    session_id: str
    status: Status
    """From `run` and `wait`: `done`, `needs_approval`, `waiting`, `limit_reached` or `stopped`.

    A snapshot may also be `working`, `failed` or `detached`.
    """
    text: str
    """The model's latest text since the last message."""
    output: Out | None = None
    """With `Agent(output=)`, the checked answer of a session that is `done`."""
    reason: str
    """Which limit was reached, or why the model failed."""
    approvals: tuple[PendingCall, ...]
    """The calls that wait for approval, including those inside subagents."""
    running: tuple[PendingCall, ...]
    """The calls that are running or queued."""
    waiting: tuple[PendingWait, ...] = ()
    """The calls that wait for a result from outside, or sleep."""
    servers: tuple[PendingCall, ...] = ()
    """The calls whose servers still run. `cancel` ends one."""
    unknown: tuple[PendingCall, ...] = ()
    """The calls since the last message that may or may not have taken effect, such as after a crash."""
    cut: tuple[PendingCall, ...] = ()
    """The calls since the last message that a stop, a cancel or a limit cut short."""
    earlier_text: tuple[str, ...] = ()
    """Text that the model gave while calls still ran, or to the message before. `text` may refer to it."""
    usage: Usage
    """The tokens used, including those of subagents."""
    cost: float | None
    """In dollars; `None` if a model's prices are unknown."""
    message_usage: Usage = Usage()
    """The tokens used for this message alone, including its subagents, summaries and retries."""
    message_cost: float | None = 0.0
    """The cost of this message alone, in dollars; `None` if a model's prices are unknown."""
    unreported: int
    """Requests that may have been billed, but whose usage never came."""
    turns: int
    """The number of replies from the model."""
    seconds: float
    """The time spent open and not at rest."""
    seq: int
    """The number of the last record that this result reflects."""


def _pending(call: CallState) -> PendingCall:
    return PendingCall(call.id, call.name, call.arguments, call.started_at or None)


def result_of(session_id: str, state: State, status: Status) -> Result:
    approvals = [PendingCall(c.id, c.tool, c.arguments, None) for c in waiting_calls(state).values()]
    running = [_pending(call) for call in state.calls.values() if call.paused or not call.idle]
    waiting = [
        PendingWait(call.id, call.name, call.operation.key, call.wait.what, call.wait.until)
        for call in state.calls.values()
        if call.wait and call.operation
    ]
    status = "failed" if status == "parked" else status
    kept, running = (running, []) if status == "stopped" else ([], running)
    return Result(
        session_id=session_id,
        status=status,
        text=state.answer.text,
        reason=state.lifecycle.halt.message if status in ("failed", "limit_reached") else "",
        approvals=tuple(approvals),
        running=tuple(running),
        waiting=tuple(waiting),
        servers=tuple(map(_pending, state.servers.values())),
        unknown=tuple(map(_pending, state.answer.unknown)),
        cut=(*map(_pending, state.answer.cut), *kept),
        earlier_text=state.answer.earlier,
        usage=state.budget.bill.usage,
        cost=state.budget.bill.cost,
        message_usage=state.answer.bill.usage,
        message_cost=state.answer.bill.cost,
        unreported=state.budget.bill.unreported,
        turns=state.budget.turns,
        seconds=round(state.budget.seconds, 3),
        seq=state.seq,
    )
