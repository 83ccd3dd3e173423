"""Which inputs a session refuses, and which a closed session has no need of."""

from harness.records import inputs
from harness.testing.spec.decisions import calls, room
from harness.testing.spec.decisions.given import Given
from harness.testing.spec.decisions.memory import Memory
from harness.testing.spec.decisions.sizes import of_part


def unapproved(session: Memory) -> list[str]:
    """The ids that an approval may name."""
    own = [call.id for call in session.calls.values() if call.unapproved and not call.started]
    return own + [f"{call.id}.{inner}" for call in session.calls.values() for inner in call.inner]


def refusal(given: Given, payload: inputs.Payload, queued: int = 0) -> str | None:
    """`queued` counts the tokens of the messages that are accepted, and not yet logged."""
    session = given.session
    match payload:
        case inputs.Message() if not payload.metadata.items() <= session.created.metadata.items():
            return "metadata never changes"
        case inputs.Message():
            size, free = 4 + sum(map(of_part, payload.content)), room.free(session, given.window) - queued
            if size > free:
                window = f"the window of {given.window:,} has room for {max(free, 0):,}"
                return f"the message has about {size:,} tokens, and {window}"
        case inputs.Approval() if payload.call not in unapproved(session):
            return f"there is no call {payload.call!r} that waits for approval"
        case inputs.Cancel() if payload.call not in (*session.calls, *session.servers, *unapproved(session)):
            return f"there is no unfinished call {payload.call!r}"
        case inputs.Heartbeat() | inputs.Crash():
            return f"only the session itself logs a {payload.tag}"
        case inputs.Completion():
            return _refusal_of_result(given, payload)
    return None


def _refusal_of_result(given: Given, completion: inputs.Completion) -> str | None:
    call = given.session.calls.get(completion.call)
    if not call or not call.operation or call.operation.key != completion.key:
        return "has ended already, or is no call of this session"
    if call.completion:
        return "has another result already"
    if call.status == "canceling":
        return "is being canceled"
    if call.status == "ready" or call.operation.server or call.is_subagent:
        return "does not wait for a result"
    if call.wait and given.now >= call.wait.until:
        return f"passed its deadline at {calls.date(call.wait.until)}"
    return None


def is_needless(session: Memory, payload: inputs.Payload) -> bool:
    """A host does not open a closed session for such an input."""
    match payload:
        case inputs.Resume(automatic=True):
            return session.closed != "parked"
        case inputs.Resume():
            return session.closed in ("done", "needs_approval", "waiting")
        case inputs.HardStop():
            has_work = session.calls or (payload.servers and session.servers)
            return session.closed in ("done", "stopped") and not has_work
    return False
