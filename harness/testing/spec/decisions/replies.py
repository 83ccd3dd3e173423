"""What follows from the end of a request: its record, its calls, a notice, a repair or a fallback."""

from collections.abc import Iterator
from itertools import count

from attrs import evolve

from harness.records.content import WIRE_ID, Opaque, ReplyPart, ToolCall, text_of
from harness.records.inputs import Compact
from harness.records.log import Fallback, FallbackCause, ModelResponse, Notice, Repair, Spend, Turn
from harness.records.requests import Failure, Reply
from harness.records.text import clip
from harness.records.usage import Bill
from harness.testing.spec.decisions import cache, calls, room, turns
from harness.testing.spec.decisions.given import Given, Records

CUT = "[harness] The output limit cut your reply. Go on from where it stopped."
CALL_AS_TEXT = (
    "[harness] Your last reply wrote a tool call as text, so nothing ran. Make a real tool call, or give "
    "your answer."
)


def bill_of(attempts: list[Reply | Failure]) -> Bill:
    """Every attempt that the provider began to answer is billed, whether or not it said for how much."""
    bill = Bill()
    for each in attempts:
        if each.usage:
            bill += Bill(each.usage, each.cost or 0.0, unpriced=int(each.cost is None))
        elif isinstance(each, Reply) or each.billable:
            bill += Bill(unreported=1)
    return bill


def refreshed(given: Given, outcome: Reply | Failure, sent_at: float) -> Records:
    yield from cache.miss(given, outcome.usage, sent_at)
    yield Spend("refresh", bill_of([outcome]), sent_at=sent_at if isinstance(outcome, Reply) else None)


def ended(given: Given, turn: Turn, attempts: list[Reply | Failure]) -> Records:
    session, last, bill = given.session, attempts[-1], bill_of(attempts)
    optional, compact = turn.summarise or session.carries_only_heartbeats, session.compact
    cause, failure = _cause(given, last)
    if cause and failure and ((other := successor(given)) or (session.detour.outage and not optional)):
        yield ModelResponse(turn.id, stop="failed", bill=bill, failure=failure)
        if other:
            yield Fallback(other, cause, failure.message)
            yield from [given.own_input(Compact())] * (compact and not session.compact)
        else:
            why = f"no model answered: {failure.message} (before it: {session.detour.outage})"
            yield from given.fail(why, "model")
    elif isinstance(last, Failure):
        yield ModelResponse(turn.id, stop="failed", bill=bill, failure=last)
        parts = (part for item in session.conversation.everything for part in item.content)
        if last.kind == "reasoning" and any(isinstance(part, Opaque) for part in parts):
            yield Repair("reasoning")
        elif last.kind == "images" and len(session.conversation.files) > room.protected_files(session):
            yield Repair("images", room.protected_files(session))
        elif last.kind != "overflow" and not optional:
            yield from given.fail(last.message, "model" if last.kind == "retryable" else None)
    elif turn.summarise:
        yield ModelResponse(turn.id, last.content, last.stop, bill, refusal=last.refusal)
        if last.stop == "end" and session.summary and not any(isinstance(p, ToolCall) for p in last.content):
            yield from room.compaction(given, turn.summarise)
    else:
        if len(attempts) == 1:
            yield from cache.miss(given, last.usage, session.sent_at)
        content, size = tuple(_named(given, last)), last.usage.total if last.usage else 0
        yield ModelResponse(turn.id, content, last.stop, bill, None, size, last.refusal)
        yield from _after_reply(given, last, [part.id for part in content if isinstance(part, ToolCall)])


def successor(given: Given) -> str | None:
    """Each model is tried once between two replies, if the news fits its window."""
    session = given.session
    for model in (session.detour.first or session.model, *given.fallbacks):
        if model != session.model and model not in session.detour.tried and turns.has_room(given, model):
            return model
    return None


def _cause(given: Given, last: Reply | Failure) -> tuple[FallbackCause | None, Failure | None]:
    if isinstance(last, Reply):
        refusal = Failure("final", f"{given.session.model} refused: {_explanation(last)}", billable=True)
        return ("refusal", refusal) if last.stop == "refusal" else (None, None)
    if last.kind == "final" and given.session.detour.first:
        return "error", last
    return ("outage", last) if last.kind == "retryable" else (None, None)


def _explanation(refusal: Reply) -> str:
    words = refusal.refusal.split() or text_of(refusal.content).split()
    return clip(" ".join(words), 200) if words else "no reason was given"


def _named(given: Given, reply: Reply) -> Iterator[ReplyPart]:
    """Calls are numbered in order. A wrong letter case is corrected, and a bad wire id replaced."""
    session, numbers = given.session, count(given.session.calls_made + 1)
    taken = {
        p.wire_id for item in session.conversation.items for p in item.content if isinstance(p, ToolCall)
    }
    for part in reply.content:
        if isinstance(part, ToolCall):
            number, wire_id = next(numbers), part.wire_id
            if wire_id in taken or not WIRE_ID.fullmatch(wire_id):
                wire_id = next(spare for n in count(number) if (spare := f"call{n:05}") not in taken)
            taken.add(wire_id)
            alike = [tool.name for tool in session.setup.tools if tool.name.lower() == part.name.lower()]
            yield evolve(
                part, id=f"c{number}", wire_id=wire_id, name=alike[0] if len(alike) == 1 else part.name
            )
        else:
            yield part


def _after_reply(given: Given, reply: Reply, made: list[str]) -> Records:
    session, task = given.session, given.session.task
    for call in [session.calls[each] for each in made]:
        if reply.stop == "end":
            yield from calls.admit(given, call)
        elif reply.stop == "length":
            yield from calls.refuse(given, call, "the output limit cut your reply. Send less at a time.")
        else:
            yield from calls.refuse(given, call, "the reply was a refusal.")
    if reply.stop == "refusal":
        yield from given.fail(f"the model refused: {_explanation(reply)}")
    elif reply.stop == "length":
        yield from [Notice("length", CUT)] * (not made)
        if session.strikes.cuts >= 3:
            yield from given.fail("the output limit cut 3 replies in a row: raise max_output_tokens")
    elif task.call_as_text:
        yield from turns.remind(given, CALL_AS_TEXT, "the model keeps writing its tool calls as text")
    elif task.whole and not (session.calls or session.news) and given.answer_problem:
        problem = given.answer_problem(task.text)
        yield from send_back(given, problem, "does not fit the output type") if problem else ()


def send_back(given: Given, problem: str, failure: str) -> Records:
    wanted = "the corrected JSON alone" if given.answer_problem else "your whole answer, corrected"
    yield Notice("output", f"[harness] That answer was not accepted: {problem}\nReply with {wanted}.")
    if given.session.strikes.wrong_answers > given.settings.output_retries:
        yield from given.fail(f"the answer {failure}: {problem}")
