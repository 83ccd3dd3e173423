"""The server that every subject calls. It parses no request, so that it outpaces the fastest subject."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from itertools import count
from typing import Any, TypeAlias

import trio
from attrs import define, evolve, field

from benchmarks.overhead.programs.common import MODEL
from harness.records.content import Text, ToolCall
from harness.records.usage import Usage
from harness.testing.server import chat, responses
from harness.testing.server.http import HttpExchange, serve_connection
from harness.testing.server.replies import PreparedReply, to_json, to_sse

Said: TypeAlias = tuple[Text | ToolCall, ...]
Script: TypeAlias = Callable[[bytes], tuple[int, Said]]
"""From a request's body to the reply's number in its session, and the reply."""

SCRIPT_TOOL = "exec"
"""Codex's tool for scripts, which takes plain text and has an item of its own."""


@define
class Line:
    """One process's requests. Times are those of `time.perf_counter`."""

    url: str
    script: Script
    pace: float
    """Seconds between events. With 0, a whole reply is one write."""
    asked: list[float] = field(factory=list)
    answered: list[float] = field(factory=list)
    last_body: bytes = b""


class Server:
    def __init__(self) -> None:
        self.port = 0
        self._lines: dict[str, Line] = {}
        self._numbers = count(1)

    def line(self, script: Script, pace: float = 0) -> Line:
        name = str(next(self._numbers))
        self._lines[name] = Line(f"http://127.0.0.1:{self.port}/{name}/v1", script, pace)
        return self._lines[name]

    async def answer(self, peer: HttpExchange) -> None:
        name, _, path = peer.path[1:].partition("/v1/")
        if not (line := self._lines.get(name)) or path not in ("responses", "chat/completions"):
            peer.start(404, {})
            return await peer.send(end=True)
        line.asked.append(time.perf_counter())
        line.last_body = body = peer.body
        stream = b'"stream":true' in body or b'"stream": true' in body
        *early, last = _written(*line.script(body), len(body) // 4, path, stream, bool(line.pace))
        peer.start(200, {"content-type": "text/event-stream" if stream else "application/json"})
        for chunk in early:
            await peer.send(chunk)
            await trio.sleep(line.pace)
        line.answered.append(time.perf_counter())
        return await peer.send(last, end=True)


@asynccontextmanager
async def serving() -> AsyncIterator[Server]:
    server = Server()
    async with trio.open_nursery() as nursery:
        serve = partial(trio.serve_tcp, partial(serve_connection, server.answer), 0, host="127.0.0.1")
        listeners: Any = await nursery.start(serve)
        server.port = listeners[0].socket.getsockname()[1]
        yield server
        nursery.cancel_scope.cancel()


@lru_cache(maxsize=4096)
def _written(number: int, said: Said, tokens: int, path: str, stream: bool, paced: bool) -> list[bytes]:
    parts = tuple(
        evolve(part, wire_id=f"call_{number}_{n}") if isinstance(part, ToolCall) else part
        for n, part in enumerate(said)
    )
    writer = responses if path == "responses" else chat
    usage = Usage(tokens, output=20)
    reply = writer.render(PreparedReply(number, MODEL, (), parts, "end", usage, 0, hides_thinking=False))
    if isinstance(parts[0], ToolCall) and parts[0].name == SCRIPT_TOOL:
        item = {"type": "custom_tool_call", "call_id": parts[0].wire_id, "name": SCRIPT_TOOL}
        done = {"type": "response.output_item.done", "item": item | {"input": parts[0].arguments}}
        reply = evolve(reply, events=[reply.events[0], done])
    if not stream:
        return [to_json(reply.whole)]
    if not paced:
        return [b"".join(map(to_sse, [*reply.events, *reply.ending]))]
    return [
        *map(to_sse, (each for event in reply.events for each in _by_token(event))),
        *map(to_sse, reply.ending),
    ]


def _by_token(event: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Split a text delta into deltas of four characters each."""
    match event:
        case {"type": "response.output_text.delta", "delta": str(text)}:
            yield from ({**event, "delta": text[at : at + 4]} for at in range(0, len(text), 4))
        case {"choices": [{"delta": {"content": str(text)}} as choice]}:
            for at in range(0, len(text), 4):
                yield {**event, "choices": [{**choice, "delta": {"content": text[at : at + 4]}}]}
        case _:
            yield event
