"""Replies are decoded and replayed correctly on every protocol."""

import json

import httpx
import pytest

from harness.llm.sse import MAX_EVENT_BYTES, EventReader, TooLarge
from harness.records.content import Image, Opaque, Text, ToolCall, text_of
from harness.records.requests import AssistantItem, Reply, ResultItem
from harness.records.usage import Usage
from harness.testing.server import ProviderServer, Raw, thinking
from tests.llm.kit import MODELS, Exchange, answered, ask, client, request, user, weather


def said(reply):
    return [part for part in reply.content if not isinstance(part, Opaque)]


async def test_text_is_streamed_and_calls_keep_their_order(wire):
    parts, exchange = [Text("Looking it up."), weather("Oslo", "a"), weather("Rome", "b")], Exchange()
    async with ProviderServer([parts]) as server:
        reply = await ask(server, wire, exchange=exchange)
    assert (said(reply), reply.stop) == (parts, "end")
    assert len(exchange.shown) > 1
    assert "".join(exchange.shown) == "Looking it up."


async def test_usage_is_five_counts_that_do_not_overlap(wire):
    usage = Usage(input=1000, cached=20_000, cache_write=400, output=50, reasoning=6)
    async with ProviderServer([Reply((Text("Hi"),), usage=usage)]) as server:
        reply = await ask(server, wire)
    assert reply.usage == usage
    assert reply.cost == pytest.approx((1000 * 2 + 20_000 * 0.1 + 400 * 2.5 + 56 * 10) / 1e6)


@pytest.mark.parametrize("stop", ["length", "refusal"])
async def test_a_cut_or_refused_reply_says_so(wire, stop):
    async with ProviderServer([Reply((Text("I"), weather()), stop)]) as server:
        reply = await ask(server, wire)
    assert (reply.stop, text_of(reply.content) + reply.refusal) == (stop, "I")


async def test_arguments_that_do_not_parse_come_as_they_are(wire):
    call = ToolCall("weather", '{"city": "Os', "a")
    async with ProviderServer([call]) as server:
        assert said(await ask(server, wire)) == [call]


async def test_a_reply_that_is_not_streamed_reads_the_same(wire):
    parts = [Text("Ok"), ToolCall("weather", '{"city": "Oslo"}', "a")]
    async with ProviderServer([[thinking("Hm"), *parts]]) as server:
        body = json.loads(client(server, wire).encoder().encode(request(), {}))
        body = {name: value for name, value in body.items() if not name.startswith("stream")}
        whole = await post(server, wire, body)
    async with ProviderServer([Raw(whole, headers={"content-type": "application/json"})]) as second:
        reply = await ask(second, wire)
    assert (said(reply), reply.usage) == (parts, server.usage)
    assert isinstance(reply.content[0], Opaque)


async def post(server, wire, body):
    path = "chat/completions" if wire == "chat" else wire
    async with httpx.AsyncClient(verify=False) as http:
        headers = {"anthropic-version": "1", "anthropic-beta": "thinking-display-updates-2026-08-18"}
        return (await http.post(f"{server.url}/{path}", json=body, headers=headers)).content


@pytest.mark.parametrize("wire", ["responses", "messages"])
async def test_reasoning_between_calls_is_replayed_in_place(wire):
    turn = [thinking("First"), weather("Oslo"), thinking(""), weather("Rome")]
    async with ProviderServer([turn, "Wet"]) as server:
        second = await ask(server, wire, answered(request(), await ask(server, wire)))
    assert said(second) == [Text("Wet")]
    replayed = [block for block in server.requests[1].blocks if block.role == "assistant"]
    assert [block.kind for block in replayed] == ["reasoning", "call", "reasoning", "call"]


async def test_responses_replays_the_phase_of_a_message():
    async with ProviderServer([["Looking", weather()], "Wet"]) as server:
        await ask(server, "responses", answered(request(), await ask(server, "responses")))
    assert server.requests[1].body["input"][2]["phase"] == "commentary"


@pytest.mark.parametrize("other", [*MODELS.values(), "openai/gpt-5.5", "anthropic/claude-opus-5-5"])
async def test_reasoning_goes_only_to_the_model_that_made_it(wire, other):
    async with ProviderServer([[thinking("Private"), "Ok", weather()], "Wet"]) as server:
        second = await ask(server, other, answered(request(), await ask(server, wire)))
    assert said(second) == [Text("Wet")]
    assert ("Private" in json.dumps(server.requests[1].body)) == (other == MODELS[wire])


async def test_no_blank_block_is_sent_back(wire):
    async with ProviderServer([["", weather(wire_id="a"), " \n", thinking("Last")], "Wet"]) as server:
        first = AssistantItem((await ask(server, wire)).content)
        asked = request(user("Hi"), first, ResultItem("a", (Text(""),), failed=True), instructions="")
        assert said(await ask(server, wire, asked)) == [Text("Wet")]


async def test_the_images_of_results_come_after_all_results(wire):
    image = Image("0" * 64, "image/png", 1, 1)
    calls = AssistantItem((weather(wire_id="a"), weather(wire_id="b")))
    asked = request(user("Hi"), calls, ResultItem("a", (image,)), ResultItem("b", (Text("Rain"), image)))
    async with ProviderServer(["Seen"]) as server:
        assert said(await ask(server, wire, asked, Exchange(blobs={image.sha256: b"png"}))) == [Text("Seen")]
    assert sum(block.images for block in server.requests[0].blocks) == 2


async def test_line_separators_and_half_a_surrogate_pair_do_no_harm(wire):
    """The server splits the text in three, which parts the whole pair."""
    text = "a\u2028\x85\ud83d\ude00c\u2029d\ud83de"
    odd, exchange = Text(""), Exchange()
    object.__setattr__(odd, "text", text)
    async with ProviderServer([odd, "Fine"]) as server:
        reply = await ask(server, wire, exchange=exchange)
        await ask(server, wire, answered(request(), reply))
    assert text_of(reply.content) == "".join(exchange.shown) == "a\u2028\x85😀c\u2029d\ufffde"
    assert server.requests[1].request.items[1].text == text_of(reply.content)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_events_are_framed_the_same_wherever_a_chunk_ends(newline):
    lines = ['\ufeffdata: {"a":', 'data:"é\u2028\x85"}', "", ": comment", "", "event: x", "data: 2", "", ""]
    stream = newline.join(line.encode() for line in lines)
    for size in range(1, len(stream)):
        reader = EventReader()
        events = [data for at in range(0, len(stream), size) for data in reader.feed(stream[at : at + size])]
        assert [json.loads(data) for data in events] == [{"a": "é\u2028\x85"}, 2]


def test_an_event_without_end_is_refused_at_the_limit():
    reader = EventReader()
    reader.feed(b"data: " + b"x" * (MAX_EVENT_BYTES - 6))
    with pytest.raises(TooLarge):
        reader.feed(b"x")
