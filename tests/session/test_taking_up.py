"""Work that a cancellation or an outage interrupted is taken up again."""

import asyncio

import pytest
import trio

import harness
from harness.testing import ScriptedModel, audit, call
from tests.session.test_outages import Command, down, slow, told


@pytest.fixture
def store(monkeypatch):
    async def at_once(function, *arguments):  # The mock clock would jump while a sweep's thread ran.
        return function(*arguments)

    monkeypatch.setattr("harness.operations.directories.with_descriptors", at_once)
    return harness.MemoryStore()


def relay(first):
    """A model that makes its calls, and then repeats the last thing that it is told."""
    return ScriptedModel(lambda request: request.items[-1].text if len(request.items) > 1 else first)


def nested(depth, store, tools, first):
    agent = harness.Agent(model := relay(first), tools=tools, store=store)
    for _ in range(depth):
        agent = harness.Agent(relay(call("sub", task="t")), tools=[agent.as_tool("sub", "")], store=store)
    return agent, model


async def closings(store):
    for info in await store.sessions():
        assert not (await audit(store, info.id)).breaches
    return {info.closed for info in await store.sessions()}


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("input_id", [None, "i"])
async def test_a_run_that_is_cancelled_and_repeated_finishes_its_repeatable_call(
    autojump_clock, store, depth, input_id
):
    agent, model = nested(depth, store, [harness.tool(slow, idempotent=True)], call("slow", seconds=60))
    for _ in range(2):
        with trio.move_on_after(10):
            await agent.run("Go.", session="s", input_id=input_id)
        assert await closings(store) == {"stopped"}
    result = await agent.run("Go.", session="s", input_id=input_id)
    assert "slept 60" in told(model) and "slept 60" in result.text and not result.cut
    assert await closings(store) == {"done"}


async def test_a_cancelled_run_ends_the_commands_of_its_subagents(autojump_clock, store):
    agent, _ = nested(2, store, [command := Command()], call("command", seconds=60))
    with trio.move_on_after(10):
        await agent.run("Go.", session="s")
    assert (command.killed, trio.current_time()) == (["c1"], 10)


async def test_another_message_drops_a_subagent_that_was_kept(autojump_clock, store):
    agent, model = nested(1, store, [harness.tool(slow, idempotent=True)], call("slow", seconds=60))
    with trio.move_on_after(10):
        await agent.run("Go.", session="s")
    await agent.run("Never mind.", session="s")
    assert len(model.requests) == 1 and trio.current_time() < 20
    assert await closings(store) == {"done", "stopped"}


async def test_a_parked_session_asks_again_while_a_function_keeps_it_open(autojump_clock, store):
    model = down(1, 400, [call("slow", seconds=3000)])
    async with harness.Agent(model, tools=[slow], store=store).open("s") as session:
        await session.send("Go.")
        await trio.sleep(5)
        await session.send("How is it going?")
        await trio.sleep(600)
        assert session.snapshot.text == "Done."
    assert await closings(store) == {"done"}


@pytest.mark.parametrize("error", [SystemExit(1), asyncio.CancelledError()])
async def test_a_model_that_exits_costs_no_function_and_is_not_asked_in_a_loop(autojump_clock, store, error):
    def script(request):
        if len(request.items) > 1:
            raise error
        return [call("slow", seconds=100), call("slow", seconds=0)]

    agent = harness.Agent(model := ScriptedModel(script), tools=[slow])
    async with harness.Host(store, lambda id: agent) as host:
        await host.send("s", "Go.")
        await trio.sleep(3600)
    texts = [event.text async for event in harness.read_events(store, "s")]
    assert len(model.requests) == 2 and "slept 100" in texts


@pytest.mark.parametrize("depth", [0, 1])
async def test_a_stop_that_cannot_be_delivered_is_finished_by_the_next_host(autojump_clock, store, depth):
    agent, _ = nested(depth, store, [command := Command(back=500)], call("command", seconds=10**5))
    async with agent.open("s") as session:
        await session.send("Go.")
        await trio.sleep(5)
        assert (await session.stop()).status == "detached"
    async with harness.Host(store, lambda id: agent):
        await trio.sleep(1000)
    assert (command.killed, await closings(store)) == (["c1"], {"stopped"})


async def test_a_cancel_that_cannot_be_delivered_parks_the_session_until_it_can(autojump_clock, store):
    agent, model = nested(0, store, [command := Command(back=500)], call("command", seconds=10**5))
    with pytest.raises(harness.ServiceUnavailable):
        async with agent.open("s") as session:
            await session.send("Go.")
            await trio.sleep(5)
            await session.cancel("c1", "enough")
    await trio.sleep(500)
    result = await agent.run(session="s")
    assert (command.killed, result.unknown) == (["c1"], ()) and "Canceled: enough" in told(model)
