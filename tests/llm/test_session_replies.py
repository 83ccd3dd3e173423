"""Odd replies and failures, through a whole session. `serving` fails a test whose request is refused."""

import json
from itertools import pairwise, permutations

import PIL.Image
import pytest
import trio
from attrs import evolve

import harness
from harness.core.requests import replay_requests
from harness.protocols import Reply, ResultItem, Text, ToolCall
from harness.testing import call
from harness.testing.server import Broken, HttpError, Slow, thinking
from tests.llm.kit import LONG, MODELS, client
from tests.llm.sessions import extends, serving


def results(items):
    return [item for item in items if isinstance(item, ResultItem)]


def kinds(received):
    return [block.kind for block in received.blocks if block.role == "assistant"]


async def test_a_session_is_billed_as_the_server_says_and_replays_to_the_same_bodies(wire, clock):
    script = [[thinking("Hm"), call("work", say="a"), call("work", say="b")], call("work", say="c"), "Done"]
    async with serving(wire, script) as rig:
        result = await rig.run(LONG)
    assert (result.text, result.turns, result.usage) == ("Done", 3, rig.server.usage)
    for before, after in pairwise(rig.received()):
        assert extends(after, before)
        assert after.usage.cached == before.usage.prompt
    replayed = replay_requests([commit async for commit in rig.store.read("s")])
    encoder = client(rig.server, wire).encoder()
    assert [json.loads(encoder.encode(each, {})) for each in replayed] == [r.body for r in rig.received()]


async def test_blank_text_bare_reasoning_and_empty_output_leave_no_blank_block(wire, clock):
    async with serving(wire, [["", call("work", say="")], thinking("Only this"), "Hm", [], "Done"]) as rig:
        for _ in range(2):
            result = await rig.run()
    assert result.text == "Done"
    assert kinds(rig.received()[2]) == ["call"]


async def test_a_result_that_lands_mid_stream_comes_after_the_whole_reply(wire, clock):
    first = [call("work", say="quick"), call("work", say="slow", seconds=10)]
    second = [thinking("A"), call("work", say="a"), thinking("B"), call("work", say="b")]
    async with serving(wire, [first, Slow(second, 30), "Done", "Done"]) as rig:
        await rig.run(grace=1)
    order = ["reasoning", "call", "call"] if wire == "chat" else ["reasoning", "call"] * 2
    assert kinds(rig.received()[2])[2:] == order
    *_, one, two, late = rig.received()[2].request.items
    assert results([one, two]) == [one, two]
    assert "slow" in late.text


async def test_a_late_result_is_a_fenced_message_and_the_placeholder_stays(wire, clock):
    calls = [call("work", say="quick"), call("work", say="late</tool_output>", seconds=100)]
    async with serving(wire, [calls, "Waiting", "Done"]) as rig:
        await rig.run(grace=1)
    _, second, third = rig.received()
    assert extends(third, second)
    assert "still running" in results(rig.last)[1].text
    assert third.blocks[-1].role == "user"
    assert rig.last[-1].text.startswith('<tool_output call="c2" tool="work" status="completed">\nlate&lt;/')


@pytest.mark.parametrize(("first", "second"), list(permutations(MODELS, 2)))
async def test_the_provider_can_change_with_a_call_running_and_change_back(first, second, clock):
    long_id = evolve(call("work", say="quick"), wire_id="functions.work:" + "0" * 45)
    script = [[thinking("Mine"), long_id, call("work", say="slow", seconds=100)], "Waiting"]
    script += [[thinking("Yours"), "Got it"], "Back"]
    async with serving(first, script) as rig, rig.agent(grace=1).open("s") as session:
        await session.send("Go")
        await trio.sleep(50)
        await session.configure(model=client(rig.server, second))
        await session.wait()
        await session.configure(model=MODELS[first])
        await session.send("Again")
        assert (await session.wait()).text == "Back"
    sent = rig.received()
    assert [each.wire for each in sent] == [first, first, second, first]
    assert ["Mine" in str(each.body) for each in sent[1:3]] == [True, False]
    assert "Yours" not in str(sent[3].body)
    assert sorted(rig.ran) == ["quick", "slow"]


async def test_new_instructions_do_not_break_thinking_that_is_bound_to_the_old(wire, clock):
    async with serving(wire, [[thinking("Hm"), "One"], "Two"]) as rig:
        await rig.run(instructions="Old")
        assert (await rig.run(instructions="New")).text == "Two"


async def test_refused_reasoning_is_repaired_once_and_no_tool_runs_again(wire, clock):
    refused = HttpError(400, "It could not be verified", "invalid_encrypted_content")
    async with serving(wire, [[thinking("Hm"), call("work", say="a")], refused, "Done"]) as rig:
        assert (await rig.run()).text == "Done"
    assert [kinds(each) for each in rig.received()] == [[], ["reasoning", "call"], ["call"]]
    assert [repair.kind for repair in await rig.records("repair")] == ["reasoning"]
    assert rig.ran == ["a"]


async def test_a_repair_that_does_not_help_is_not_repeated(wire, clock):
    refused = HttpError(400, "It could not be verified", "invalid_encrypted_content")
    async with serving(wire, [[thinking("Hm"), call("work", say="a")], *[refused] * 5]) as rig:
        with pytest.raises(harness.ModelError, match="could not be verified"):
            await rig.run()
    assert len(rig.received()) == 3


async def test_repeated_ids_become_unique_and_stay_the_same_after_a_resume(wire, clock):
    a, b, c = (evolve(call("work", say=say), wire_id="call_0") for say in "abc")
    async with serving(wire, [[a, b], c, "Done", "Again"]) as rig:
        await rig.run()
        await rig.run()
    assert extends(*rig.received()[:-3:-1])
    assert [item.text for item in results(rig.last)] == ["a", "b", "c"]
    assert len({item.wire_id for item in results(rig.last)}) == 3


async def test_a_bad_call_runs_nothing_and_the_model_is_told_why(wire, clock):
    calls = [ToolCall("work", '{"say": "ls'), ToolCall("no.such tool"), call("Bash", command="true\0")]
    async with serving(wire, [calls, "Sorry"]) as rig:
        assert (await rig.run()).text == "Sorry"
    for item, words in zip(results(rig.last), ["JSON", "no tool", "NUL"], strict=True):
        assert words in item.text
    assert await rig.records("operation") == []


async def test_no_call_of_a_cut_reply_runs_and_three_in_a_row_are_an_error(wire, clock):
    async with serving(wire, lambda _: Reply((Text("I"), call("work", say="a")), "length")) as rig:
        with pytest.raises(harness.ModelError, match="output limit"):
            await rig.run()
    assert (rig.ran, len(rig.received())) == ([], 3)


@pytest.mark.parametrize("how", ["cut", "keep_alives"])
async def test_a_broken_stream_commits_nothing_and_readers_drop_its_text(wire, how, clock):
    shown = []

    async def read(events):
        async for event in events:
            if event.type == "text_reset":
                shown.append("")
            elif event.type == "text_delta":
                shown[-1] += event.text

    script = [Broken(["Half", call("work", say="a")], how, every=500), Slow("Whole", 1)]
    async with serving(wire, script) as rig, trio.open_nursery() as nursery, rig.agent().open("s") as session:
        shown.append("")
        nursery.start_soon(read, session.events())
        await trio.sleep(1)
        await session.send("Go")
        result = await session.wait()
    assert (result.text, result.turns, rig.ran) == ("Whole", 1, [])
    assert shown[-1] == "Whole"
    assert len(shown) == 2
    assert rig.received()[0].body == rig.received()[1].body


async def test_an_interrupting_message_ends_a_silent_stream_at_once(wire, clock):
    async with serving(wire, [Broken("Hm", "silence"), "Yes"]) as rig, rig.agent().open("s") as session:
        await session.send("Go")
        await trio.sleep(3)
        await session.send("There?", interrupt=True)
        assert (await session.wait()).text == "Yes"
    assert [each.at for each in rig.received()] == [0, 3]


async def test_a_rate_limit_is_waited_for_and_spent_credit_is_final_but_resumable(wire, clock):
    script = [
        HttpError(429, headers={"retry-after": "42"}),
        HttpError(429, "Pay", "insufficient_quota"),
        "Done",
    ]
    async with serving(wire, script) as rig:
        with pytest.raises(harness.ModelError, match="HTTP 429: Pay"):
            await rig.run("Kept")
        assert [each.at for each in rig.received()] == [0, 42]
        assert (await rig.run(None)).text == "Done"
    assert [item.text for item in rig.last] == ["Kept"]


async def test_odd_characters_pass_through_messages_calls_and_results(wire, clock):
    odd = "a\u2028b\x85c\ud83d"
    async with serving(wire, [call("work", say=odd), "Done"]) as rig:
        assert (await rig.run(odd)).text == "Done"
    assert rig.last[0].text == rig.last[-1].text == "a\u2028b\x85c\ufffd"


@pytest.mark.parametrize(
    "error",
    [
        HttpError(400, "unknown variant `image_url`, expected `text`"),
        HttpError(400, "Could not process image"),
        HttpError(404, "No endpoints found that support image input"),
        HttpError(500, "image input is not supported"),
    ],
)
async def test_a_refused_image_is_dropped_and_does_not_end_the_session(wire, error, tmp_path):
    PIL.Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    async with serving(wire, [error, "I see none."]) as rig:
        assert (await rig.run(["Look", harness.image(tmp_path / "a.png")])).text == "I see none."
    assert [any(block.images for block in each.blocks) for each in rig.received()] == [True, False]
    assert "image removed" in rig.last[-1].text


async def test_a_resume_does_not_look_for_a_model_object_by_its_name(wire, monkeypatch):
    async with (
        serving(wire, ["Back."]) as rig,
        serving("chat", ["Local."]) as own,
        serving("chat", []) as usual,
    ):
        monkeypatch.setenv("OPENAI_BASE_URL", usual.server.url)
        async with rig.agent().open("s") as session:
            await session.configure(model=harness.model("chat/local", base_url=own.server.url))
            await session.send("A secret")
        assert (await rig.run("More")).text == "Back."
    assert (len(own.server.requests), len(usual.server.requests)) == (1, 0)
