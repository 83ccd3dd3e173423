"""Event streams, the three protocols' decoders, providers' errors, and what a model writes."""

import json
import math
import re
from contextlib import suppress

import httpx
import trio

from harness.core.arguments import parse_arguments
from harness.core.items import replayable
from harness.errors import ToolError
from harness.llm import failures
from harness.llm.chat import ChatDecoder
from harness.llm.inline_reasoning import ReasoningFilter, split_reasoning
from harness.llm.messages import MessagesDecoder
from harness.llm.responses import ResponsesDecoder
from harness.llm.sse import EventReader
from harness.llm.transport import _Attempt
from harness.records.content import Text
from harness.records.log import Commit, ModelResponse
from harness.records.requests import Failure, Request, UserItem
from harness.records.settings import Settings
from harness.records.text import dumps
from harness.stores import decode_commit, encode_commit
from harness.testing.checkers.requests import MODELS, offline
from properties.fuzz.draw import Draw
from properties.fuzz.replies import BODIES, ERROR, STREAMS

ASKED = Request("", "", (), (UserItem((Text("Hi"),)),), "key")
DECODERS = {"responses": ResponsesDecoder, "messages": MessagesDecoder, "chat": ChatDecoder}


def event_stream(draw: Draw) -> None:
    """However a stream is cut, its events are those of the HTML standard, but for white space."""
    stream = draw.bytes([b"data:", b"data: ", b"\n", b"\n", b"\r", b"\r\n", b":", b"event: x", b"1", b"\x85"])
    expected, data = [], []
    for line in re.split(rb"\r\n|\r|\n", stream)[:-1]:
        name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        if name == b"data":
            data += value.split()
        elif not line and data:
            expected, data = [*expected, data], []
    whole, reader = (
        EventReader().feed(b"\xef\xbb\xbf" * draw.below(2) * stream.startswith(b"d") + stream),
        EventReader(),
    )
    assert [event.split() for event in whole] == expected
    assert [event for piece in draw.pieces(stream) for event in reader.feed(piece)] == whole


async def _decode(wire, media_type, pieces):
    async def body():
        for piece in pieces:
            yield piece

    class Client:
        async def send(self, request):
            return httpx.Response(200, headers={"content-type": media_type}, content=body())

    shown = []
    decoder = DECODERS[wire](offline(MODELS[wire]).encoder().target, ASKED, shown.append)
    return await _Attempt("here", decoder, Settings()).run(Client(), None, lambda: None), shown, decoder.cost


def _check_reply(wire: str, draw: Draw) -> None:
    """However it is cut, a reply has one outcome, which can be shown, logged and sent back."""
    if draw.below(5) == 4:
        media_type, data = "application/json", json.dumps(draw.damaged(BODIES[wire])).encode()
    else:
        events = draw.damaged([*STREAMS[wire][: draw.below(40) or None], ERROR])
        lines = (
            (each if each == "[DONE]" else json.dumps(each) for each in events)
            if isinstance(events, list)
            else ()
        )
        media_type, data = "text/event-stream", "".join(f"data: {line}\n\n" for line in lines).encode()
    outcome, shown, cost = whole = trio.run(_decode, wire, media_type, [data])
    assert trio.run(_decode, wire, media_type, draw.pieces(data)) == whole
    "".join(shown).encode()
    assert cost is None or 0 <= cost < math.inf
    if isinstance(outcome, Failure):
        _check_failure(outcome)
        return
    logged = Commit(1, 0.5, (ModelResponse(1, outcome.content),))
    assert encode_commit(decode_commit(encode_commit(logged), "")) == encode_commit(logged)
    if item := replayable(outcome.content):
        again = Request("", "", (), (*ASKED.items, item, *ASKED.items), "key")
        json.loads(offline(MODELS[wire]).encoder().encode(again, {}).decode())


def _check_failure(failure: Failure) -> None:
    failure = failures.sanitize(failures.diagnose_output_limit(failure, 4000), "model", ())
    assert failure.message.isprintable()
    assert failure.retry_after is None or 0 <= failure.retry_after < math.inf


def responses_reply(draw: Draw) -> None:
    _check_reply("responses", draw)


def messages_reply(draw: Draw) -> None:
    _check_reply("messages", draw)


def chat_reply(draw: Draw) -> None:
    _check_reply("chat", draw)


def provider_error(draw: Draw) -> None:
    """Any error becomes a failure that can be logged and printed."""
    words = [
        "try again in ",
        "maximum context length is ",
        "9" * 2200,
        "1",
        ".",
        "s",
        "ms",
        "m",
        "²",
        "٣",
        "\N{LATIN SMALL LETTER LONG S}",
    ]
    error = draw.damaged({"error": ERROR["error"] | {"message": draw.text(words, 8)}})
    dates = ["Thu, 31 Dec ", "2026", "9" * 30, " 04:00:00", " GMT", "+", "-", "1", "nan", ":", ","]
    headers = {draw.one(["retry-after", "retry-after-ms"]): draw.text(dates, 6)}
    _check_failure(failures.from_status(draw.one([400, 429, 500]), headers, json.dumps(error).encode()))


def inline_reasoning(draw: Draw) -> None:
    """What streams is what the whole reply turns out to say."""
    text = draw.text(["<think>", "</think>", "[THINK]", "[/THINK]", "<th", "ink>", " " * 60, "a"], 12)
    thought, answer = split_reasoning(text, opened=False)
    assert thought + answer == text
    hiding = ReasoningFilter()
    assert ("".join(map(hiding.feed, draw.pieces(text))) + hiding.flush()).lstrip() == answer.lstrip()


def call_arguments(draw: Draw) -> None:
    """Arguments are refused with `ToolError`, or can be logged and read back."""
    words = [
        '{"a":',
        "}",
        "[",
        "]",
        ",",
        '"',
        "\\ud800",
        "\\u0000",
        "1e999",
        "NaN",
        "9" * 3000,
        "[" * 40,
        "1",
    ]
    with suppress(ToolError):
        parsed = parse_arguments(draw.text(words) if draw.below(2) else json.dumps(draw.damaged(ERROR)))
        assert parse_arguments(dumps(parsed).decode()) == parsed
        json.dumps(parsed, ensure_ascii=False, allow_nan=False).encode()


TARGETS = (
    *(event_stream, responses_reply, messages_reply, chat_reply),
    *(provider_error, inline_reasoning, call_arguments),
)
