"""For a record of a simulated log, the rules of the specification that could have written it."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import cast

from harness.records import inputs, log
from harness.records.content import Text, text_of
from harness.records.operations import Ending, Outcome, Transition
from harness.testing.checkers import program
from harness.testing.checkers.evidence import ENDINGS
from harness.testing.spec import arguments, wording
from harness.testing.spec.decisions import calls, closing, replies, turns
from harness.testing.spec.decisions.given import Given, Records
from harness.testing.spec.decisions.inputs import accept
from harness.testing.spec.work import Call

INITIATIVES = (
    calls.settle_waits,
    turns.keep_time,
    closing.retry,
    calls.take_up,
    calls.start,
    turns.require_answer,
    turns.wake,
    closing.detach,
)
"""What a session does unasked. None of these may be left due."""


def rules_for(given: Given, outcomes: dict[str, Outcome]) -> Iterator[Records]:
    """`outcomes` holds what the calls that finished in this process really returned."""
    session, record = given.session, given.next
    later = (each for each in given.ahead if isinstance(each, inputs.Input) and each.kind == "external")
    if message := next(later, None):
        yield accept(given, message)
    match record:
        case inputs.Input(payload=inputs.Heartbeat(text=text)):
            yield _heartbeat(given, text)
        case inputs.Input() if record != given.own_input(record.payload):
            yield accept(given, record)
        case log.Spend(purpose="operation") if record.call in session.calls:
            yield turns.subagent_spent(given, record)
        case log.Halt(outage="operation"):
            yield given.fail(record.message, "operation")
        case log.Paused() if session.calls[record.call].status == "awaiting":
            yield iter([record])
        case log.Waiting():
            yield chain(_waits(given, session.calls[record.call], record), closing.retry_for_result(given))
        case log.ServerStatus(status="ended"):
            yield _server_ended(given, session.servers[record.call], record)
        case log.AnswerAccepted() | log.Notice(reason="output"):
            yield _judged(given)
    if call := _subject(given):
        if call.checking and session.phase in ("active", "failed", "parked"):
            asked = arguments.parsed(call.arguments) if call.edit is None else call.edit
            yield calls.checked(
                given, call, program.verdict(asked) if "before_call" in session.setup.hooks else None
            )
        elif call.running and not (call.orphaned and call.recovery == "report"):
            yield chain(_reported(given, call, outcomes.get(call.id)), closing.retry_for_result(given))
    yield from (rule(given) for rule in (closing.close, *INITIATIVES, turns.summarise_while_settling))
    if given.own_builder or given.own_wake_policy:
        yield from (
            iter([each]) for each in given.ahead[:2] if "preparing a request" in getattr(each, "message", "")
        )


def _subject(given: Given) -> Call | None:
    match record := given.next:
        case Transition() if record.status in ENDINGS:
            return given.session.calls.get(record.id)
        case log.ServerStatus(status="running") | log.ToolCallStatus(status="accepted" | "needs_approval"):
            return given.session.calls.get(record.call)
    return None


def _reported(given: Given, call: Call, known: Outcome | None) -> Records:
    """An outcome that the simulator did not make, such as a timeout, is taken from the log."""
    results = (each for each in given.ahead if isinstance(each, log.ToolCallStatus) and each.final)
    if not (result := next(results, None)):
        return
    status: str = result.status
    content = result.content[call.changed :]
    if known and known.status == status and not result.unknown and call.status == "awaiting":
        yield from calls.end(given, call, program.redacted(known))
    elif " bytes left out]" in text_of(result.content):
        yield from list(given.ahead[: given.ahead.index(result) + 1])
    else:
        if status == "canceled" or content[:1] == (Text("Canceled from outside."),):
            status, content = "canceled", content[1:]
        yield from calls.end(given, call, Outcome(cast(Ending, status), content, result.unknown))


def _waits(given: Given, call: Call, logged: log.Waiting) -> Records:
    """A subagent cannot wait, and a call that is being cancelled or has its completion does not."""
    if call.status == "awaiting" and not (call.completion or given.session.parent):
        asked = arguments.parsed(call.arguments)
        if call.tool in program.OWN_TOOLS:
            sleep = bool(asked.get("sleeps"))
            logged = log.Waiting(
                call.id, round(given.now + asked["waits"], 3), "a webhook" * (not sleep), sleep
            )
        yield logged


def _server_ended(given: Given, server: Call, logged: log.ServerStatus) -> Records:
    """The reason must fit the last output, by which the simulated machine shows how the server ended."""
    why, _, output = logged.text.partition("\n")
    if output == "halfway" and server.status == "canceling":
        timed_out = why == "it exited or timed out" and given.due(server.deadline)
        fits = why == server.cancel_reason or timed_out
    elif output.endswith(("halfway", "the server died")):
        fits = why == "it exited or timed out"
    else:
        fits = why in ("its outcome is unknown", "it exited or timed out") or why.startswith(
            server.cancel_reason or "?"
        )
    yield from [logged] * fits


def _judged(given: Given) -> Records:
    session = given.session
    if (
        session.task.unjudged
        and session.phase == "active"
        and not (session.calls or session.news or session.turn)
    ):
        problem = given.answer_problem and given.answer_problem(session.task.text)
        problem = problem or "it is wrong." * (program.WRONG_ANSWER in session.task.text)
        yield from (
            replies.send_back(given, problem, "was not accepted") if problem else [log.AnswerAccepted()]
        )


def _heartbeat(given: Given, text: str) -> Records:
    """It names calls that run, with their ages and their latest output."""
    session, lines = given.session, ["[harness] These calls still run. To go on waiting, end your turn."]
    for name, output in re.findall(r'call="(\w+)".*?>\n(.*?)\n</tool_output>', text, re.DOTALL):
        if (call := session.calls.get(name)) and call.started_at:
            fresh = call.tool in program.OWN_TOOLS and call.started_at >= given.opened_at > 0
            shown = "halfway" if fresh and call.started_at > given.opened_at else output
            lines.append(
                wording.fenced(name, call.tool, f"running for {given.now - call.started_at:.0f} s", shown)
            )
    if len(lines) > 1 and given.settings.heartbeat and turns.may_ask(given) and not session.news:
        yield given.own_input(inputs.Heartbeat("\n".join(lines)))
