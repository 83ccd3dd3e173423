"""Decisions about calls: admit, start, cancel, finish, and recover after a restart."""

from collections.abc import Iterator, Mapping
from copy import deepcopy

from attrs import evolve

from harness.core import prompts, recall, wait_state
from harness.core.arguments import parse_arguments
from harness.core.compaction import fit_result
from harness.core.items import is_blank
from harness.core.state import CallState, State
from harness.core.step import CancelOperation, ReleaseOperation, StartOperation, StepBuilder, Translator
from harness.errors import ToolError
from harness.records.content import WIRE_ID, Part, ReplyPart, Text, ToolCall
from harness.records.inputs import HardStop
from harness.records.log import CallStatus, Paused, Record, ServerStatus, ToolCallStatus
from harness.records.operations import Ending, Operation, Outcome, Site, Transition, Work
from harness.records.text import JsonObject, dumps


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
            part = evolve(part, id=f"c{number}", wire_id=wire_id, name=_tool_meant(state, part.name))
        yield part


def _tool_meant(state: State, name: str) -> str:
    """Correct a name's letter case, if that leaves one tool. Approvals and the log then see the real name."""
    alike = [tool.name for tool in state.setup.tools if tool.name.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else name


def admit(step: StepBuilder, call: ToolCall) -> None:
    """Log a call's first status and, unless it is refused, its operation."""
    try:
        _tool(step, call.name)
        work = translate(step, call.name, parse_arguments(call.arguments))
    except ToolError as error:
        return refuse(step, call, prompts.not_run(str(error)))
    if step.config.checks_calls:
        return enqueue(step, ToolCallStatus(call.id, "checking"), work)
    status: CallStatus = "needs_approval" if work.needs_approval else "accepted"
    return enqueue(step, ToolCallStatus(call.id, status, (), work.background), work)


def translate(step: StepBuilder, name: str, arguments: JsonObject) -> Work:
    """The work of a call, with its state as the log will hold it. Raises `ToolError` to refuse the call."""
    work = _tool(step, name).translate(deepcopy(arguments))
    return work if work.state == arguments else evolve(work, state=_loggable(work.state))


def _tool(step: StepBuilder, name: str) -> Translator:
    tools = {**recall.translators(step), **step.config.tools}
    if not (tool := tools.get(name)):
        known = ", ".join([*step.config.tools, *recall.translators(step)]) or "none"
        raise ToolError(f"There is no tool {name!r:.100}. The tools are: {known}.")
    return tool


def enqueue(step: StepBuilder, status: ToolCallStatus, work: Work) -> None:
    """Log a call's status and its operation, which replaces any that was logged before a check."""
    step.log(status)
    call = step.state.calls[status.call]
    tool = _tool(step, call.name)
    step.log(
        Operation(
            id=call.id,
            type=tool.type,
            version=tool.version,
            key=f"{step.config.session_id}/{step.state.nonce}/{call.id}",
            recovery=tool.recovery,
            state=None if work.state == parse_arguments(call.arguments) else work.state,
            timeout=work.timeout,
            lane=work.lane,
            light=work.light,
            after=work.after,
            server=work.server,
        )
    )


def _loggable(state: JsonObject) -> JsonObject:
    """The state as a replay will read it. State that cannot be stored would cost the whole reply."""
    try:
        return parse_arguments(dumps(dict(state)).decode())
    except (TypeError, ValueError, RecursionError, ToolError) as error:
        raise ToolError(f"the tool's Work.state is not a JSON object ({error}).") from error


def refuse(step: StepBuilder, call: ToolCall, why: str) -> None:
    step.log(ToolCallStatus(call.id, "refused", fit_result(step, (Text(why),))))


def operations(state: State) -> list[tuple[CallState, Operation]]:
    return [(call, call.operation) for call in state.calls.values() if call.operation]


def is_subagent(operation: Operation) -> bool:
    return operation.type.startswith("agent:")


def start_queued(step: StepBuilder, sites: Mapping[str, Site | None]) -> None:
    """Start queued calls in order, as far as approvals, lanes and `max_operations` allow."""
    state, settings = step.state, step.config.settings
    unfinished = operations(state)
    free = settings.max_operations - sum(
        call.started and not (op.light or call.wait) for call, op in unfinished
    )
    busy_lanes: set[str] = set()
    busy_in_batch: set[tuple[str | None, int]] = set()
    for call, op in unfinished:
        held = call.needs_approval or op.lane in busy_lanes or (op.after, call.batch) in busy_in_batch
        if not (call.started or call.checking or held) and (op.light or free > 0):
            free -= not op.light
            deadline = round(step.now + (op.timeout or settings.operation_timeout), 3)
            step.log(Transition(op.id, "awaiting", sites.get(op.type), deadline))
            step.do(StartOperation(call.operation or op))
        if op.lane:
            busy_lanes.add(op.lane)
            busy_in_batch.add((op.lane, call.batch))


def cancel(step: StepBuilder, call: CallState, reason: str) -> None:
    if not call.started:
        finish(step, call, Outcome.of("canceled", prompts.not_run(reason)))
    elif call.operation and call.operation.status == "awaiting":
        step.log(Transition(call.id, "canceling", reason=reason))
        if call.wait:
            finish(step, call, Outcome("canceled"))
        elif call.id not in step.suspended:
            step.do(CancelOperation(call.operation))
        elif call.operation.recovery == "repeat":
            finish(step, call, Outcome("canceled"))


def stop_all(step: StepBuilder, stop: HardStop, *, was_stopped: bool = False) -> None:
    """An abandoned session keeps its subagents too. An open one stops itself, by the same rule."""
    for call, op in operations(step.state):
        stops_itself = is_subagent(op) and (was_stopped or call.id not in step.suspended)
        keepable = op.status != "canceling" and not call.idle
        if not (stop.abandoned and keepable and (op.recovery == "repeat" or stops_itself)):
            cancel(step, call, stop.reason or "the session was stopped")


def finish(step: StepBuilder, call: CallState, outcome: Outcome) -> None:
    assert call.operation
    outcome = call.completion or outcome  # Its sender has been told that it counts.
    operation, status = call.operation, outcome.status
    content = tuple(part for part in outcome.content if not is_blank(part))
    if status == "canceled" and operation.status == "canceling":
        content = (Text(f"Canceled: {call.cancel_reason}"), *content)
    elif status == "canceled" and operation.status == "awaiting":
        # Something other than this session ended it.
        status, content = "failed", (Text("Canceled from outside."), *content)
    step.suspended.discard(call.id)
    content = content or (Text(prompts.NO_OUTPUT),)
    if call.changed and call.started:
        content = (Text(prompts.changed(call.arguments)), *content)
    content = fit_result(step, content)
    if operation.server and status == "completed":
        step.log(ServerStatus(call.id, "running"))
        if operation.status == "canceling":
            step.log(ServerStatus(call.id, "ending", call.cancel_reason))
    for record in ending_records(call.id, status, content, unknown=outcome.unknown):
        step.log(record)
    if operation.status != "ready":
        step.do(ReleaseOperation(operation))


def ending_records(
    call_id: str, status: Ending, content: tuple[Part, ...], *, unknown: bool = False
) -> tuple[Record, Record]:
    return Transition(call_id, status), ToolCallStatus(call_id, status, content, unknown=unknown)


def pause(step: StepBuilder, record: Paused, delivered: int) -> None:
    """A subagent waits for approval. If a decision or a cancel has come meanwhile, it is started again."""
    call = step.state.calls[record.call]
    step.suspended.add(call.id)
    if call.operation and call.operation.status == "awaiting" and max(call.decisions, default=0) <= delivered:
        step.log(record)


def recover(step: StepBuilder) -> None:
    """Take over the calls that an earlier owner started. Those that cannot be taken up again end unknown."""
    for call, op in operations(step.state):
        if call.wait:
            continue
        if call.started and op.recovery == "report":
            finish(step, call, Outcome("failed", (Text(prompts.OUTCOME_UNKNOWN),), unknown=True))
        elif call.started:
            step.suspended.add(call.id)


def restart_suspended(step: StepBuilder, *, only_to_cancel: bool) -> None:
    for call, op in operations(step.state) if step.suspended else ():
        due = op.status == "canceling" or not (only_to_cancel or call.paused)
        waits = op.id in step.unreached and step.state.lifecycle.phase != "active"
        if op.id in step.suspended and due and not waits:
            step.suspended.remove(op.id)
            step.unreached.discard(op.id)
            if op.status == "awaiting":
                step.log(Transition(op.id, "awaiting", reason="resumed"))
            else:
                step.do(CancelOperation(op))
            step.do(StartOperation(op))


def answer_unfinished(step: StepBuilder) -> None:
    """Before a turn, give a placeholder to each call of the last reply that has no answer yet."""
    state = step.state
    for call_id in [call_id for call_id, slot in state.context.slots.items() if not slot.content]:
        call = state.calls[call_id]
        text = (
            wait_state.placeholder(call.wait)
            if call.wait
            else prompts.placeholder(call_id, needs_approval=call.needs_approval)
        )
        step.log(ToolCallStatus(call_id, "running", (Text(text),)))
