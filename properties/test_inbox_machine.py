"""The Inbox actor, against a model that is two lists. The Coordinator reads as late as the steps choose."""

import math

import pytest
import trio
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from harness.actors.inbox import InboxActor, SeenIds
from harness.actors.messages import Admitted, Receipt
from harness.actors.models import Models
from harness.core.fold import apply
from harness.core.state import State
from harness.errors import InputError
from harness.protocols import Input, Text
from harness.records.inputs import Cancel, Compact, Message
from harness.records.log import ModelResponse, Turn
from harness.records.settings import Settings
from harness.stores.memory import MemoryStore
from harness.testing import ScriptedModel
from properties.bugs import BUGS

WINDOW, ROOM = 4000, 3000
PAYLOADS = {
    **{tokens: Message((Text("word" * (tokens - 4)),)) for tokens in (5, 1000, 1500, ROOM, ROOM + 1)},
    0: Compact(),
    math.inf: Cancel("no such call"),
}
"""By the room that each takes."""
letters = st.tuples(st.sampled_from("abcdefgh"), st.sampled_from(list(PAYLOADS)))


class InboxMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.state, self.logged, self.undelivered = State(), [], 0
        self.crash()

    @rule()
    def crash(self):
        self.under_way = []
        coordinator, self.mail = trio.open_memory_channel(math.inf)
        self.actor = InboxActor(
            session_id="s",
            state=self.state,
            policy=SeenIds(self.state.input_ids),
            models=Models(lambda name: ScriptedModel([]), Settings(context_window=WINDOW)),
            store=MemoryStore(),
            letters=None,
            coordinator=coordinator,
        )

    @rule(batch=st.lists(letters, min_size=1, max_size=3))
    def send(self, batch):
        sender, self.actor.letters = trio.open_memory_channel(math.inf)
        receipts = [Receipt() for _ in batch]
        with sender:
            for (name, tokens), receipt in zip(batch, receipts, strict=True):
                sender.send_nowait(Admitted(Input(name, PAYLOADS[tokens]), receipt))
        trio.run(self.actor.run)
        for (name, tokens), receipt in zip(batch, receipts, strict=True):
            new = name not in self.logged and name not in dict(self.under_way)
            if new and self.undelivered + sum(size for _, size in self.under_way) + tokens > ROOM:
                assert isinstance(receipt.error, InputError)
            else:
                assert (receipt.new, receipt.settled.is_set()) == (new, False)
                self.under_way.append((name, tokens) if new else (None, 0))

    @precondition(lambda self: self.under_way)
    @rule()
    def commit_one(self):
        name, tokens = self.under_way.pop(0)
        item = self.mail.receive_nowait().item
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
        assert self.mail.statistics().current_buffer_used == len(self.under_way)


@pytest.mark.search
def test_the_inbox_behaves_like_its_model():
    run_machine(InboxMachine, settings=settings(max_examples=30, stateful_step_count=25))


def test_a_planted_bug_does_not():
    quick = settings(max_examples=500, derandomize=True, phases=[Phase.generate], report_multiple_bugs=False)
    with BUGS["forget_seen_ids_on_resume"].planted(), pytest.raises(AssertionError):
        run_machine(InboxMachine, settings=quick)
