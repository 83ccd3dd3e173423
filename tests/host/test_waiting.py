"""Calls that wait for the outside world or for a time."""

from datetime import UTC, datetime, timedelta

import pytest
import trio
from attrs import evolve

import harness
from harness import Agent, Host, InputError, MemoryStore, Sleep, ToolContext, Wait
from harness.records.codec import encode
from harness.testing import ScriptedModel, audit, call

DAY = 86_400
STORES = {}


async def order(context: ToolContext) -> Wait:
    return Wait("the supplier", timeout=3 * DAY)


async def nap(seconds: float) -> Sleep:
    return Sleep(seconds)


def agent_with(*replies, tools=(order, nap), **options):
    model = ScriptedModel([*replies, *["Answered."] * 3])
    agent = Agent(model, tools=tools, store=(store := MemoryStore()), **options)
    STORES[agent] = store
    return agent, model


def told(model):
    return "\n".join(item.text for item in model.requests[-1].items)


def host_of(agent, **options):
    return Host(STORES[agent], lambda _: agent, **options)


async def logged(agent):
    return [event.record async for event in harness.read_events(STORES[agent], "s")]


async def test_a_run_rests_as_waiting_and_says_for_what(autojump_clock):
    agent, model = agent_with(call("order"))
    result = await agent.run("Order.", session="s")
    (waiting,) = result.waiting
    assert (result.status, result.running, waiting.tool, waiting.what) == (
        "waiting",
        (),
        "order",
        "the supplier",
    )
    assert (await logged(agent))[-1] == harness.records.Closed("waiting", waiting.until)
    assert (await agent.run(session="s")).waiting == result.waiting
    assert len(model.requests) == 1


async def test_an_open_session_asks_nothing_for_days_and_then_tells_the_model_of_the_deadline(autojump_clock):
    agent, model = agent_with(call("order"), settings=harness.Settings(max_time=60))
    async with agent.open("s") as session:
        await session.send("Order.")
        key = (await session.wait()).waiting[0].key
        await trio.sleep(3 * DAY - 1)
        assert len(model.requests) == 1
        await trio.sleep(2)
        assert (await session.wait()).status == "done"
        with pytest.raises(InputError, match="has ended already"):
            await session.complete(key, "late")
    assert "No result came by the deadline" in told(model)


async def test_a_later_host_completes_a_call_once(autojump_clock):
    agent, model = agent_with(call("order"))
    key = (await agent.run("Order.", session="s")).waiting[0].key
    await trio.sleep(2 * DAY)
    async with host_of(agent) as host:
        assert await host.complete(key, {"shipped": True})
        assert (await host.wait("s")).status == "done"
        before = await logged(agent)
        assert not await host.complete(key, {"shipped": True})
        with pytest.raises(InputError, match="has ended already"):
            await host.complete(key, {"shipped": False})
        assert await logged(agent) == before
    assert told(model).replace(" ", "").count('{"shipped":true}') == 1
    assert (await audit(STORES[agent], "s")).breaches == ()


async def test_a_failure_reaches_the_model_as_one(autojump_clock):
    agent, model = agent_with(call("order"))
    key = (await agent.run("Order.", session="s")).waiting[0].key
    async with agent.open("s") as session:
        await session.complete(key, "out of stock", failed=True)
    assert (model.requests[-1].items[-1].text, model.requests[-1].items[-1].failed) == ("out of stock", True)


async def test_of_results_that_race_one_counts_and_the_others_are_refused(autojump_clock):
    agent, model = agent_with(call("order"))
    key, accepted = (await agent.run("Order.", session="s")).waiting[0].key, []

    async def complete(text):
        try:
            accepted.extend([text] * await session.complete(key, text))
        except InputError:
            assert accepted != [text]

    async with agent.open("s") as session, trio.open_nursery() as nursery:
        for text in ["one", "two", "three"] * 2:
            nursery.start_soon(complete, text)
    assert accepted == [model.requests[-1].items[-1].text]


@pytest.mark.parametrize("raises", [False, True])
async def test_a_result_that_overtakes_its_tool_is_the_result(raises, autojump_clock):
    async def eager(context: ToolContext) -> Wait:
        assert await host.complete(context.key, "already shipped")
        if raises:
            raise harness.ToolError("the supplier hung up")
        return Wait("the supplier", DAY)

    agent, model = agent_with(call("eager"), tools=[eager])
    async with host_of(agent) as host:
        await host.send("s", "Order.")
        assert (await host.wait("s")).status == "done"
    assert model.requests[-1].items[-1].text == "already shipped"


async def test_a_result_is_refused_after_the_deadline_even_if_nobody_has_noticed_it(autojump_clock):
    agent, model = agent_with(call("order"))
    key = (await agent.run("Order.", session="s")).waiting[0].key
    await trio.sleep(4 * DAY)
    async with host_of(agent, resume=False) as host:
        with pytest.raises(InputError):
            await host.complete(key, "late")
        await host.wait("s")
    assert "No result came by the deadline" in told(model)


async def test_a_result_is_masked_and_passes_the_hook_before_it_is_logged(autojump_clock):
    def after_call(info, output, deps):
        return output.text.replace("4111", "card")

    secret = "sk-0123456789abcdefghij"
    agent, model = agent_with(call("order"), after_call=after_call, env={"SHOP_API_KEY": secret})
    async with host_of(agent) as host:
        await host.send("s", "Order.")
        await host.complete((await host.wait("s")).waiting[0].key, f"paid by 4111 x with {secret}")
        await host.wait("s")
    log = str([encode(record) for record in await logged(agent)])
    assert "paid by card x" in told(model)
    assert secret not in log and "4111 x" not in log


async def test_other_calls_run_on_and_a_message_arrives(autojump_clock):
    async def count() -> int:
        await trio.sleep(30)
        return 42

    settings = harness.Settings(max_operations=1)
    agent, model = agent_with([call("order"), call("count")], tools=[order, count], settings=settings)
    assert (await agent.run("Order.", session="s")).status == "waiting"
    assert "42" in told(model)
    result = await agent.run("Any news?", session="s")
    assert (result.status, result.text) == ("waiting", "Answered.")
    assert "Any news?" in told(model)


async def test_a_message_shows_the_model_what_its_call_waits_for(autojump_clock):
    agent, model = agent_with(call("order"))
    await agent.run("Order.", session="s")
    await agent.run("Any news?", session="s")
    assert "Call c1 is waiting for the supplier, until 20" in told(model)


@pytest.mark.parametrize("how", ["stop", "cancel"])
async def test_a_stop_or_a_cancel_ends_the_wait(how, autojump_clock):
    agent, model = agent_with(call("order"))
    key = (await agent.run("Order.", session="s")).waiting[0].key
    async with host_of(agent) as host:
        await (host.stop("s", "not needed") if how == "stop" else host.cancel("s", "c1", "not needed"))
        with pytest.raises(InputError):
            await host.complete(key, "shipped")
        await host.send("s", "And now?")
        assert (await host.wait("s")).waiting == ()
    assert "Canceled: not needed" in told(model)


@pytest.mark.parametrize("host_is_late", [False, True])
async def test_a_host_wakes_a_sleeper_unasked(host_is_late, autojump_clock):
    agent, model = agent_with(call("nap", seconds=100))
    await agent.run("Nap.", session="s")
    await trio.sleep(DAY * host_is_late)
    async with host_of(agent):
        await trio.sleep(1 if host_is_late else 99)
        assert len(model.requests) == 1 + host_is_late
        await trio.sleep(7)
    assert "The sleep is over" in told(model)


async def test_a_sleeper_is_woken_in_a_store_that_does_not_list_deadlines(autojump_clock):
    class Plain(MemoryStore):
        async def sessions(self):
            return [evolve(info, wake_at=None) for info in await super().sessions()]

    agent, model = agent_with(call("nap", seconds=100))
    async with Host(Plain(), lambda _: agent) as host:
        await host.send("s", "Nap.")
        await trio.sleep(99)
        assert len(model.requests) == 1
        await trio.sleep(7)
    assert "The sleep is over" in told(model)


async def test_short_sleeps_in_a_row_are_not_taken_for_failures(autojump_clock):
    agent, model = agent_with(*[call("nap", seconds=1 + n / 100) for n in range(12)])
    async with host_of(agent) as host:
        await host.send("s", "Nap.")
        await trio.sleep(12 * 5 + 3)
    assert len(model.requests) == 13


async def test_a_deadline_is_kept_while_another_call_needs_approval(autojump_clock):
    pay = harness.tool(lambda: "paid", name="pay", needs_approval=True)
    agent, model = agent_with([call("nap", seconds=50), call("pay")], tools=[nap, pay])
    result = await agent.run("Go.", session="s")
    assert (result.status, len(result.waiting)) == ("needs_approval", 1)
    async with host_of(agent):
        await trio.sleep(60)
    assert "The sleep is over" in told(model)


async def test_a_sleep_until_a_time_that_has_passed_ends_at_once(autojump_clock):
    async def alarm() -> Sleep:
        return Sleep(until=datetime.now(UTC) - timedelta(days=1))

    agent, model = agent_with(call("alarm"), tools=[alarm])
    assert (await agent.run("Go.")).status == "done"
    assert "The sleep is over" in told(model)


async def test_a_subagent_is_told_that_it_cannot_wait(autojump_clock):
    child, model = agent_with(call("order"))
    agent, _ = agent_with(call("buyer", task="Order."), tools=[child.as_tool("buyer", "Buys.")])
    assert (await agent.run("Go.")).status == "done"
    assert "which a subagent cannot do" in told(model)


async def test_a_fork_leaves_the_wait_with_its_original(autojump_clock):
    agent, _ = agent_with(call("order"))
    key = (await agent.run("Order.", session="s")).waiting[0].key
    await harness.fork(STORES[agent], "s", session="copy")
    async with agent.open("copy") as session:
        with pytest.raises(InputError):
            await session.complete(key, "shipped")
        assert (await session.wait()).waiting == ()


@pytest.mark.parametrize(
    ("key", "result", "error"),
    [
        ("c1", "", "not a call's key"),
        (None, "", "not a call's key"),
        ("../s/n/c1", "", "not a call's key"),
        ("s/wrong/c1", "", "no call of this session"),
        ("s/n/c1", object(), "neither text nor JSON"),
        ("s/n/c1", "x" * 1_000_001, "the limit is"),
    ],
    ids=range(6),
)
async def test_a_bad_completion_is_refused_and_the_call_still_waits(key, result, error, autojump_clock):
    agent, _ = agent_with(call("order"))
    before = await agent.run("Order.", session="s")
    async with host_of(agent) as host:
        with pytest.raises(InputError, match=error):
            await host.complete(key, result)
        assert (await host.wait("s")).waiting == before.waiting


@pytest.mark.parametrize(
    "make",
    [
        lambda: Wait("", 1),
        lambda: Wait("it", float("inf")),
        lambda: Wait("it", -1),
        Sleep,
        lambda: Sleep(float("nan")),
        lambda: Sleep(until=datetime(2030, 1, 1)),
    ],
)
def test_a_wait_without_a_clear_end_is_refused(make):
    with pytest.raises(harness.ConfigError):
        make()


async def test_every_store_lists_a_sleeper_for_its_host_once_it_is_due(any_store):
    agent, model = agent_with(call("nap", seconds=0.5))
    async with Host(any_store, lambda _: agent, resume=False) as host:
        await host.send("s", "Nap.")
        await host.wait("s")
    await trio.sleep(0.5)
    async with Host(any_store, lambda _: agent) as host:
        async for event in host.events("s"):
            if event.record == harness.records.Closed("done"):
                break
    assert "The sleep is over" in told(model)
