import pytest
import trio

import harness
from harness.testing import ScriptedModel, call
from tests.session.rig import work


async def crash_at(seconds, rig, agent):
    async with agent.open("s") as session:
        await session.send("Go")
        await trio.sleep(seconds)
        after = await rig.crash()
        await session.stop()
    return after


async def test_a_logged_result_wins_and_a_running_function_is_reported_unknown(rig, autojump_clock):
    after = await crash_at(5, rig, rig.agent([work(1), work(100)], settings={"grace": 60}))
    await after.agent().run("Well?", session="s")
    assert after.seen()[1] == "after 1"
    assert after.seen()[2].startswith("Outcome unknown")
    assert (after.started, len(after.model.requests)) == ([], 1)
    assert [record.kind for record in await after.records("input")] == ["external", "crash", "external"]
    assert await after.breaches() == []


async def test_an_idempotent_function_runs_again_with_the_same_key(rig, autojump_clock):
    keys = []

    @harness.tool(idempotent=True)
    async def charge(context: harness.ToolContext) -> str:
        keys.append(context.key)
        await trio.sleep(10)
        return "charged"

    after = await crash_at(5, rig, rig.agent(call("charge"), tools=[charge]))
    await after.agent(tools=[charge]).run(session="s")
    assert after.seen()[-1] == "charged"
    assert keys == [keys[0]] * 2
    assert keys[0].startswith("s/")


async def test_results_that_ended_out_of_order_rebuild_the_live_request(rig, autojump_clock):
    agent = rig.agent([work(0.2, "A"), work(0.3, "B"), work(0.1, "C")], delay=10)
    after = await crash_at(15, rig, agent)
    result = await after.agent().run(session="s")
    assert after.model.requests == rig.model.requests[1:]
    assert after.seen() == ["Go", "A", "B", "C"]
    assert result.unreported == 1


@pytest.mark.parametrize(("prompt", "status", "requests"), [(None, "stopped", 0), ("Go on", "done", 1)])
async def test_a_resume_finishes_a_hard_stop(rig, autojump_clock, prompt, status, requests):
    async def linger() -> str:
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(1)

    async with (
        rig.agent(call("linger"), tools=[linger]).open("s") as session,
        trio.open_nursery() as nursery,
    ):
        await session.send("Go")
        await trio.sleep(1)
        nursery.start_soon(session.stop)
        await trio.sleep(0.5)
        after = await rig.crash()
    assert await after.records("closed") == []
    result = await after.agent(tools=[linger]).run(prompt, session="s")
    assert (result.status, len(after.model.requests)) == (status, requests)


async def test_a_crash_alone_wakes_nobody(rig, autojump_clock):
    after = await crash_at(5, rig, rig.agent("Hello."))
    assert (await after.agent().run(session="s")).text == "Hello."
    assert after.model.requests == []


async def test_todays_agent_wins_over_the_logged_setup(rig, autojump_clock):
    await rig.agent(instructions="Old.").run("One", session="s")
    await rig.agent(instructions="Old.").run("Two", session="s")
    await rig.agent(instructions="New.").run("Three", session="s")
    assert [setup.instructions[-4:] for setup in await rig.records("setup")] == ["Old.", "New."]
    assert rig.model.requests[0].instructions.endswith("New.")


async def test_a_call_whose_tool_is_gone_fails_alone(rig, autojump_clock):
    after = await crash_at(5, rig, rig.agent(work(10, tool="safe")))
    model = ScriptedModel(["I see."])
    assert (await harness.Agent(model, store=after.store).run(session="s")).status == "done"
    assert "function:safe" in model.requests[0].items[-1].text


@pytest.mark.parametrize("turn", [1, 2, 3, 4])
async def test_a_fork_at_any_turn_is_valid_and_leaves_its_parent_alone(rig, autojump_clock, turn):
    agent = rig.agent([work(1), work(50)], work(5, tool="risky"), "Waiting.", "Finished.")
    async with agent.open("s") as session:
        await session.send("Go", input_id="m1")
        await trio.sleep(10)
        await session.approve("c3")
    parent = [event async for event in harness.read_events(rig.store, "s")]
    before, started = rig.model.requests, list(rig.started)

    assert await harness.fork(rig.store, "s", turn=turn, session="copy") == "copy"
    async with rig.agent().open("copy") as session:
        assert (session.snapshot.usage.total, session.snapshot.approvals) == (0, ())
        assert not await session.send("Go", input_id="m1")
        await session.send("Another way?")

    request = rig.model.requests[-1]
    assert request.items[: len(before[turn - 1].items)] == before[turn - 1].items
    assert request.cache_key == before[0].cache_key
    assert ("stayed there" in "".join(rig.seen())) == (turn < 3)
    assert rig.started == started
    assert [event async for event in harness.read_events(rig.store, "s")] == parent
    assert await rig.breaches("copy") == []


async def test_a_fork_that_cannot_be_made_leaves_nothing(rig, autojump_clock):
    await rig.agent().run("Go", session="s")
    with pytest.raises(harness.ConfigError, match="has 1 turns, not 2"):
        await harness.fork(rig.store, "s", turn=2)
    with pytest.raises(harness.SessionExists):
        await harness.fork(rig.store, "s", turn=1, session="s")
    assert [info.id for info in await rig.store.sessions()] == ["s"]


async def test_a_slow_price_list_costs_a_resume_no_request(rig, autojump_clock):
    class Slow(ScriptedModel):
        async def describe(self, settings):
            await trio.sleep(1)
            return harness.protocols.ModelInfo()

    after, model = await crash_at(5, rig, rig.agent(delay=10)), Slow(["Both."])
    async with harness.Agent(model, store=after.store).open("s") as session:
        await trio.sleep(0.02)
        await session.send("And this.")
    assert [[item.text for item in request.items] for request in model.requests] == [["Go", "And this."]]
