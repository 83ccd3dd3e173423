"""Logs an approval, a denial or a completion without running the session. Its next owner acts on it."""

from harness.core import calls, prompts
from harness.core.fold import apply
from harness.core.machine import crash_record
from harness.core.state import State
from harness.records.content import Text
from harness.records.inputs import Approval, Completion, Input
from harness.records.log import Closed, Commit, Record


def decision_commit(
    state: State, input_id: str, decision: Approval | Completion, torn_bytes: int, now: float
) -> Commit:
    """Apply `decision` to `state`. The commit leaves the session detached, so that a host resumes it."""
    records: list[Record] = [*filter(None, [crash_record(state, torn_bytes)]), Input(input_id, decision)]
    # A subagent ends its own calls.
    if isinstance(decision, Approval) and not decision.approved and decision.call in state.calls:
        text = Text(prompts.not_run(prompts.denied(decision.reason)))
        records += calls.ending_records(decision.call, "canceled", (text,))
    commit = Commit(state.seq + 1, now, (*records, Closed("detached")))
    for record in commit.records:
        apply(state, record, now)
    return commit
