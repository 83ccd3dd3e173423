"""Decisions about calls that wait for the outside world or for a time.

- A waiting call has no task. The log alone holds it, so its session can close.
- A completion is accepted from the call's start, since it may overtake the tool that asked for it.
- An accepted completion is the call's result, whatever becomes of the tool. `calls.finish` sees to that.
"""

from harness.core import calls
from harness.core.state import CallState
from harness.core.step import StepBuilder
from harness.core.wait_state import moment
from harness.records.content import text_of
from harness.records.log import Waiting
from harness.records.operations import Deadline, Outcome
from harness.records.text import clip

WHAT_TOKENS = 200
IN_SUBAGENT = (
    "The tool ran, and then asked to wait, which a subagent cannot do. No result can arrive. "
    "Only the main agent can use this tool."
)


def begin(step: StepBuilder, call: CallState, outcome: Outcome, deadline: Deadline) -> None:
    """The call's tool has returned, and asks to wait."""
    assert call.operation
    if call.completion or call.operation.status == "canceling":
        calls.finish(step, call, Outcome("canceled"))
    elif step.state.parent:
        calls.finish(step, call, Outcome.of("failed", IN_SUBAGENT))
    else:
        until = round(max(step.now + deadline.seconds, deadline.at), 3)
        what = "" if deadline.sleep else clip(text_of(outcome.content), WHAT_TOKENS)
        step.log(Waiting(call.id, until, what, deadline.sleep))


def settle(step: StepBuilder) -> None:
    """End the waits whose result or deadline has come."""
    for call in [call for call in step.state.calls.values() if call.wait]:
        assert call.wait
        if call.completion or step.due(call.wait.until):
            calls.finish(step, call, call.completion or _at_deadline(call.wait, step.now))


def _at_deadline(wait: Waiting, now: float) -> Outcome:
    if wait.sleep:
        return Outcome.of("completed", f"The sleep is over. It is now {moment(now)}.")
    text = f"No result came by the deadline, {moment(wait.until)}. The call was waiting for {wait.what}."
    return Outcome.of("failed", text)
