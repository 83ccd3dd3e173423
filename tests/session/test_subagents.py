import pytest
import trio

import harness
from harness.protocols import AssistantItem, Failure, Reply, Text
from harness.testing import ScriptedModel, call
from tests.session.rig import Rig, work

ASK = call("helper", task="Look into it.")


def helper(child, *script, **options):
    return [child.agent(*script, **options).as_tool("helper", "Helps.")]


async def child_of(rig):
    (name,) = (info.id for info in await rig.store.sessions() if info.id != "s")
    return name


async def test_it_has_its_own_session_and_counts_in_its_parents_usage(rig, autojump_clock):
    child = Rig()
    answer = Reply((Text("Found it."),), usage=harness.Usage(input=100_000))
    result = await rig.agent(ASK, tools=helper(child, work(30), answer)).run("Go", session="s")
    assert (child.seen(0), rig.seen()[-1]) == (["Look into it."], "Found it.")
    assert 100_000 < result.usage.input < 102_000
    assert await rig.breaches() == await rig.breaches(await child_of(rig)) == []


async def test_it_is_reattached_after_a_crash_and_its_spend_is_counted_once(rig, autojump_clock):
    first = Reply((work(1),), usage=harness.Usage(input=50_000))
    async with rig.agent(ASK, tools=helper(Rig(), first, work(30, tool="safe"))).open("s") as session:
        await session.send("Go")
        await trio.sleep(10)
        after = await rig.crash()
        await session.stop()

    child = Rig()
    result = await after.agent(tools=helper(child, "Found it.")).run(session="s")
    assert (child.started, after.seen()[-1]) == (["after 30"], "Found it.")
    assert child.seen() == ["Look into it.", "after 1", "after 30"]
    assert 50_000 < result.usage.input < 53_000


async def test_it_is_cancelled_with_its_parent(rig, autojump_clock):
    child = Rig()
    with trio.move_on_after(10):
        await rig.agent(ASK, tools=helper(child, work(30))).run("Go", session="s")
    assert (child.started, child.finished) == (["after 30"], [])
    assert [info.closed for info in await rig.store.sessions()] == ["stopped", "stopped"]


async def test_it_is_detached_with_its_parent(rig, autojump_clock):
    child = Rig()
    agent = rig.agent(ASK, tools=helper(child, work(20), "Found it."))
    async with agent.open("s") as session:
        await session.send("Go")
        await trio.sleep(5)
        await session.detach()
    await agent.run(session="s")
    assert (child.seen()[-1], rig.seen()[-1]) == ("after 20", "Found it.")


async def test_depth_is_limited(rig, autojump_clock):
    def delegate(request):
        asked = any(isinstance(item, AssistantItem) for item in request.items)
        return request.items[-1].text if asked else ASK

    agent = harness.Agent(ScriptedModel(["The bottom."]))
    for _ in range(3):
        tools, settings = [agent.as_tool("helper", "Helps.")], harness.Settings(max_depth=2)
        agent = harness.Agent(ScriptedModel(delegate), tools=tools, store=rig.store, settings=settings)
    assert "subagents may nest only 2 deep" in (await agent.run("Go")).text
    assert len(await rig.store.sessions()) == 3


async def test_its_spending_ends_at_its_parents_budget(rig, autojump_clock):
    class Priced(ScriptedModel):
        async def describe(self, settings):
            return harness.protocols.ModelInfo(priced=True)

    def costing(step):
        return Reply((step,), usage=harness.Usage(input=10), cost=1)

    tools = [harness.tool(trio.sleep, name="nap", description="Sleep.")]
    child = Priced(lambda request: costing(call("nap", seconds=1)))
    parent = harness.Agent(
        Priced([costing(ASK)]),
        tools=[harness.Agent(child, tools=tools).as_tool("helper", "Helps.")],
        store=rig.store,
        settings=harness.Settings(max_cost=4),
    )
    result = await parent.run("Go")
    assert (result.status, result.cost, len(child.requests)) == ("limit_reached", 4, 3)


async def test_its_failure_is_a_failed_result(rig, autojump_clock):
    result = await rig.agent(ASK, tools=helper(Rig(), Failure("final", "no credit"))).run("Go")
    assert result.status == "done"
    assert "The subagent's model failed: no credit" in rig.seen()[-1]


def test_its_description_must_be_text(rig):
    with pytest.raises(harness.ConfigError, match="description"):
        rig.agent().as_tool("helper", None)
