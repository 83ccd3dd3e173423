"""The protocol-independent form of a reply, and helpers for the three protocol writers."""

import json
from collections.abc import Iterator, Sequence
from typing import assert_never

from attrs import evolve, frozen

from harness.records.content import Opaque, ReplyPart, Text, ToolCall
from harness.records.requests import Reply, StopReason
from harness.records.usage import Usage
from harness.testing.server.blocks import TOKENS_PER_BLOCK, Block, Json, count_tokens
from harness.testing.server.cache import PromptUsage

DELTAS_PER_TEXT = 3


def thinking(text: str) -> Opaque:
    """Return a reasoning part with this text, for use in a `ProviderServer` script's reply."""
    return Opaque("script", {"text": text})


def progress(text: str) -> Opaque:
    """Return a note between calls, which Messages sends as a thinking block that is never hidden."""
    return Opaque("script", {"text": text, "progress": True})


def part_text(part: ReplyPart) -> str:
    match part:
        case Text():
            return part.text
        case ToolCall():
            return part.arguments
        case Opaque():
            return str(part.data.get("text", ""))
        case _:
            assert_never(part)


@frozen
class PreparedReply:
    """A scripted reply with its call ids and usage filled in, ready to render in any protocol."""

    number: int
    model: str
    prompt: Sequence[Block]
    parts: tuple[ReplyPart, ...]
    stop: StopReason
    usage: Usage
    hour_writes: int
    hides_thinking: bool
    """Whether the request asked for progress updates, and so for no reasoning text."""
    cost: float | None = None

    @classmethod
    def of(
        cls, reply: Reply, number: int, body: Json, blocks: Sequence[Block], bill: PromptUsage
    ) -> "PreparedReply":
        """Give ids to calls that have none, and count the usage unless `reply` specifies it."""
        content = (*reply.content, Text(reply.refusal)) if reply.refusal else reply.content
        parts = tuple(
            evolve(part, wire_id=part.wire_id or f"call_{number}_{n}") if isinstance(part, ToolCall) else part
            for n, part in enumerate(content)
        )
        sizes = [(isinstance(p, Opaque), count_tokens(part_text(p)) + TOKENS_PER_BLOCK) for p in parts]
        output, reasoning = (sum(n for thought, n in sizes if thought == which) for which in (False, True))
        usage = reply.usage or Usage(bill.input, bill.cached, bill.written, output, reasoning)
        hour_writes = min(bill.hour_writes, usage.cache_write)
        hides = body.get("thinking", {}).get("display") == "updates"
        return cls(number, body["model"], blocks, parts, reply.stop, usage, hour_writes, hides, reply.cost)

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


@frozen
class Rendering:
    """A reply in one protocol, both streamed and not."""

    whole: Json
    """The body of a response that is not streamed."""
    events: Sequence[Json]
    ending: Sequence[Json | bytes]
    """The final events, which mark the reply as complete."""


def deltas(text: str) -> Iterator[str]:
    size = len(text) // DELTAS_PER_TEXT + 1
    return (text[start : start + size] for start in range(0, len(text), size))


def to_json(value: Json) -> bytes:
    """Encode compactly, leaving U+2028 and U+0085 unescaped as the providers do."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def to_sse(event: Json | bytes) -> bytes:
    if isinstance(event, bytes):
        return event
    name = b"event: %b\n" % event["type"].encode() if "type" in event else b""
    return b"%bdata: %b\n\n" % (name, to_json(event))
