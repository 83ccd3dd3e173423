"""The pure core's operations, against a model that is a list of rows with a status each."""

import json
from itertools import count

import pytest
from attrs import define
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from harness.core.fold import apply_commit
from harness.core.machine import Machine
from harness.core.state import State
from harness.core.step import (
    CancelOperation,
    MachineConfig,
    ReleaseOperation,
    SendRequest,
    StartOperation,
    Translator,
)
from harness.core.turns import RequestFinished
from harness.protocols import Bill, Input, Outcome, Reply, Text, ToolCall, Work
from harness.records.inputs import Approval, Cancel, Message
from harness.records.log import Setup, ToolCallStatus
from harness.records.operations import Operation, Transition
from harness.records.settings import Settings
from properties.bugs import BUGS

AT_ONCE = 2
RECOVERIES = ["reattach", "repeat", "report"]
RUNNING = ("awaiting", "canceling")
picks = st.integers(0, 11)


@define
class Row:
    id: str
    recovery: str
    unapproved: bool
    lane: str | None
    status: str = "ready"


class LifecycleMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rows, self.log, self.ids = [], [], map(str, count())
        self.open()
        self.step()

    def open(self):
        state = State()
        for commit in self.log:
            apply_commit(state, commit)
        config = MachineConfig(
            session_id="s",
            settings=Settings(max_operations=AT_ONCE),
            tools={
                name: Translator(lambda given: Work(given, **given), name, 1, name) for name in RECOVERIES
            },
        )
        self.core, self.request_id = Machine(state, config, now=0), None
        self.core.open(Setup("model", ""), "nonce", torn_bytes=0)

    def step(self, *expected):
        """The core must take the `expected` actions, start what the model starts, and do nothing else."""
        step = self.core.step({})
        self.log += [step.commit] if step.commit else []
        self.request_id = next(
            (each.request_id for each in step.actions if isinstance(each, SendRequest)), self.request_id
        )
        taken = [
            (type(each), each.operation.id) for each in step.actions if not isinstance(each, SendRequest)
        ]
        assert taken == [*expected, *self.start_queued()]

    def start_queued(self):
        for index, row in enumerate(unfinished := self.having("ready", *RUNNING)):
            held = row.unapproved or (row.lane and any(each.lane for each in unfinished[:index]))
            if row.status == "ready" and not held and len(self.having(*RUNNING)) < AT_ONCE:
                row.status = "awaiting"
                yield StartOperation, row.id

    def having(self, *statuses):
        return [row for row in self.rows if row.status in statuses]

    def send(self, payload):
        self.core.accept(Input(next(self.ids), payload))

    @rule(calls=st.lists(st.tuples(st.sampled_from(RECOVERIES), st.booleans(), st.booleans()), max_size=3))
    def reply(self, calls):
        self.send(Message((Text("Go on."),)))
        self.step()
        content = []
        for recovery, unapproved, lane in calls:
            self.rows.append(
                row := Row(f"c{len(self.rows) + 1}", recovery, unapproved, "lane" if lane else None)
            )
            content.append(ToolCall(recovery, json.dumps({"needs_approval": unapproved, "lane": row.lane})))
        self.core.request_finished(RequestFinished(self.request_id, Reply(tuple(content)), Bill()))
        self.step()

    @precondition(lambda self: self.having(*RUNNING))
    @rule(pick=picks, ending=st.sampled_from(["completed", "failed", "canceled"]))
    def end(self, pick, ending):
        row = one(self.having(*RUNNING), pick)
        self.core.operation_finished(row.id, Outcome(ending))
        row.status = "failed" if (row.status, ending) == ("awaiting", "canceled") else ending
        self.step((ReleaseOperation, row.id))

    @precondition(lambda self: self.having("completed", "failed", "canceled"))
    @rule(pick=picks)
    def end_again(self, pick):
        self.core.operation_finished(
            one(self.having("completed", "failed", "canceled"), pick).id, Outcome("completed")
        )
        self.step()

    @precondition(lambda self: self.rows)
    @rule(pick=picks)
    def cancel(self, pick):
        row = one(self.rows, pick)
        self.send(Cancel(row.id))
        signals = [(CancelOperation, row.id)] if row.status == "awaiting" else []
        row.status = {"ready": "canceled", "awaiting": "canceling"}.get(row.status, row.status)
        self.step(*signals)

    @precondition(lambda self: self.rows)
    @rule(pick=picks, approved=st.booleans())
    def decide(self, pick, approved):
        row = one(self.rows, pick)
        self.send(Approval(row.id, approved))
        if row.unapproved and row.status == "ready":
            row.unapproved, row.status = False, "ready" if approved else "canceled"
        self.step()

    @rule()
    def crash(self):
        self.open()
        lost, expected = [], []
        for row in self.having(*RUNNING):
            if row.recovery == "report":
                row.status = "failed"
                lost.append((ReleaseOperation, row.id))
            else:
                expected += [(CancelOperation, row.id)] * (row.status == "canceling") + [
                    (StartOperation, row.id)
                ]
        self.step(*lost, *expected)

    @invariant()
    def the_log_agrees_with_the_model(self):
        records = [record for commit in self.log for record in commit.records]
        statuses = {each.id: each.status for each in records if isinstance(each, Operation | Transition)}
        assert statuses == {row.id: row.status for row in self.rows}
        results = [
            (each.call, each.status) for each in records if isinstance(each, ToolCallStatus) and each.final
        ]
        ended = self.having("completed", "failed", "canceled")
        assert sorted(results) == sorted((row.id, row.status) for row in ended)


def one(rows, pick):
    return rows[pick % len(rows)]


@pytest.mark.search
def test_operations_behave_like_their_model():
    run_machine(LifecycleMachine, settings=settings(max_examples=40, stateful_step_count=30))


def test_a_planted_bug_does_not():
    quick = settings(max_examples=500, derandomize=True, phases=[Phase.generate], report_multiple_bugs=False)
    with BUGS["take_a_crash_for_an_approval"].planted(), pytest.raises(AssertionError):
        run_machine(LifecycleMachine, settings=quick)
