"""Another model takes over from one that is down or refuses."""

import logging
import sys

import pytest
import trio

import harness
from harness.protocols import Failure, ModelInfo, Reply, Text
from harness.records.log import Compaction, Fallback
from harness.records.text import count_tokens
from harness.testing import ProviderServer, ScriptedModel, audit, call
from harness.testing.server import HttpError, thinking

DOWN = Failure("retryable", "HTTP 529")
REFUSAL = Reply((Text("I will not."),), "refusal")


class Model(ScriptedModel):
    """Answers with its name, or with `fault` while that is set."""

    def __init__(self, name, fault=None, *, window=128_000, price=None, delay=0):
        usage = harness.Usage(10, output=1)
        super().__init__(
            lambda request: self.fault or Reply((Text(name),), "end", usage, price), name=name, delay=delay
        )
        self.fault, self.info = fault, ModelInfo(window, priced=price is not None)

    async def describe(self, settings):
        return self.info


@pytest.fixture
def store():
    return harness.MemoryStore()


async def records(store, kind, session="s"):
    assert (await audit(store, session)).breaches == ()
    return [e.record async for e in harness.read_events(store, session) if isinstance(e.record, kind)]


async def moves(store, session="s"):
    return [(each.model, each.cause) for each in await records(store, Fallback, session)]


async def test_the_next_model_answers_after_three_quick_attempts_at_its_own_price(
    store, autojump_clock, caplog
):
    first, second = Model("a", DOWN, price=1), Model("b", price=0.25)
    result = await harness.Agent(first, fallbacks=[second], store=store).run("Hi", session="s")
    assert (result.text, result.cost, len(first.requests)) == ("b", 0.25, 3)
    assert trio.current_time() < 2
    assert second.requests[0].items == first.requests[0].items
    assert await moves(store) == [("b", "outage")]
    assert {(each.levelno, each.session_id) for each in caplog.records} == {(logging.WARNING, "s")}
    assert caplog.messages[0].startswith("session s: HTTP 529; trying again")
    assert caplog.messages[-1] == "session s: HTTP 529; falling back to b"


@pytest.mark.parametrize(
    "first", [lambda: Model("a", DOWN, delay=60), lambda: Model("a", Failure("retryable", "429", 60))]
)
async def test_a_slow_failure_or_a_long_retry_after_is_not_retried(store, autojump_clock, first):
    agent = harness.Agent(first := first(), fallbacks=[Model("b")], store=store)
    assert ((await agent.run("Hi")).text, len(first.requests)) == ("b", 1)


async def test_a_refusal_is_paid_for_and_hidden_from_the_next_model(store, autojump_clock, caplog):
    second = Model("b")
    agent = harness.Agent(Model("a", REFUSAL), fallbacks=[second], store=store)
    async with agent.open("s") as session:
        events = session.events()
        await session.send("Hi")
        shown = ""
        async for event in events:
            shown = {"text_delta": shown + event.text, "text_reset": ""}.get(event.type, shown)
            if event.type == "model_response" and event.record.answered:
                break
    assert (shown, [item.text for item in second.requests[0].items]) == ("b", ["Hi"])
    assert session.snapshot.usage.total > 11
    assert await moves(store) == [("b", "refusal")]
    assert "I will not" not in caplog.text


@pytest.mark.parametrize(
    ("first", "second", "transient", "asked"),
    [
        (Failure("final", "wrong key"), None, False, False),
        (REFUSAL, REFUSAL, False, True),
        (REFUSAL, DOWN, True, True),
        (DOWN, REFUSAL, True, True),
        (DOWN, Failure("final", "wrong key"), True, True),
        (DOWN, DOWN, True, True),
    ],
)
async def test_a_session_parks_if_any_model_may_come_back(
    store, autojump_clock, first, second, transient, asked
):
    first, second = Model("a", first), Model("b", second)
    agent = harness.Agent(first, fallbacks=[second], store=store)
    with pytest.raises(harness.ModelError) as caught:
        await agent.run("Hi", session="s")
    assert (caught.value.transient, bool(second.requests)) == (transient, asked)
    first.fault = None
    await trio.sleep(31)
    assert (await agent.run("Again", session="s")).text == "a"
    assert await moves(store) == ([] if not asked else [(await moves(store))[0], ("a", "return")])


async def test_a_host_resumes_a_parked_session_from_the_first_model(store, autojump_clock):
    first = Model("a", DOWN)
    agent = harness.Agent(first, fallbacks=[Model("b", DOWN)])
    async with harness.Host(store, lambda _: agent) as host:
        await host.send("s", "Hi")
        with pytest.raises(harness.ModelError):
            await host.wait("s")
        first.fault = None
        await trio.sleep(600)
        assert (await host.wait("s")).text == "a"
    assert await moves(store) == [("b", "outage"), ("a", "return")]


async def test_it_goes_back_at_a_message_after_five_minutes_and_waits_longer_each_time(store, autojump_clock):
    first = Model("a", DOWN)
    agent = harness.Agent(first, fallbacks=[Model("b")], store=store)
    asked = []
    for wait in (0, 290, 20, 590, 20, 1210, 1):
        await trio.sleep(wait)
        first.fault, first.requests = first.fault if wait != 1210 else None, []
        result = await agent.run("Hi", session="s")
        asked.append((bool(first.requests), result.text))
    assert asked == [(True, "b"), (False, "b")] * 2 + [(True, "b"), (True, "a"), (True, "a")]


async def test_it_does_not_go_back_in_the_middle_of_a_task(store, autojump_clock):
    async def work() -> str:
        await trio.sleep(400)
        return "worked"

    first, second = ScriptedModel([DOWN] * 3, name="a"), ScriptedModel([call("work"), "Done."], name="b")
    await harness.Agent(first, fallbacks=[second], tools=[work], store=store).run("Hi", session="s")
    assert second.requests[-1].items[-1].text == "worked"
    assert await moves(store) == [("b", "outage")]


async def test_the_first_model_takes_over_from_a_fallback_that_fails(store, autojump_clock):
    first, second = Model("a", REFUSAL), Model("b")
    agent = harness.Agent(first, fallbacks=[second], store=store)
    await agent.run("Hi", session="s")
    first.fault, second.fault = None, DOWN
    assert (await agent.run("More", session="s")).text == "a"
    assert await moves(store) == [("b", "refusal"), ("a", "outage")]


async def test_a_smaller_fallback_compacts_first(store, autojump_clock, caplog):
    caplog.set_level(logging.INFO, "harness")
    first, second = Model("a"), Model("b", window=8000)
    agent = harness.Agent(first, fallbacks=[second], store=store)
    for _ in range(5):
        await agent.run("word " * 900, session="s")
    first.fault = DOWN
    await agent.run("And now?", session="s")
    assert [each.purpose for each in second.requests] == ["summary", "regular"]
    assert second.requests[-1].items[-1].text == "And now?"
    assert len(await records(store, Compaction)) == 1
    assert "session s: compacted about" in caplog.text


async def test_a_fallback_too_small_for_the_message_is_passed_over(store, autojump_clock):
    small, large = Model("b", window=2000), Model("c")
    await harness.Agent(Model("a", DOWN), fallbacks=[small, large], store=store).run(text := "word " * 9000)
    assert (small.requests, large.requests[0].items[0].text) == ([], text)


async def test_a_far_smaller_fallback_reads_the_whole_history_in_pieces(store, autojump_clock):
    first, small = Model("a"), Model("b", window=4000)
    agent = harness.Agent(first, fallbacks=[small], store=store)
    for number in range(12):
        await agent.run(f"note {number}: " + "word " * 700, session="s")
    first.fault = DOWN
    await agent.run("And now?", session="s")
    sent = ["".join(item.text for item in each.items) for each in small.requests]
    assert all(f"note {number}:" in "".join(sent) for number in range(12))
    assert max(map(count_tokens, sent)) < 4000
    assert {each.items_unread for each in await records(store, Compaction)} == {0}


@pytest.mark.parametrize("compacts", [False, True])
async def test_so_does_a_far_smaller_model_that_is_chosen(store, compacts, autojump_clock):
    small = Model("b", window=4000)
    async with harness.Agent(Model("a"), store=store).open("s") as session:
        for number in range(12):
            await session.send(f"note {number}: " + "word " * 700)
            await session.wait()
        await session.configure(model=small)
        if compacts:
            await session.compact()
            await session.wait()
        await session.send("And now?")
    sent = "".join(item.text for each in small.requests for item in each.items)
    assert all(f"note {number}:" in sent for number in range(12))
    assert {each.items_unread for each in await records(store, Compaction)} == {0}


async def test_real_protocols_hand_over_without_each_others_reasoning(tmp_path):
    def weather() -> str:
        return "Rain"

    busy = HttpError(429, headers={"retry-after": "60"})
    async with (
        ProviderServer([[thinking("Ponder."), call("weather")], busy]) as one,
        ProviderServer(["It rains."]) as two,
    ):
        given = {"api_key": "k", "prices": harness.Prices(input=1, output=1), "window": 100_000}
        first = harness.model("anthropic/x", base_url=one.url, **given)
        second = harness.model("openai/y", base_url=two.url, **given)
        agent = harness.Agent(first, fallbacks=[second], tools=[weather], store=tmp_path)
        await agent.run("Rain?", session="s")
    assert (two.requests[0].request.items[-1].text, list(two.refusals)) == ("Rain", [])
    assert "Ponder." in str(one.requests[-1].body)
    assert "Ponder." not in str(two.requests[0].body)
    command = [sys.executable, "-m", "harness", "show", "s", "--store", str(tmp_path)]
    assert b"openai/y takes over (outage)" in (await trio.run_process(command, capture_stdout=True)).stdout


async def test_a_requested_summary_passes_to_the_fallback(store, autojump_clock):
    first, second = Model("a"), Model("b")
    agent = harness.Agent(first, fallbacks=[second], store=store, settings=harness.Settings(keep_tokens=0))
    await agent.run("word " * 900, session="s")
    first.fault = DOWN
    async with agent.open("s") as session:
        await session.compact()
    assert [each.purpose for each in second.requests] == ["summary"]


async def test_a_cost_budget_refuses_an_unpriced_fallback_before_anything_is_sent(store, autojump_clock):
    first, settings = Model("a", price=1), harness.Settings(max_cost=5)
    with pytest.raises(harness.ConfigError, match="prices of b"):
        await harness.Agent(first, fallbacks=[Model("b")], store=store, settings=settings).run("Hi")
    assert (first.requests, list(await store.sessions())) == ([], [])


async def test_a_fork_and_an_agent_without_the_fallback_start_from_the_first_model(store, autojump_clock):
    first = Model("a", REFUSAL)
    agent = harness.Agent(first, fallbacks=[Model("openai/private")], store=store)
    await agent.run("Hi", session="s")
    first.fault = None
    await harness.fork(store, "s", turn=1, session="f")
    assert (await agent.run("More", session="f")).text == "a"
    assert (await agent.run("More", session="s")).text == "openai/private"
    assert (await harness.Agent(first, store=store).run("More", session="s")).text == "a"


async def test_a_configured_model_falls_back_and_an_object_is_forgotten_on_closing(store, autojump_clock):
    agent = harness.Agent(Model("a"), fallbacks=[Model("b")], store=store)
    async with agent.open("s") as session:
        await session.configure(model=Model("x", DOWN))
        await session.send("Hi")
    assert session.snapshot.text == "b"
    assert (await agent.run("More", session="s")).text == "a"


async def test_sessions_share_an_outage_and_one_probes_for_its_end(store, autojump_clock):
    first, second = Model("a", DOWN, delay=1), Model("b")

    async def batch():
        first.requests, second.requests = [], []
        async with trio.open_nursery() as nursery:
            for _ in range(10):
                nursery.start_soon(harness.Agent(first, fallbacks=[second], store=store).run, "Hi")
        return len(first.requests), len(second.requests)

    await batch()
    assert await batch() == (0, 10)
    await trio.sleep(31)
    assert await batch() == (1, 10)
    first.fault = None
    await trio.sleep(31)
    assert await batch() == (1, 9)
    assert await batch() == (10, 0)


async def test_a_session_without_a_fallback_asks_despite_a_known_outage(store, autojump_clock):
    first = Model("a", DOWN)
    await harness.Agent(first, fallbacks=[Model("b")], store=store).run("Hi")
    first.fault = None
    assert (await harness.Agent(first, store=store).run("Hi")).text == "a"


@pytest.mark.parametrize(
    ("fallbacks", "problem"),
    [
        ("openai/x", "a list"),
        ([5], "a model is"),
        (["nowhere"], "provider/name"),
        ([Model("a")], "two models"),
    ],
)
async def test_bad_fallbacks_are_refused(fallbacks, problem):
    with pytest.raises(harness.ConfigError, match=problem):
        harness.Agent(Model("a"), fallbacks=fallbacks)


async def test_a_fallback_by_name_goes_to_the_server_of_its_sibling():
    own = harness.model("openai/x", api_key="k", base_url="http://127.0.0.1:1/v1")
    agent = harness.Agent(harness.LimitedModel(own, 2), fallbacks=["openai/y"])
    assert agent.config.resolve_model("openai/y") == own.sibling("openai/y")
