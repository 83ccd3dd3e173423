"""Writes Chat Completions, with reasoning as DeepSeek and llama.cpp send it."""

from collections.abc import Iterator

from harness.records.content import Opaque, Text
from harness.testing.server.blocks import Json
from harness.testing.server.replies import PreparedReply, Rendering, deltas, part_text
from harness.testing.server.responses import KEEP_ALIVE, envelope

__all__ = ["KEEP_ALIVE", "OVERLOADED", "envelope", "render"]

OVERLOADED = {"error": {"code": 502, "message": "Overloaded"}}


def render(reply: PreparedReply) -> Rendering:
    usage = {
        "prompt_tokens": reply.usage.prompt,
        "prompt_tokens_details": {
            "cached_tokens": reply.usage.cached,
            "cache_write_tokens": reply.usage.cache_write,
        },
        "completion_tokens": reply.usage.output + reply.usage.reasoning,
        "completion_tokens_details": {"reasoning_tokens": reply.usage.reasoning},
        "total_tokens": reply.usage.total,
        **({} if reply.cost is None else {"cost": reply.cost}),
    }
    kinds = {"reasoning_content": Opaque, "refusal" if reply.stop == "refusal" else "content": Text}
    texts = {
        name: "".join(part_text(part) for part in reply.parts if isinstance(part, kind))
        for name, kind in kinds.items()
    }
    calls: list[Json] = [
        {"id": call.wire_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.calls
    ]
    reason = "length" if reply.stop == "length" else "tool_calls" if calls else "stop"
    head = {"id": f"chatcmpl-{reply.number}", "created": 0, "model": reply.model}
    message = {name: value for name, value in {**texts, "tool_calls": calls}.items() if value}
    choice = {
        "index": 0,
        "finish_reason": reason,
        "message": {"role": "assistant", "content": None, **message},
    }

    def chunk(delta: Json, finish: str | None = None) -> Json:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return {**head, "object": "chat.completion.chunk", "choices": choices}

    return Rendering(
        {**head, "object": "chat.completion", "choices": [choice], "usage": usage},
        [chunk(delta) for delta in _deltas(texts, calls)],
        [chunk({}, reason), {**chunk({}), "choices": [], "usage": usage}, b"data: [DONE]\n\n"],
    )


def _deltas(texts: Json, calls: list[Json]) -> Iterator[Json]:
    yield {"role": "assistant", "content": None}
    for name, text in texts.items():
        yield from ({name: delta} for delta in deltas(text))
    for index, call in enumerate(calls):
        yield {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        for delta in deltas(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": delta}}]}
