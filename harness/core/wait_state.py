"""What the state says about calls that wait for the outside world or for a time."""

from datetime import UTC, datetime

from harness.core.state import CallState, State
from harness.errors import InputError
from harness.records.inputs import Completion
from harness.records.log import Waiting


def wake_at(state: State) -> float | None:
    """The first deadline. A session that is stopped, has failed or is out of budget wakes for none."""
    deadlines = (call.wait.until for call in state.calls.values() if call.wait)
    return min(deadlines, default=None) if state.lifecycle.phase == "active" else None


def is_due(state: State, now: float) -> bool:
    return (at := wake_at(state)) is not None and at <= now


def check_completion(state: State, completion: Completion, now: float) -> CallState:
    """Return the call that `completion` is for. Raises `InputError` if the session must refuse it."""
    call, name = state.calls.get(completion.call), f"the call {completion.key!r:.200}"
    if not (call and call.operation and call.operation.key == completion.key):
        raise InputError(f"{name} has ended already, or is no call of this session")
    if call.completion:
        raise InputError(f"{name} has another result already")
    if call.operation.status == "canceling":
        raise InputError(f"{name} is being canceled")
    if not call.started or call.operation.server or call.operation.type.startswith("agent:"):
        raise InputError(f"{name} does not wait for a result")
    if call.wait and call.wait.until <= now:
        raise InputError(f"{name} passed its deadline at {moment(call.wait.until)}")
    return call


def moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"


def describe(wait: Waiting) -> str:
    doing = "sleeping" if wait.sleep else f"waiting for {wait.what},"
    return f"{doing} until {moment(wait.until)}"


def placeholder(wait: Waiting) -> str:
    return f"Call {wait.call} is {describe(wait)}. Its result will come in a later message."
