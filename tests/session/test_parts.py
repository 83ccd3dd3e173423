"""An outsider's own part in each place."""

from contextlib import asynccontextmanager

import pytest
import trio

import harness
from harness.protocols import Outcome, Text, UserItem
from harness.testing import ScriptedModel
from tests.session.rig import work


async def test_a_wake_policy(rig, autojump_clock):
    class Patient:
        def wake_at(self, pending, settings):
            return float("inf")

    await rig.agent([work(1), work(90)], wake_policy=Patient()).run("Go")
    assert rig.asked_at == [0, 90]


async def test_a_context_builder(rig, autojump_clock):
    class Primed:
        def build(self, items):
            return [UserItem((Text("A primer."),)), *items]

    await rig.agent(context_builder=Primed()).run("Go")
    assert rig.seen() == ["A primer.", "Go"]


async def test_an_inbox(rig, autojump_clock):
    class OnlyOne:
        def __init__(self, logged):
            self.seen = set(logged)

        def admit(self, item):
            if self.seen:
                raise harness.InputError("one is enough")
            self.seen.add(item.id)
            return True

    agent = rig.agent(inbox=OnlyOne)
    await agent.run("One", session="s")
    with pytest.raises(harness.InputError, match="one is enough"):
        await agent.run("Two", session="s")


async def test_an_operation_manager(rig, autojump_clock):
    class Pretending:
        @asynccontextmanager
        async def open(self, session):
            yield self

        def site(self, operation_type):
            return None

        async def run(self, operation):
            return Outcome.of("completed", f"pretended {operation.state['say']}")

        async def release(self, operation):
            pass

        async def sweep(self):
            pass

    await rig.agent(work(5), operations=Pretending()).run("Go")
    assert (rig.started, rig.seen()[-1]) == ([], "pretended after 5")


async def test_another_model_in_mid_session(rig, autojump_clock):
    other = ScriptedModel(["From the other."], name="other")
    async with rig.agent("From the first.").open() as session:
        await session.send("One")
        await session.wait()
        await session.configure(model=other)
        await session.send("Two")
        assert (await session.wait()).text == "From the other."
    assert [item.text for item in other.requests[0].items] == ["One", "From the first.", "Two"]


async def test_an_entered_agent_connects_once_for_all_its_sessions(rig, autojump_clock):
    happened = []

    class Source:
        @asynccontextmanager
        async def connect(self):
            happened.append("connected")
            yield []
            happened.append("closed")

    async with rig.agent(tools=[Source()]) as agent, trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(agent.run, "Go")
    assert (happened, len(rig.model.requests)) == (["connected", "closed"], 3)
