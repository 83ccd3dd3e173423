"""A call's life: how it is admitted, started, cancelled and ended."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from attrs import evolve

from harness.records.content import Part, Text
from harness.records.log import CallStatus, ServerStatus, ToolCallStatus
from harness.records.operations import Operation, Outcome, Transition, Work
from harness.records.text import JsonObject, clip
from harness.testing.spec import arguments, wording
from harness.testing.spec.conversation import is_blank
from harness.testing.spec.decisions import eviction, room
from harness.testing.spec.decisions.given import Given, Records, Tool
from harness.testing.spec.work import Call

UNKNOWN = (
    "Outcome unknown: the harness stopped while this call ran. It may or may not have taken effect, and was "
    "not run again."
)
CHANGED = "The arguments were changed before this call ran, to: "


def _tools(given: Given) -> dict[str, Tool]:
    tools = {spec.name: given.tools[spec.name] for spec in given.session.setup.tools}
    if name := eviction.recall(given):
        page = min(given.settings.max_result_tokens, given.window // 8)
        tools[name] = Tool(partial(_recall, name, page), "harness:recall", 1, "repeat")
    return tools


def _recall(name: str, page: int, given: JsonObject) -> Work | str:
    given = {key: value for key, value in given.items() if value is not None}
    for key, value in given.items():
        if eviction.RECALL_ARGUMENTS.get(key, "") != {str: "string", int: "integer"}.get(type(value)):
            return f"{name} takes query and item, which are strings, and offset, an integer."
        if isinstance(value, str) and len(value) > 1000:
            return f"{key} may have at most 1,000 characters."
        if isinstance(value, int) and value < 0:
            return "offset must not be negative."
    return Work({**given, "tool": name, "page_tokens": page}, light=True)


def admit(given: Given, call: Call) -> Records:
    tools = _tools(given)
    try:
        missing = f"There is no tool {call.tool!r:.100}. The tools are: {', '.join(tools) or 'none'}."
        work = tools[call.tool].translate(arguments.parsed(call.arguments)) if call.tool in tools else missing
    except ValueError as error:
        work = str(error)
    if isinstance(work, str):
        yield from refuse(given, call, work)
    elif "before_call" in given.session.setup.hooks:
        yield from _queue(given, ToolCallStatus(call.id, "checking"), work)
    else:
        status: CallStatus = "needs_approval" if work.needs_approval else "accepted"
        yield from _queue(given, ToolCallStatus(call.id, status, background=work.background), work)


def refuse(given: Given, call: Call, why: str) -> Records:
    yield ToolCallStatus(call.id, "refused", room.fitted(given, (Text(f"Not run: {why}"),)))


def checked(given: Given, call: Call, verdict: JsonObject | str | None) -> Records:
    """`verdict` is a hook's: other arguments, a reason to refuse, or `None`.

    Approval is needed if the model's arguments or the hook's need it, or if a hook changed an approver's.
    """
    translate, logged = _tools(given)[call.tool].translate, arguments.parsed(call.arguments)
    asked = logged if call.edit is None else call.edit
    final = asked if verdict is None else verdict
    work = final if isinstance(final, str) else translate(final)
    if not isinstance(work, str) and not isinstance(final, str):
        ask = work.needs_approval or getattr(translate(asked), "needs_approval", False)
        status: CallStatus = "accepted"
        if ask if call.edit is None else verdict is not None:
            status = "needs_approval"
        changed = None if final == logged else final
        yield from _queue(given, ToolCallStatus(call.id, status, (), work.background, False, changed), work)
    elif verdict is None and call.edit is not None and call.operation:
        yield ToolCallStatus(call.id, "needs_approval", background=call.background)
        yield evolve(call.operation, state=logged) if call.operation.state is None else call.operation
    else:
        by_hook = "before_call changed the arguments to ones that the tool does not take. "
        yield from end(
            given, call, Outcome.of("failed", f"Not run: {by_hook * isinstance(verdict, dict)}{work}")
        )


def _queue(given: Given, status: ToolCallStatus, work: Work) -> Records:
    yield status
    call = given.session.calls[status.call]
    tool, key = _tools(given)[call.tool], f"{given.session_id}/{given.session.nonce}/{call.id}"
    yield Operation(
        *(call.id, tool.type, tool.version, key, tool.recovery),
        state=None if work.state == arguments.parsed(call.arguments) else work.state,
        timeout=work.timeout,
        lane=work.lane,
        light=work.light,
        after=work.after,
        server=work.server,
    )


def _operations(given: Given) -> list[tuple[Call, Operation]]:
    return [(call, call.operation) for call in given.session.calls.values() if call.operation]


def start(given: Given) -> Records:
    """The first call that may start: approved, checked, first in its lane, and with a place free."""
    session, calls = given.session, _operations(given)
    goes_on = session.phase == "active" or (
        session.phase in ("failed", "parked") and given.holds(given.attended)
    )
    has_time = given.settings.max_time is None or session.seconds < given.settings.max_time
    if not (goes_on and given.holds(given.staying) and (has_time or session.phase != "active")):
        return
    full = (
        sum(call.started and not call.wait and not op.light for call, op in calls)
        >= given.settings.max_operations
    )
    for index, (call, op) in enumerate(calls):
        if call.started or call.unapproved or call.checking or (full and not op.light):
            continue
        lanes = ((other.lane, earlier.turn) for earlier, other in calls[:index] if other.lane)
        if not any(lane == op.lane or (lane, turn) == (op.after, call.turn) for lane, turn in lanes):
            deadline = round(given.now + (op.timeout or given.settings.operation_timeout), 3)
            yield Transition(call.id, "awaiting", getattr(given.next, "site", None), deadline)
            return


def take_up(given: Given) -> Records:
    """A new owner reports the calls that it cannot repeat, and takes up the others."""
    for call in given.session.calls.values():
        if call.orphaned and call.recovery == "report":
            yield from end(given, call, Outcome("failed", (Text(UNKNOWN),), unknown=True))
            return
    if given.session.phase not in ("active", "failed") or not given.holds(given.staying):
        return
    for call in given.session.calls.values():
        again = Transition(call.id, "awaiting", reason="resumed")
        was_out_of_reach = given.next == again and call.recovery != "report"
        if (
            call.running
            and call.status == "awaiting"
            and (call.orphaned if given.strict else was_out_of_reach)
        ):
            yield again
            return


def cancel(given: Given, call: Call, reason: str) -> Records:
    if not call.started:
        yield from end(given, call, Outcome.of("canceled", f"Not run: {reason}"))
    elif call.status == "awaiting":
        yield Transition(call.id, "canceling", reason=reason)
        if call.wait or (call.orphaned and call.recovery == "repeat"):
            yield from end(given, call, Outcome("canceled"))


def end(given: Given, call: Call, outcome: Outcome) -> Records:
    """A completion that was accepted is the result, whatever the outcome."""
    if done := call.completion:
        outcome = Outcome.of("failed" if done.failed else "completed", done.text)
    status, was = outcome.status, call.status
    content: list[Part] = [part for part in outcome.content if not is_blank(part)]
    if (status, was) == ("canceled", "canceling"):
        content.insert(0, Text(f"Canceled: {call.cancel_reason}"))
    elif (status, was) == ("canceled", "awaiting"):
        status, content = "failed", [Text("Canceled from outside."), *content]
    note = [Text(CHANGED + clip(call.arguments, 500))] * (call.changed and call.started)
    result = room.fitted(given, (*note, *(content or [Text(wording.NO_OUTPUT)])))
    if status == "completed" and call.operation and call.operation.server:
        yield ServerStatus(call.id, "running")
        if was == "canceling":
            yield ServerStatus(call.id, "ending", call.cancel_reason)
    yield Transition(call.id, status)
    yield ToolCallStatus(call.id, status, result, unknown=outcome.unknown)


def settle_waits(given: Given) -> Records:
    for call in given.session.calls.values():
        if call.wait and (call.completion or given.due(call.wait.until)):
            late = f"No result came by the deadline, {date(call.wait.until)}. "
            outcome = Outcome.of("failed", f"{late}The call was waiting for {call.wait.what}.")
            if call.wait.sleep:
                outcome = Outcome.of("completed", f"The sleep is over. It is now {date(given.now)}.")
            yield from end(given, call, outcome)
            return


def placeholders(given: Given) -> Iterator[ToolCallStatus]:
    session = given.session
    for call in [
        session.calls[key] for key, item in session.conversation.answers.items() if not item.content
    ]:
        doing = "waiting for approval" if call.unapproved else "still running"
        if wait := call.wait:
            doing = f"{'sleeping' if wait.sleep else f'waiting for {wait.what},'} until {date(wait.until)}"
        text = f"Call {call.id} is {doing}. Its result will come in a later message."
        yield ToolCallStatus(call.id, "running", (Text(text),))


def end_servers(given: Given, reason: str, only: str | None = None) -> Records:
    for server in list(given.session.servers.values()):
        if server.status != "canceling" and only in (None, server.id):
            yield ServerStatus(server.id, "ending", reason)


def date(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
