"""Instructions that are a function of the deps."""

import asyncio

import pytest
import trio

import harness
from harness import aio
from harness.testing import ScriptedModel, call
from tests.session.rig import Rig, work


async def test_only_a_changed_result_is_logged_as_a_new_setup(rig, autojump_clock):
    agent = rig.agent(instructions=lambda name: f"Serve {name}.")
    for name in ("Ada", "Ada", "Bo"):
        await agent.run("Hello.", session="s", deps=name)
    assert [each.instructions.split()[-1] for each in rig.model.requests] == ["Ada.", "Ada.", "Bo."]
    assert len(await rig.records("setup")) == 2


async def test_a_subagent_under_a_host_gets_the_same_deps(rig, autojump_clock):
    async def instructions(name):
        await trio.sleep(1)
        return f"Help {name}."

    model = ScriptedModel(["Found."])
    child = harness.Agent(model, instructions=instructions, store=rig.store).as_tool("ask", "Asks.")
    agent = rig.agent(call("ask", task="Look."), tools=[child])
    async with harness.Host(rig.store, lambda _: agent, deps_for=str.upper) as host:
        await host.send("s", "Go.")
        await host.wait("s")
    assert model.requests[0].instructions == "Help S."


async def test_a_stop_does_not_call_the_function(rig, autojump_clock):
    seen = []
    agent = rig.agent(work(1, tool="risky"), instructions=lambda deps: seen.append(deps) or "Ask first.")
    await agent.run("Go.", session="s", deps="first")
    async with harness.Host(rig.store, lambda _: agent) as host:
        await host.stop("s")
        assert (await host.wait("s")).status == "stopped"
    assert seen == ["first"]


@pytest.mark.parametrize(
    ("function", "error"), [(lambda deps: deps["name"], KeyError), (lambda deps: None, harness.ConfigError)]
)
async def test_a_function_that_fails_reaches_the_caller_and_nothing_is_logged(
    rig, function, error, autojump_clock
):
    with pytest.raises(error):
        await rig.agent(instructions=function).run("Go.", deps={})
    assert not await rig.store.sessions()


def test_under_asyncio_it_runs_on_the_callers_loop():
    async def instructions(loop):
        await asyncio.sleep(0)
        return f"Same loop: {asyncio.get_running_loop() is loop}"

    async def main():
        await aio.run(rig.agent(instructions=instructions), "Go.", deps=asyncio.get_running_loop())

    rig = Rig()
    asyncio.run(main())
    assert rig.model.requests[0].instructions.endswith("Same loop: True")
