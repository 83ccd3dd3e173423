"""Keeping the cache warm, and budgets."""

import json

import pytest

import harness
from harness.testing import call
from harness.testing.server import Raw
from tests.llm.kit import LONG, client
from tests.llm.sessions import serving


def waiting(seconds):
    return [call("work", say="a", seconds=seconds), "Done"]


@pytest.mark.parametrize(("wire", "seconds"), [("messages", 700), ("responses", 3590)])
@pytest.mark.parametrize("keep_warm", [True, False])
async def test_a_long_wait_ends_in_a_hit_only_if_the_cache_is_kept_warm(wire, seconds, keep_warm, clock):
    async with serving(wire, waiting(seconds)) as rig:
        result = await rig.run(LONG, heartbeat=0, cache_ttl="5m", keep_warm=keep_warm)
    first, last = rig.received()
    assert last.usage.cached == first.usage.prompt * keep_warm
    assert len(rig.received("refresh")) == len(await rig.records("spend")) == 2 * keep_warm
    assert (result.turns, result.usage) == (2, rig.server.usage)


async def test_refreshes_stop_once_they_have_cost_as_much_as_a_miss(clock):
    prices = harness.Prices(input=1, output=1, cached=0.25, cache_write=1.25)
    async with serving("messages", waiting(3000)) as rig:
        await rig.run(LONG, model=client(rig.server, "messages", prices=prices), heartbeat=0, cache_ttl="5m")
    assert [round(each.at) for each in rig.received("refresh")] == [270, 540, 810, 1080]


async def test_a_refresh_that_finds_nothing_cached_is_the_last(clock):
    async with serving("messages", waiting(3000), min_cached=10**6) as rig:
        result = await rig.run(LONG, heartbeat=0, cache_ttl="5m")
    assert len(rig.received("refresh")) == 1
    assert (result.text, result.usage) == ("Done", rig.server.usage)


@pytest.mark.parametrize(
    ("wire", "prompt"), [("chat", LONG), ("messages", "Short")], ids=["no offer", "short"]
)
async def test_nothing_is_refreshed_where_it_would_not_help(wire, prompt, clock):
    async with serving(wire, waiting(700)) as rig:
        await rig.run(prompt, heartbeat=0, cache_ttl="5m")
    assert len(rig.server.requests) == 2


@pytest.mark.parametrize("budget", [{"max_turns": 2}, {"max_cost": 0.006}, {"max_time": 15}], ids=str)
async def test_a_budget_stops_a_session_resumably(wire, budget, clock):
    usage = harness.Usage(input=1500, output=100)
    working = harness.protocols.Reply((call("work", say="a", seconds=10),), usage=usage)
    async with serving(wire, [working, working, "Done"]) as rig:
        stopped = await rig.run(**budget)
        assert (stopped.status, stopped.turns, stopped.cost) == ("limit_reached", 2, pytest.approx(0.008))
        finished = await rig.run(None)
    assert (finished.status, finished.text, finished.turns) == ("done", "Done", 3)


async def test_an_unknown_model_has_no_cost_so_a_cost_budget_is_refused(wire):
    async with serving(wire, ["Done"]) as rig:
        provider = client(rig.server, wire).name.partition("/")[0]
        unknown = harness.model(f"{provider}/unheard-of", base_url=rig.server.url)
        with pytest.raises(harness.ConfigError, match=r"prices of .*unheard-of are unknown"):
            await rig.run(model=unknown, max_cost=1)
        result = await rig.run(model=unknown)
    assert (result.text, result.cost, result.usage) == ("Done", None, rig.server.usage)


async def test_a_fork_reads_its_parents_cache(wire):
    async with serving(wire, ["One", "Two"]) as rig:
        await rig.run(LONG)
        await rig.agent().run("More", session=await harness.fork(rig.store, "s", turn=1))
    parent, child = rig.received()
    assert child.usage.cached == parent.usage.prompt


async def test_a_cost_budget_stops_a_session_whose_provider_reports_no_usage():
    made = {"index": 0, "id": "a", "function": {"name": "work", "arguments": '{"say": "a"}'}}
    chunk = json.dumps({"choices": [{"delta": {"tool_calls": [made]}, "finish_reason": "tool_calls"}]})
    async with serving("chat", lambda _: Raw(f"data: {chunk}\n\ndata: [DONE]\n\n".encode())) as rig:
        model = harness.model("chat/x", base_url=rig.server.url, prices=harness.Prices(input=1, output=1))
        result = await rig.run(model=model, max_cost=1, max_turns=20)
    assert (result.status, result.turns) == ("limit_reached", 3)
    assert "reports no usage" in result.reason
