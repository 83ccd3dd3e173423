"""When the model is woken, when a budget stops that, and what is logged before a turn."""

import math

from harness.records.log import Fallback, Halt, ModelResponse, Notice, Spend, Summarise
from harness.records.requests import ModelInfo
from harness.records.usage import Bill
from harness.testing.spec.decisions import cache, calls, eviction, room
from harness.testing.spec.decisions.given import Given, Records

NO_ANSWER = "[harness] Your last reply was not an answer, and no call is running. Give your whole answer now."
LAST_RESULT = (
    "[harness] No call is running now. Your next reply without a call must be the whole answer: the text of "
    "your earlier replies is not passed on."
)
REPEATING = (
    "[harness] You keep making the same calls and getting the same results. Try another way, or say what "
    "blocks you. If this goes on, the work will be stopped."
)


def interrupt(given: Given) -> Records:
    """A request that is dropped may be billed, and its usage never comes."""
    if turn := given.session.turn:
        yield ModelResponse(turn.id, stop="interrupted", bill=Bill(unreported=1))
    elif given.refreshing:
        yield Spend("refresh", Bill(unreported=1))
    else:  # A refresh may have been decided on, and not have left yet.
        yield from given.perhaps(Spend("refresh", Bill(unreported=1)))


def out_of_turns(given: Given) -> str | None:
    """Of the requests that crashes have lost in a row, all but the first count."""
    session, limit = given.session, given.settings.max_turns
    used = session.replies + session.subagent_replies + max(0, session.lost - 1)
    return f"the budget of {limit} turns is spent" if limit is not None and used >= limit else None


def out_of_money(given: Given) -> str | None:
    if (limit := given.settings.max_cost) is None:
        return None
    if given.session.unmetered >= 3:
        return f"the budget of ${limit:g} cannot be kept, because the provider reports no usage"
    return f"the budget of ${limit:g} is spent" if given.session.bill.dollars >= limit else None


def spent(given: Given) -> str | None:
    """The budget that forbids any request now."""
    session, settings = given.session, given.settings
    if why := out_of_turns(given) or out_of_money(given):
        return why
    most = settings.max_message_turns or (1000 if settings.max_turns is None else math.inf)
    if session.task.replies >= most:
        return f"this message has had {most:,} turns, the limit that max_message_turns sets"
    if settings.max_repeats and session.strikes.repeats >= max(1, settings.max_repeats - 1):
        return f"the model repeated the same calls and results for {session.strikes.repeats + 1} turns"
    return None


def reach_limit(given: Given, why: str) -> Records:
    if given.session.allows("limit_reached"):
        yield from interrupt(given)
        yield Halt("limit_reached", why)
        for call in [call for call in given.session.calls.values() if call.running]:
            yield from calls.cancel(given, call, why)


def subagent_spent(given: Given, spend: Spend) -> Records:
    """A subagent would go on spending, so a budget cancels it at once."""
    yield spend
    if why := out_of_money(given) or (out_of_turns(given) if spend.turns else None):
        yield from reach_limit(given, why)


def keep_time(given: Given) -> Records:
    session, limit = given.session, given.settings.max_time
    if limit is None:
        return
    has_work = session.working or (session.closed and (session.news or session.calls))
    queued = session.phase == "active" and any(
        not (c.started or c.unapproved) for c in session.calls.values()
    )
    runs_out = given.due(round(max(session.at, given.opened_at) + limit - session.seconds, 3))
    if (has_work and runs_out) or ((has_work or queued) and session.seconds >= limit):
        yield from reach_limit(given, f"the budget of {limit:g} seconds is spent")


def remind(given: Given, text: str, failure: str) -> Records:
    yield from given.fail(failure) if given.session.strikes.reminders else [Notice("no_answer", text)]


def require_answer(given: Given) -> Records:
    session = given.session
    at_rest = session.phase == "active" and not (session.turn or session.calls or session.news)
    if at_rest and session.task.id and not session.task.whole:
        yield from remind(given, NO_ANSWER, "the model gave two empty replies")


def may_ask(given: Given) -> bool:
    return given.session.phase == "active" and not given.session.turn and given.holds(given.staying)


def wake_at(given: Given) -> float:
    """Only results wait, and only for the rest of the newest batch."""
    session, grace = given.session, given.settings.grace
    running, batch = sum(not call.idle for call in session.calls.values()), session.batch_running
    if any(kind != "result" for kind, _ in session.news) or not running:
        return -math.inf
    if given.own_wake_policy:
        return math.inf if given.strict else -math.inf
    if not batch:
        return -math.inf
    window = grace
    if window is None:
        tokens_a_second = 16_000 if running > batch or session.unused_wakes < 0 else 4000
        window = min(
            600, max(1, session.tokens / tokens_a_second) * 16 ** max(0, min(session.unused_wakes, 3))
        )
    head_start = min(1, 1 if grace is None else grace) if session.batch == session.last_turn else 0
    # A time lies ahead only after the clock was set back, which counts as an opening.
    result, reply = (
        given.opened_at if at > given.now + 1e-3 else at for at in (session.news[0][1], session.quiet_since)
    )
    return max(max(result, given.opened_at) + window, reply + head_start)


def wake(given: Given) -> Records:
    session = given.session
    if not may_ask(given):
        return
    if why := spent(given):
        finishing = (
            call.checking or (call.running and not call.background) for call in session.calls.values()
        )
        if session.news and not any(finishing):
            yield from reach_limit(given, why)
    elif session.news and session.wasted >= 20:
        why = "requests in a row may have been billed, and none gave a reply that could be stored"
        yield from given.fail(f"{session.wasted} {why}")
    elif session.news and given.due(max(wake_at(given), given.settled_at)):
        yield from go_back(given)
        yield from _take_turn(given)
    else:
        yield from _summarise_on_request(given)


def summarise_while_settling(given: Given) -> Records:
    """Where the time of the opening is unknown, news may still be waiting for the session to settle."""
    if given.opened_at <= 0 and may_ask(given) and not spent(given):
        yield from _summarise_on_request(given)


def _summarise_on_request(given: Given) -> Records:
    if given.session.compact:
        if in_pieces := room.needs_pieces(given):
            yield from room.evict_files(given)
        if plan := (in_pieces and room.piece(given)) or room.summary(given):
            yield from _begin(given, plan)


def has_room(given: Given, model: str) -> bool:
    window = given.settings.context_window or given.models.get(model, ModelInfo()).window
    return room.free(given.session, window) >= 0


def go_back(given: Given) -> Records:
    """A stay on a fallback lasts 5 minutes, doubling up to an hour, and then until a message or a summary."""
    session, detour = given.session, given.session.detour
    if detour.first and has_room(given, detour.first):
        stayed = given.now - detour.since >= min(300 * 2.0 ** (detour.departures - 1), 3600)
        seam = session.tried.compacted or any(kind == "message" for kind, _ in session.news)
        if detour.cut_short or (stayed and seam):
            yield Fallback(detour.first, "return")


def _take_turn(given: Given) -> Records:
    session, plan = given.session, None
    in_pieces = room.needs_pieces(given)
    yield from room.evict_files(given)
    if in_pieces and not (plan := room.piece(given)):
        yield from room.evict_files(given)
    if not (plan := plan or room.summary(given)):
        if session.tried.overflowed:
            if not (repair := room.repair(session)):
                yield from given.fail(room.why_it_overflows(session))
                return
            yield repair
        yield from eviction.masking(given)
        if session.task.spoke_early and not session.calls:
            yield Notice("last_result", LAST_RESULT)
        if given.settings.max_repeats and session.strikes.repeats >= 3 and not session.strikes.warned:
            yield Notice("repeating", REPEATING)
        yield from calls.placeholders(given)
    yield from _begin(given, plan)


def _begin(given: Given, plan: Summarise | None) -> Records:
    yield from interrupt(given)
    yield cache.turn(given, plan)
