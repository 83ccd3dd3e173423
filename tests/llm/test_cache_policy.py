"""What a session writes to the cache and for how long, as the strict server bills it."""

import pytest
import trio

import harness
from harness.llm.rates import deadlines
from harness.llm.wire import Target
from harness.testing import call
from harness.testing.server import HttpError, Slow, thinking
from tests.llm.kit import LONG, client
from tests.llm.sessions import serving

CACHING = pytest.mark.parametrize("wire", ["messages", "responses"])
HUGE = LONG * 5


def lifetimes(rig):
    return [each.request.cache_ttl for each in rig.received()]


async def test_an_unattended_run_never_buys_an_hour(clock):
    async with serving(
        "messages", [*(call("work", say=str(n), seconds=900) for n in range(3)), "Done"]
    ) as rig:
        await rig.run(HUGE, heartbeat=0, keep_warm=False)
    assert lifetimes(rig) == ["5m"] * 4


@pytest.mark.parametrize(("pause", "later"), [(100, "5m"), (900, "1h"), (5000, "5m")])
async def test_an_hour_is_bought_only_for_pauses_that_it_outlasts(pause, later, clock):
    async with serving("messages", ["Ok"] * 4) as rig:
        for prompt in (HUGE, "Two", "Three", "Four"):
            await rig.run(prompt)
            await trio.sleep(pause)
    assert lifetimes(rig) == ["5m", later, later, later]
    assert (rig.received()[-1].usage.cached > 0) == (pause < 3600)
    assert await rig.records("cache_miss") == []


@CACHING
async def test_caching_can_be_turned_off(wire, clock):
    async with serving(wire, [call("work", say="a", seconds=3000), "Done"]) as rig:
        result = await rig.run(HUGE, instructions=LONG, heartbeat=0, cache_ttl="off")
    assert (result.usage.cached, result.usage.cache_write, len(rig.server.requests)) == (0, 0, 2)


@CACHING
async def test_single_questions_share_the_instructions_and_write_nothing_else(wire, clock):
    async with serving(wire, ["One", "Two"]) as rig:
        agent = harness.Agent(client(rig.server, wire), instructions=LONG, store=rig.store)
        first, second = [(await agent.run(f"{name} {HUGE}")).usage for name in ("Ann", "Bob")]
    assert first.cache_write == second.cached == pytest.approx(len(LONG) / 4, abs=20)
    assert second.cache_write == 0


@pytest.mark.parametrize(("wire", "refreshes"), [("messages", 8), ("responses", 1)])
async def test_an_abandoned_session_wastes_a_third_of_a_miss_at_most(wire, refreshes, clock):
    async with serving(wire, ["Ok"]) as rig, rig.agent().open("s") as session:
        await session.send(HUGE)
        await trio.sleep(10**6)
    assert len(rig.received("refresh")) == refreshes


@CACHING
async def test_a_change_of_effort_keeps_the_cache(wire, clock):
    async with (
        serving(wire, [[thinking("Hm."), "Ok"]] * 4) as rig,
        rig.agent(effort="low").open("s") as session,
    ):
        for effort in ("low", "high", "high", "medium"):
            await session.configure(effort=effort)
            await session.send(LONG)
            await session.wait()
    asked = rig.received()
    assert [each.request.effort for each in asked] == ["low", "high", "high", "medium"]
    assert [each.usage.cached for each in asked[1:]] == [each.usage.prompt for each in asked[:-1]]
    assert not rig.server.refusals


async def test_an_effort_that_claude_would_not_take_from_a_message_goes_in_the_field(clock):
    script = ["Ok", call("work", say="a", seconds=10), "Ok", "Ok", "Ok"]
    async with serving("messages", script) as rig, rig.agent(effort="low").open("s") as session:
        for effort in ("low", "high", "none", "high"):
            await session.configure(effort=effort)
            await session.send(LONG)
            await trio.sleep(5)
            await session.configure(effort="max")  # On the second round, only a result follows.
            await session.wait()
    sent = [(each.body.get("output_config"), each.body["messages"][-1]["role"]) for each in rig.received()]
    low, most, high = ({"effort": effort} for effort in ("low", "max", "high"))
    assert sent == [(low, "user"), (low, "system"), (most, "user"), (None, "user"), (high, "user")]


async def test_a_host_that_refuses_an_effort_in_a_message_gets_it_in_the_field(clock):
    script = ["Ok", HttpError(400, "messages.3.output_config: Extra inputs are not permitted"), "Ok"]
    async with serving("messages", script) as rig, rig.agent(effort="low").open("s") as session:
        for effort in ("low", "high"):
            await session.configure(effort=effort)
            await session.send(LONG)
            await session.wait()
    last = rig.received()[-1].body
    assert (last["output_config"], len(last["messages"])) == ({"effort": "high"}, 3)


async def test_an_effort_stays_in_place_when_a_message_interrupts_its_request(clock):
    script = ["Ok", Slow("Lost", 60), "Ok"]
    async with serving("messages", script) as rig, rig.agent(effort="low").open("s") as session:
        for effort in ("low", "high", "high"):
            await session.configure(effort=effort)
            await session.send(LONG, interrupt=True)
            await trio.sleep(5)
    roles = [message["role"] for message in rig.received()[-1].body["messages"]]
    assert (roles, rig.server.refusals) == (["user", "assistant", "user", "system", "user"], [])


@CACHING
async def test_a_miss_is_reported_once_with_its_cost(wire, clock, caplog):
    script = [*(call("work", say=str(n)) for n in range(3)), "Done"]
    async with serving(wire, script, min_cached=10**6) as rig:
        await rig.run(HUGE)
    (miss,) = await rig.records("cache_miss")
    assert miss.tokens == rig.received()[0].usage.prompt
    assert miss.dollars == pytest.approx(miss.tokens * (2 - 0.1) / 1e6)
    assert caplog.text.count("the prompt cache missed") == 1


async def test_refreshes_that_miss_stop_for_the_whole_session(clock):
    script = [*(call("work", say=str(n), seconds=500) for n in range(3)), "Done"]
    async with serving("messages", script, min_cached=10**6) as rig:
        await rig.run(HUGE, heartbeat=0)
    assert len(rig.received("refresh")) == 1
    assert [miss.refreshed for miss in await rig.records("cache_miss")] == [True]


async def test_flex_halves_the_listed_prices():
    async with serving("responses", ["Ok"] * 2) as rig:
        models = [
            client(rig.server, "responses", prices=None, body=body) for body in ({}, {"service_tier": "flex"})
        ]
        standard, flex = [await harness.Agent(model, store=rig.store).run("Hi") for model in models]
    assert flex.cost == pytest.approx(standard.cost / 2)
    assert flex.cost > 0


@pytest.mark.parametrize(("settings", "silence"), [({}, 1200), ({"silence_timeout": 30}, 30)])
def test_flex_waits_longer_unless_the_user_has_chosen(settings, silence):
    flex = Target("openai", "gpt-6.2-sol", None, {"service_tier": "flex"})
    assert deadlines(flex, harness.Settings(**settings)).silence_timeout == silence


async def test_the_price_step_comes_from_the_price_list():
    rates = (await harness.model("openai/gpt-6.3-astra", api_key="k").describe(harness.Settings())).rates
    assert (rates.step, rates.lifetime) == (pytest.approx(272_000, abs=1), 1800)
