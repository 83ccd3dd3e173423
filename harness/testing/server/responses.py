"""Writes OpenAI Responses."""

from collections.abc import Iterator
from typing import assert_never

from harness.records.content import Opaque, Text, ToolCall
from harness.testing.server.blocks import Json, signature
from harness.testing.server.faults import HttpError
from harness.testing.server.models import guards_prefix
from harness.testing.server.replies import PreparedReply, Rendering, deltas, part_text
from harness.testing.server.rules import AFTER

KEEP_ALIVE = b": keep-alive\n\n"
OVERLOADED = {"type": "error", "code": "server_is_overloaded", "message": "Overloaded", "sequence_number": 0}


def envelope(error: HttpError) -> Json:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}


def render(reply: PreparedReply) -> Rendering:
    usage, items = reply.usage, list(_items(reply))
    started = {
        "id": f"resp_{reply.number}",
        "object": "response",
        "created_at": 0,
        "model": reply.model,
        "status": "in_progress",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    status = "incomplete" if reply.stop == "length" else "completed"
    whole = started | {
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if reply.stop == "length" else None,
        "output": items,
        "usage": {
            "input_tokens": usage.prompt,
            "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write},
            "output_tokens": usage.output + usage.reasoning,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.total,
            **({} if reply.cost is None else {"cost": reply.cost}),
        },
    }
    named: list[tuple[str, Json]] = [("created", {"response": started})]
    for index, item in enumerate(items):
        named += ((name, {"output_index": index, **fields}) for name, fields in _events(item))
    named.append((status, {"response": whole}))
    events = [
        {"type": f"response.{name}", "sequence_number": n, **rest} for n, (name, rest) in enumerate(named)
    ]
    return Rendering(whole, events[:-1], events[-1:])


def _items(reply: PreparedReply) -> Iterator[Json]:
    after = ""
    for index, part in enumerate(reply.parts):
        id_, words = f"{reply.number}_{index}", part_text(part)
        match part:
            case Opaque():
                after = f"{AFTER}rs_{id_}"
                summary = [{"type": "summary_text", "text": words}] if words else []
                signed = signature(words, reply.prompt if guards_prefix(reply.model) else ())
                yield {
                    "type": "reasoning",
                    "id": f"rs_{id_}",
                    "summary": summary,
                    "encrypted_content": signed,
                }
            case ToolCall():
                call = {"call_id": part.wire_id, "name": part.name, "arguments": words}
                yield {"type": "function_call", "id": f"fc_{id_}{after}", "status": "completed", **call}
            case Text():
                text: Json = {"type": "output_text", "text": words, "annotations": []}
                yield {
                    "type": "message",
                    "id": f"msg_{id_}{after}",
                    "status": "completed",
                    "role": "assistant",
                    "phase": "commentary" if reply.calls else "final_answer",
                    "content": [{"type": "refusal", "refusal": words} if reply.stop == "refusal" else text],
                }
            case _:
                assert_never(part)


def _events(item: Json) -> Iterator[tuple[str, Json]]:
    where = {"item_id": item["id"]}
    match item["type"]:
        case "reasoning":
            yield "output_item.added", {"item": {**item, "summary": [], "encrypted_content": "partial"}}
        case "function_call":
            yield "output_item.added", {"item": {**item, "status": "in_progress", "arguments": ""}}
            for delta in deltas(item["arguments"]):
                yield "function_call_arguments.delta", {**where, "delta": delta}
            yield "function_call_arguments.done", {**where, "arguments": item["arguments"]}
        case "message":
            part, where = item["content"][0], {**where, "content_index": 0}
            name = "refusal" if part["type"] == "refusal" else "text"
            yield "output_item.added", {"item": {**item, "status": "in_progress", "content": []}}
            yield "content_part.added", {**where, "part": {**part, name: ""}}
            for delta in deltas(part[name]):
                yield f"{part['type']}.delta", {**where, "delta": delta, "logprobs": []}
            yield f"{part['type']}.done", {**where, name: part[name], "logprobs": []}
            yield "content_part.done", {**where, "part": part}
    yield "output_item.done", {"item": item}
