"""The records with which a process opens a session, and closes it."""

import math

from harness.records import inputs
from harness.records.log import Closed, CloseReason, Created, Fallback, Setup, cache_key_for
from harness.testing.spec.decisions import calls, turns
from harness.testing.spec.decisions.given import Given, Records
from harness.testing.spec.results import statuses

_REASONS: tuple[CloseReason, ...] = (
    "done",
    "needs_approval",
    "waiting",
    "limit_reached",
    "stopped",
    "failed",
)


def open_log(given: Given, resumes: bool | None) -> Records:
    """`resumes` is `None` if it is not known how the session was opened."""
    session, was_closed, first = given.session, given.session.closed, given.next
    torn = (
        first.payload.torn_bytes
        if isinstance(first, inputs.Input) and isinstance(first.payload, inputs.Crash)
        else 0
    )
    if not session.seq:
        known = first if isinstance(first, Created) else Created("", "")
        yield Created(cache_key_for(given.session_id), known.nonce, known.parent, known.metadata)
    elif torn or not was_closed:
        yield given.own_input(inputs.Crash(torn))
    if isinstance(setup := given.next, Setup) and setup != session.setup:
        yield setup
    # A model that was given as an object cannot be found again by its name.
    back = given.own_input(inputs.Configure(session.setup.model))
    if (
        resumes is not None
        and session.private
        and (session.detour.first or session.model) != session.setup.model
    ):
        yield back
    elif resumes is None:
        yield from given.perhaps(back)
    if session.detour.first and session.model not in given.fallbacks:
        yield from given.perhaps(Fallback(session.detour.first, "return"))
    if was_closed and session.allows("resume") and resumes is not False:
        resume = given.own_input(inputs.Resume())
        yield from [resume] if resumes else given.perhaps(resume)


def retry(given: Given) -> Records:
    """A parked session that a function keeps open tries again after two minutes."""
    session = given.session
    held = (
        call.running and call.recovery == "report" and not call.orphaned for call in session.calls.values()
    )
    parked = session.phase == "parked" and given.holds(given.staying)
    if parked and given.due(session.halted_at + 120) and (any(held) or not given.strict):
        yield given.own_input(inputs.Resume(automatic=True))


def retry_for_result(given: Given) -> Records:
    """It also tries again whenever a call reports."""
    resume = given.own_input(inputs.Resume(automatic=True))
    if given.session.phase == "parked" and given.staying is not False:
        yield from [resume] if given.staying else given.perhaps(resume)


def close(given: Given) -> Records:
    """A session closes with its status at rest. If nobody is to continue it, it first ends its servers."""
    session = given.session
    for reason in (each for each in _REASONS if each in statuses(session)):
        over = reason in ("done", "limit_reached") or (reason == "stopped" and session.parent)
        if over and session.servers and not given.settings.keep_background:
            yield from calls.end_servers(given, "the session closed")
        elif not any(server.status == "canceling" for server in session.servers.values()):
            if reason == "needs_approval" and session.parent:
                yield from _closed(given, "detached")
            else:
                yield from _closed(given, "parked" if session.phase == "parked" else reason)


def detach(given: Given) -> Records:
    """A request and running functions get until the timeout. A stop that cannot be delivered detaches too."""
    session = given.session
    held = [call for call in session.calls.values() if call.running and not call.orphaned]
    canceling = any(
        call.status == "canceling" for call in (*session.calls.values(), *session.servers.values())
    )
    at_risk = session.turn or any(call.recovery != "reattach" for call in held)
    if given.staying is False:
        has_waited = not (at_risk or (canceling and given.strict)) or given.due(given.detach_by)
        if has_waited and (given.strict or canceling or "working" in statuses(session)):
            yield from _closed(given, "detached")
            return
    if not given.strict and (
        given.staying is None or (canceling and session.phase in ("stopping", "stopped"))
    ):
        yield from (
            given.perhaps(Closed("detached"))
            if given.next == Closed("detached")
            else _closed(given, "detached")
        )


def _closed(given: Given, reason: CloseReason) -> Records:
    session = given.session
    yield from turns.interrupt(given)
    first = min((call.wait.until for call in session.calls.values() if call.wait), default=math.inf)
    if session.closed != reason:
        yield Closed(reason, first if first < math.inf and session.phase == "active" else None)
