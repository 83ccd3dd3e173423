"""What follows from an input, in the same commit."""

from harness.records import inputs
from harness.records.log import Notice
from harness.records.operations import Transition
from harness.testing.spec.decisions import calls, turns
from harness.testing.spec.decisions.given import Given, Records

INTERRUPTED = (
    "[harness] The user interrupted the work on the previous message, so it is unfinished. Continue it only "
    "if the next message calls for that."
)


def accept(given: Given, item: inputs.Input) -> Records:
    session, payload, was_stopped = given.session, item.payload, given.session.phase == "stopped"
    if isinstance(payload, inputs.Message):
        yield from _before_message(given, payload)
    yield item
    match payload:
        case inputs.HardStop():
            reason = payload.reason or "the session was stopped"
            yield from turns.interrupt(given)
            for call in list(session.calls.values()):
                # A caller that goes away leaves what a resume can continue: repeatable calls and subagents.
                kept = call.recovery == "repeat" or (call.is_subagent and (was_stopped or not call.orphaned))
                if call.is_subagent and call.started and not was_stopped:  # It may have been out of reach.
                    kept &= given.next != Transition(call.id, "canceling", reason=reason)
                if not (payload.abandoned and kept and not call.idle):
                    yield from calls.cancel(given, call, reason)
            if payload.servers:
                yield from calls.end_servers(given, reason)
        case inputs.Cancel() if payload.call in session.calls:
            yield from calls.cancel(given, session.calls[payload.call], payload.reason or "on request")
        case inputs.Cancel():
            why = f"it was canceled ({payload.reason or 'on request'})"
            yield from calls.end_servers(given, why, only=payload.call)
        case inputs.Approval(approved=False) if payload.call in session.calls:
            if (call := session.calls[payload.call]).unapproved:
                yield from calls.cancel(given, call, f"the user denied it. {payload.reason}".strip())


def _before_message(given: Given, message: inputs.Message) -> Records:
    """The model is told if the message cuts its work short. The same message again resumes that work."""
    session = given.session
    repeated = session.phase == "stopped" and session.abandoned and message.content == session.task.content
    if message.interrupt and session.turn and not session.turn.summarise:
        yield from turns.interrupt(given)
        yield Notice("interrupted", INTERRUPTED)
    elif session.phase in ("stopping", "stopped") and (session.news or session.calls) and not repeated:
        for call in list(session.calls.values()):
            yield from calls.cancel(given, call, "the session was stopped")
        yield Notice("interrupted", INTERRUPTED)
