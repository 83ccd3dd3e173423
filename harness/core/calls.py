"""Decisions about calls: admit, start, cancel, finish, and recover after a restart."""

import re
from collections.abc import Iterator

from attrs import evolve

from harness.core import prompts
from harness.core.arguments import parse_arguments
from harness.core.compaction import fit_result
from harness.core.items import is_blank
from harness.core.state import Call, State
from harness.core.step import Release, Run, Signal, StepBuilder
from harness.errors import ToolError
from harness.records.content import ReplyPart, Text, ToolCall
from harness.records.log import ToolCallStatus
from harness.records.operations import Operation, Outcome, Transition

WIRE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
"""What every provider accepts."""


def name_calls(state: State, content: tuple[ReplyPart, ...]) -> Iterator[ReplyPart]:
    """Give each call of a reply our id, and a wire id that is legal and unique in the context."""
    taken: set[str] = set()
    for part in content:
        if isinstance(part, ToolCall):
            number = state.calls_made + len(taken) + 1
            wire_id, spare = part.wire_id, number
            while not WIRE_ID.fullmatch(wire_id) or wire_id in taken or wire_id in state.context.wire_ids:
                wire_id, spare = f"call{spare:05}", spare + 1
            taken.add(wire_id)
            part = evolve(part, id=f"c{number}", wire_id=wire_id)
        yield part


def admit(ledger: StepBuilder, call: ToolCall) -> None:
    """Log a call's first status and, unless it is refused, its operation."""
    rules = ledger.rules
    try:
        if not (tool := rules.tools.get(call.name)):
            known = ", ".join(rules.tools) or "none"
            raise ToolError(f"There is no tool {call.name!r:.100}. The tools are: {known}.")
        work = tool.translate(parse_arguments(call.arguments))
    except ToolError as error:
        return refuse(ledger, call, f"Not run: {error}")
    except Exception as error:
        # The model chose these arguments, so they must not be able to break the session.
        return refuse(ledger, call, f"Not run: checking the call raised {type(error).__name__}: {error}")
    status = ToolCallStatus(
        call.id, "needs_approval" if work.needs_approval else "accepted", (), work.background
    )
    ledger.log(status)
    ledger.log(
        Operation(
            id=call.id,
            type=tool.type,
            version=tool.version,
            key=f"{rules.session_id}/{ledger.state.nonce}/{call.id}",
            recovery=tool.recovery,
            state=None if work.state == parse_arguments(call.arguments) else work.state,
            timeout=work.timeout,
            lane=work.lane,
            light=work.light,
        )
    )
    return None


def refuse(ledger: StepBuilder, call: ToolCall, why: str) -> None:
    ledger.log(ToolCallStatus(call.id, "refused", fit_result(ledger, (Text(why),))))


def operations(state: State) -> list[tuple[Call, Operation]]:
    return [(call, call.operation) for call in state.calls.values() if call.operation]


def start_queued(ledger: StepBuilder) -> None:
    """Start what approvals, lanes and the limit on concurrent operations allow, in call order."""
    state, settings = ledger.state, ledger.rules.settings
    unfinished = operations(state)
    free = settings.max_operations - sum(call.started and not op.light for call, op in unfinished)
    busy_lanes: set[str] = set()
    for call, op in unfinished:
        if not (call.started or call.needs_approval or op.lane in busy_lanes) and (op.light or free > 0):
            free -= not op.light
            deadline = round(ledger.now + (op.timeout or settings.operation_timeout), 3)
            ledger.log(Transition(op.id, "awaiting", ledger.rules.site(op.type), deadline))
            ledger.do(Run(call.operation or op))
        if op.lane:
            busy_lanes.add(op.lane)


def cancel(ledger: StepBuilder, call: Call, reason: str) -> None:
    if not call.started:
        finish(ledger, call, Outcome.of("canceled", f"Not run: {reason}"))
    elif call.operation and call.operation.status == "awaiting":
        ledger.log(Transition(call.id, "canceling", reason=reason))
        ledger.do(Signal(call.operation))


def finish(ledger: StepBuilder, call: Call, outcome: Outcome) -> None:
    assert call.operation
    operation, status = call.operation, outcome.status
    content = tuple(part for part in outcome.content if not is_blank(part))
    if status == "canceled" and operation.status == "canceling":
        content = (Text(f"Canceled: {call.cancel_reason}"), *content)
    elif status == "canceled" and operation.status == "awaiting":
        # Something other than this session ended it.
        status, content = "failed", (Text("Canceled from outside."), *content)
    ledger.log(Transition(call.id, status))
    ledger.log(ToolCallStatus(call.id, status, fit_result(ledger, content or (Text(prompts.NO_OUTPUT),))))
    if operation.status != "ready":
        ledger.do(Release(operation))


def recover(ledger: StepBuilder) -> list[str]:
    """Settle what an earlier owner started and cannot be taken up again. Returns the calls that can."""
    resumed = []
    for call, op in operations(ledger.state):
        if not call.started:
            continue
        if op.recovery == "report":
            finish(ledger, call, Outcome.of("failed", prompts.OUTCOME_UNKNOWN))
            continue
        if op.status == "awaiting":
            ledger.log(Transition(op.id, "awaiting", reason="resumed"))
        else:
            ledger.do(Signal(op))
        ledger.do(Run(op))
        resumed.append(op.id)
    return resumed


def answer_unfinished(ledger: StepBuilder) -> None:
    """Before a turn, give a placeholder to each call of the last reply that has no answer yet."""
    state = ledger.state
    for call_id in [call_id for call_id, slot in state.context.slots.items() if not slot.content]:
        text = prompts.placeholder(call_id, needs_approval=state.calls[call_id].needs_approval)
        ledger.log(ToolCallStatus(call_id, "running", (Text(text),)))
