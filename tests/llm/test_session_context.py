"""Compaction against a server that keeps to its window."""

import pytest
import trio

from harness.protocols import Reply, Text
from harness.testing import call
from harness.testing.server import HttpError, thinking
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
    # One for the turn, one for the summary of all of it, which then shrinks. After that the limit is known.
    assert len(rig.server.refusals) == 2
    assert len(rig.ran) == 14


@pytest.mark.parametrize(
    "summary",
    ["", Reply((Text("I cannot"),), "refusal"), call("work", say="no"), HttpError(400)],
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
