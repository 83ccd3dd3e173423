"""Steps of the core that need two things to coincide, which walks and plans seldom arrange."""

import pytest

from harness.core.fold import apply_commit
from harness.core.machine import Machine
from harness.core.offline import decision_commit
from harness.core.policies import Pending
from harness.core.state import State
from harness.core.step import MachineConfig, ReleaseOperation, SampleOutput, StartOperation, Translator
from harness.core.turns import RequestFinished
from harness.records.content import Text, ToolCall
from harness.records.inputs import Approval, Input, Message, Note
from harness.records.log import Halt, Setup, ToolCallStatus, Turn
from harness.records.operations import Outcome, Site, Work
from harness.records.requests import Reply, ToolSpec
from harness.records.settings import Settings
from harness.records.usage import Bill

SETUP = Setup("m", "", (ToolSpec("run", "", {"type": "object"}),))


def translate(given):
    return Work(given, background="background" in given, needs_approval="ask" in given)


TOOLS = {"run": Translator(translate, "run", 1, "reattach")}


class Driven:
    """One log, and the machine that has it open."""

    def __init__(self, arguments="{}", **settings):
        self.commits = []
        self.open(100, **settings)
        self.say("m1")
        (request,) = self.step(100).actions
        reply = Reply((ToolCall("run", arguments),))
        self.machine.request_finished(RequestFinished(request.request_id, reply, Bill()))
        self.step(105)

    def open(self, at, **settings):
        self.state = State()
        for commit in self.commits:
            apply_commit(self.state, commit)
        config = MachineConfig(session_id="s", settings=Settings(**settings), tools=TOOLS)
        self.machine = Machine(self.state, config, at)
        self.machine.open(SETUP, "n")

    def say(self, input_id):
        self.machine.accept(Input(input_id, Message((Text("Go."),))))

    def step(self, at):
        self.machine.set_time(at)
        step = self.machine.step({"run": Site("here", "boot")})
        self.commits += [step.commit] * bool(step.commit)
        return step


def of_kind(kind, things):
    return [each for each in things if isinstance(each, kind)]


@pytest.mark.parametrize("reopened", [False, True])
def test_a_release_says_whether_an_earlier_process_may_still_start_the_call(reopened):
    driven = Driven()
    if reopened:
        driven.open(106)
        driven.step(106)
    driven.machine.operation_finished("c1", Outcome("completed"))
    (release,) = of_kind(ReleaseOperation, driven.step(107).actions)
    assert release.operation.resumed == reopened


def test_a_call_that_is_taken_up_and_cancelled_in_one_step_starts_as_cancelled():
    driven = Driven('{"background": true}')
    driven.open(106, max_turns=1)
    driven.say("m2")
    (start,) = of_kind(StartOperation, driven.step(106).actions)
    assert start.operation.status == "canceling"


def test_a_sample_that_is_under_way_is_not_asked_for_again():
    driven = Driven(heartbeat=60)
    assert of_kind(SampleOutput, driven.step(200).actions)
    driven.machine.accept(Input("note", Note("A note.")))
    assert not driven.step(201).actions


def test_a_closed_session_with_a_result_to_read_and_no_time_left_asks_nothing():
    driven = Driven()
    driven.machine.operation_finished("c1", Outcome("completed"))
    driven.machine.close(0)
    assert driven.step(106).closed == "detached"
    driven.open(200, max_time=1)
    records = driven.step(201).commit.records
    assert of_kind(Halt, records)
    assert not of_kind(Turn, records)


def test_a_call_that_is_denied_from_outside_is_known_not_to_have_run():
    driven = Driven('{"ask": true}')
    commit = decision_commit(driven.state, "no", Approval("c1", approved=False), 0, 106)
    (result,) = of_kind(ToolCallStatus, commit.records)
    assert (result.status, result.unknown) == ("canceled", False)
    assert (driven.state.seq, driven.state.calls) == (commit.last_seq, {})


def test_no_wake_counts_as_unused_unless_a_policy_is_told_so():
    assert Pending(since=0, results=1, batch_running=0, running=0, context_tokens=0).unused_wakes == 0
