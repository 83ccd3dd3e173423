"""Compaction against a server that keeps to its window."""

import pytest
import trio

from harness import ModelError
from harness.protocols import Reply, Text
from harness.testing import call
from harness.testing.server import HttpError, Slow, thinking
from tests.llm.sessions import extends, serving

OVERFLOW = ("context window", "too long", "context length")


def bulk(tokens):
    return call("work", say="word", times=tokens)


def with_summaries(steps, summary):
    steps = iter(steps)
    return lambda request: summary(request) if request.purpose == "summary" else next(steps)


async def test_the_summary_request_is_read_from_the_cache(wire, clock):
    script = [*([thinking(f"Step {n}"), bulk(700)] for n in range(16)), "Done"]
    async with serving(wire, script, window=8000) as rig:
        result = await rig.run(context_window=8000)
    sent = list(rig.server.requests)
    summaries = [n for n, each in enumerate(sent) if each.request.purpose == "summary"]
    assert (result.text, result.usage) == ("Done", rig.server.usage)
    assert len(summaries) == len(await rig.records("compaction")) >= 2
    for n in summaries:
        assert extends(sent[n], sent[n - 1])
        assert sent[n].usage.cached == sent[n - 1].usage.prompt
        assert "A scripted summary." in sent[n + 1].request.items[0].text


async def test_a_batch_of_results_that_would_pass_the_window_is_made_room_for(wire, clock):
    script = [*[bulk(1100)] * 5, [bulk(1000)] * 4, "Done"]
    async with serving(wire, script, window=8000) as rig:
        assert (await rig.run(context_window=8000, compact_at=8000)).text == "Done"
    assert max(each.usage.prompt for each in rig.received()[:-1]) + 4000 > 8000
    assert all(item.text.startswith("word") for item in rig.last[-4:])


async def test_a_window_that_is_smaller_than_believed_compacts_on_overflow(wire, clock):
    async with serving(wire, [*[bulk(900)] * 14, "Done"], window=8000, refused=OVERFLOW) as rig:
        assert (await rig.run()).text == "Done"
    # After the first, the limit is known.
    assert (len(rig.server.refusals), len(rig.ran)) == (1, 14)
    sent = list(rig.server.requests)
    answered, _, summary = next(sent[n - 1 : n + 2] for n, each in enumerate(sent) if each.refusal)
    assert summary.usage.cached == answered.usage.prompt
    assert not any(each.items_unread for each in await rig.records("compaction"))


async def test_a_result_that_looks_small_is_clipped_until_it_fits_and_the_task_stays(wire, clock):
    task = "Count the words. " * 20
    async with serving(wire, [bulk(900), "Done"], window=800, refused=OVERFLOW) as rig:
        assert (await rig.run(task)).text == "Done"
    assert any(task in item.text for item in rig.last)
    assert 100 < rig.last[-1].text.count("word") < 900


async def test_a_short_task_that_overflows_is_left_whole_and_its_size_is_named(wire, clock):
    task = "word" * 900
    async with serving(wire, ["Done"], window=800, refused=OVERFLOW) as rig:
        with pytest.raises(ModelError, match=r"conversation \(about 9\d\d\) together overflow"):
            await rig.run(task)
        rig.server.window = 8000
        await rig.run(None)
    assert rig.last[0].text == task


@pytest.mark.parametrize(("window", "loses"), [(30_000, False), (4000, True)])
async def test_a_summary_request_that_overflows_shrinks(wire, window, loses, clock):
    async with serving(wire, [*[bulk(3100)] * 10, "Done", "Yes"], refused=OVERFLOW) as rig:
        await rig.run()
        rig.server.window = window
        assert (await rig.run("More?")).text == "Yes"
    (compaction,) = await rig.records("compaction")
    assert bool(compaction.items_unread) == ("are lost" in rig.last[0].text) == loses
    assert await rig.records("repair") == []


async def test_an_output_limit_that_fills_the_window_is_named_and_costs_no_history(wire, clock):
    crowded = HttpError(400, "This model's maximum context length is 32768 tokens. You requested 35000.")
    async with serving(wire, [bulk(3000), crowded, "Done"]) as rig:
        with pytest.raises(ModelError, match=r"32,000 tokens .* 32,768: set a lower max_output_tokens"):
            await rig.run(max_output_tokens=32_000)
        await rig.run(None, max_output_tokens=4000)
    assert rig.last[-1].text == "word" * 3000


async def test_calls_end_and_messages_are_accepted_while_the_summary_is_written(wire, clock):
    steps = [[call("work", say="LATE", seconds=20), bulk(2000)], bulk(2500), "Done"]
    async with (
        serving(wire, with_summaries(steps, lambda _: Slow("In short", 60))) as rig,
        rig.agent(context_window=9000, grace=1).open("s") as session,
    ):
        await session.send("Go")
        await trio.sleep(10)
        await session.send("Meanwhile")
        await trio.sleep(20)
        assert (len(rig.received("summary")), await rig.records("compaction")) == (1, [])
        assert (session.snapshot.running, trio.current_time()) == ((), 30)
    assert "In short" in rig.last[0].text
    assert rig.last[-2].text == "Meanwhile"
    assert "LATE" in rig.last[-1].text


@pytest.mark.parametrize(
    "summary",
    ["", Reply((Text("I cannot"),), "refusal"), ["One more look.", call("work", say="no")], HttpError(400)],
    ids=["empty", "refusal", "call", "error"],
)
async def test_a_useless_summary_replaces_nothing_and_is_not_asked_for_in_a_loop(wire, summary, clock):
    script = with_summaries([bulk(2000), bulk(2000), *[bulk(1)] * 4, "Done"], lambda _: summary)
    async with serving(wire, script, window=8000) as rig:
        assert (await rig.run("The task", context_window=8000)).text == "Done"
    assert (len(rig.received("summary")), await rig.records("compaction")) == (1, [])
    assert rig.last[0].text == "The task"
    assert "no" not in rig.ran


@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_running_call_is_carried_through_two_compactions_and_reports_once(wire, cancelled, clock):
    def script(request):
        if request.purpose == "summary":
            return "In short"
        if len(request.items) == 1:
            return [thinking("Hm"), call("work", say="LATE", seconds=100)]
        return [thinking("Hm"), "word " * 300]

    async with serving(wire, script) as rig, rig.agent().open("s") as session:
        for text in "Go", "One", "Two", None, "Three", "Four", None, "Five":
            await (session.send(text) if text else session.compact())
            await trio.sleep(1)
        assert "Call c1 has yet to report" in rig.last[0].text
        if cancelled:
            await session.cancel("c1")
        await session.wait()
    assert len(await rig.records("compaction")) == 2
    reports = [item.text for item in rig.last if '<tool_output call="c1"' in item.text]
    assert len(reports) == 1
    assert ('status="canceled"' if cancelled else "LATE") in reports[0]
    assert rig.ran == ["LATE"]


@pytest.mark.parametrize(
    ("settings", "starts_at", "keeps"),
    [
        ({"context_window": 200_000, "evict_early": False, "keep_tokens": 20_000}, 100_000, 20_000),
        ({"context_window": 60_000, "evict_early": False}, 30_000, 10_000),
        ({"compact_at": 45_000, "keep_tokens": 7000}, 45_000, 7000),
    ],
)
async def test_when_compaction_starts_and_how_much_it_keeps(settings, starts_at, keeps, clock):
    turn = 3000
    async with serving("responses", [*[bulk(turn)] * (starts_at // turn + 1), "Done"]) as rig:
        await rig.run(**settings)
    (summary,), (compaction,) = rig.received("summary"), await rig.records("compaction")
    # The newest result counts too, by a cautious estimate. It has not been read yet, so it is kept besides.
    assert starts_at - 1.25 * turn < summary.usage.prompt < starts_at
    assert keeps - turn < summary.usage.prompt - compaction.tokens_left_out < keeps
