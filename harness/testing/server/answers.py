"""A reply that is ready to be written in any protocol, and what the three writers share."""

import json
from collections.abc import Iterator, Sequence

from attrs import evolve, frozen

from harness.records.content import Opaque, ReplyPart, Text, ToolCall
from harness.records.requests import Reply, StopReason
from harness.records.usage import Usage
from harness.testing.server.blocks import TOKENS_PER_BLOCK, Block, Json, count_tokens
from harness.testing.server.cache import Prompt

DELTAS_PER_TEXT = 3


def thinking(text: str) -> Opaque:
    """Reasoning, as a part of a scripted reply."""
    return Opaque("script", {"text": text})


def words_of(part: ReplyPart) -> str:
    match part:
        case Text():
            return part.text
        case ToolCall():
            return part.arguments
        case Opaque():
            return str(part.data.get("text", ""))


@frozen
class Answer:
    number: int
    model: str
    prompt: Sequence[Block]
    parts: tuple[ReplyPart, ...]
    stop: StopReason
    usage: Usage
    hour_writes: int

    @classmethod
    def of(cls, reply: Reply, number: int, body: Json, blocks: Sequence[Block], bill: Prompt) -> "Answer":
        """Calls without an id get one. Usage is counted, unless the reply states its own."""
        parts = tuple(
            evolve(part, wire_id=part.wire_id or f"call_{number}_{n}") if isinstance(part, ToolCall) else part
            for n, part in enumerate(reply.content)
        )
        sizes = [(isinstance(p, Opaque), count_tokens(words_of(p)) + TOKENS_PER_BLOCK) for p in parts]
        output, reasoning = (sum(n for thought, n in sizes if thought == which) for which in (False, True))
        usage = reply.usage or Usage(bill.input, bill.cached, bill.written, output, reasoning)
        hour_writes = min(bill.written_for_an_hour, usage.cache_write)
        return cls(number, body["model"], blocks, parts, reply.stop, usage, hour_writes)

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


@frozen
class Rendering:
    whole: Json
    """The body, if no stream was asked for."""
    events: Sequence[Json]
    ending: Sequence[Json | bytes]
    """The events that make the reply complete."""


def deltas(text: str) -> Iterator[str]:
    size = len(text) // DELTAS_PER_TEXT + 1
    return (text[start : start + size] for start in range(0, len(text), size))


def to_json(value: Json) -> bytes:
    """Like the providers, this leaves U+2028 and U+0085 unescaped."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def to_sse(event: Json | bytes) -> bytes:
    if isinstance(event, bytes):
        return event
    name = b"event: %b\n" % event["type"].encode() if "type" in event else b""
    return b"%bdata: %b\n\n" % (name, to_json(event))
