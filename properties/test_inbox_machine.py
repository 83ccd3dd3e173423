"""The Inbox actor, against a model that is two lists. The Coordinator reads as late as the steps choose."""

import math

import pytest
import trio
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from harness.actors.inbox import InboxActor, SeenIds
from harness.actors.messages import InputSubmitted
from harness.actors.registry import ModelRegistry
from harness.core.fold import apply
from harness.core.state import State
from harness.errors import InputError
from harness.logs.locking import LockedLog
from harness.protocols import Input, Owner, Text
from harness.records.inputs import Cancel, Compact, Message
from harness.records.log import ModelResponse, Turn
from harness.records.settings import Settings
from harness.stores.memory import MemoryStore
from harness.testing import ScriptedModel
from harness.util.future import Future
from properties.bugs import BUGS

WINDOW, ROOM = 4000, 3000
PAYLOADS = {
    **{tokens: Message((Text("word" * (tokens - 4)),)) for tokens in (5, 1000, 1500, ROOM, ROOM + 1)},
    0: Compact(),
    math.inf: Cancel("no such call"),
}
"""By the room that each takes."""
submissions = st.tuples(st.sampled_from("abcdefgh"), st.sampled_from(list(PAYLOADS)))


class InboxMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.state, self.logged, self.undelivered = State(), [], 0
        self.crash()

    @rule()
    def crash(self):
        self.under_way = []
        coordinator, self.accepted = trio.open_memory_channel(math.inf)
        self.actor = InboxActor(
            log=LockedLog(MemoryStore(), Owner("s", 1, 0), self.state),
            policy=SeenIds(self.state.input_ids),
            models=ModelRegistry(lambda name: ScriptedModel([]), Settings(context_window=WINDOW)),
            check_edit=lambda decision: trio.lowlevel.checkpoint(),
            messages=None,
            coordinator=coordinator,
        )

    @rule(batch=st.lists(submissions, min_size=1, max_size=3))
    def send(self, batch):
        sender, self.actor.messages = trio.open_memory_channel(math.inf)
        futures = [Future() for _ in batch]
        with sender:
            for (name, tokens), future in zip(batch, futures, strict=True):
                sender.send_nowait(InputSubmitted(Input(name, PAYLOADS[tokens]), future))
        trio.run(self.actor.run)
        for (name, tokens), future in zip(batch, futures, strict=True):
            new = name not in self.logged and name not in dict(self.under_way)
            if new and self.undelivered + sum(size for _, size in self.under_way) + tokens > ROOM:
                assert isinstance(future.outcome, InputError)
            else:
                assert not future.resolved
                self.under_way.append((name, tokens) if new else (None, 0))

    @precondition(lambda self: self.under_way)
    @rule()
    def commit_one(self):
        name, tokens = self.under_way.pop(0)
        item = self.accepted.receive_nowait().item
        assert item == (name and Input(name, PAYLOADS[tokens]))
        if item:
            apply(self.state, item, 0)
            self.logged.append(name)
            self.undelivered += tokens

    @precondition(lambda self: self.undelivered)
    @rule()
    def deliver(self):
        apply(self.state, Turn(1), 0)
        apply(self.state, ModelResponse(1), 0)
        self.undelivered = 0

    @invariant()
    def nothing_else_is_passed_on(self):
        assert self.accepted.statistics().current_buffer_used == len(self.under_way)


@pytest.mark.search
def test_the_inbox_behaves_like_its_model():
    run_machine(InboxMachine, settings=settings(max_examples=30, stateful_step_count=25))


def test_a_planted_bug_does_not():
    quick = settings(max_examples=500, derandomize=True, phases=[Phase.generate], report_multiple_bugs=False)
    with BUGS["forget_seen_ids_on_resume"].planted(), pytest.raises(AssertionError):
        run_machine(InboxMachine, settings=quick)
