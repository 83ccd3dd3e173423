"""Writes Anthropic Messages."""

import json
from collections.abc import Iterator
from typing import assert_never

from harness.records.content import Opaque, ReplyPart, Text, ToolCall
from harness.testing.server.blocks import HIDDEN, Json, signature
from harness.testing.server.faults import HttpError
from harness.testing.server.replies import PreparedReply, Rendering, deltas, part_text
from harness.testing.server.rules import is_object

KEEP_ALIVE = b'event: ping\ndata: {"type":"ping"}\n\n'
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_CODELESS = {
    "context_length_exceeded": "prompt is too long",
    "invalid_encrypted_content": "Invalid `signature` in `thinking` block",
}
"""Errors that Anthropic identifies only by their message."""
_STREAMED: dict[str, tuple[Json, str, str]] = {
    "text": ({"text": ""}, "text_delta", "text"),
    "thinking": ({"thinking": "", "signature": ""}, "thinking_delta", "thinking"),
    "tool_use": ({"input": {}}, "input_json_delta", "partial_json"),
}
"""For each block type: its initial fields, the type of its deltas, and the deltas' field."""


def envelope(error: HttpError) -> Json:
    kind = _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    text = _CODELESS.get(error.code or "", "")
    message = error.message if text in error.message else f"{text}: {error.message}"
    details = {"details": {"error_code": error.code}} if error.code and error.status == 429 else {}
    return {"type": "error", "error": {"type": kind, "message": message, **details}}


def render(reply: PreparedReply) -> Rendering:
    usage = reply.usage
    prompt = {
        "input_tokens": usage.input,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.cache_write - reply.hour_writes,
            "ephemeral_1h_input_tokens": reply.hour_writes,
        },
    }
    output = {
        "output_tokens": usage.output + usage.reasoning,
        "output_tokens_details": {"thinking_tokens": usage.reasoning},
    }
    ended = "tool_use" if reply.calls else "end_turn"
    reason = {"length": "max_tokens", "refusal": "refusal"}.get(reply.stop, ended)
    stop = {"stop_reason": reason, "stop_sequence": None}
    head = {"id": f"msg_{reply.number}", "type": "message", "role": "assistant", "model": reply.model}
    blocks = [_block(part, reply) for part in reply.parts]
    started: Json = {**head, "content": [], "stop_reason": None, "usage": {**prompt, "output_tokens": 1}}
    events: list[Json] = [{"type": "message_start", "message": started}]
    for index, (block, part) in enumerate(zip(blocks, reply.parts, strict=True)):
        events += (
            {"index": index, **event} for event in _events(block, block.get("thinking", part_text(part)))
        )
    ending: list[Json] = [
        {"type": "message_delta", "delta": stop, "usage": {"input_tokens": None, **output}},
        {"type": "message_stop"},
    ]
    return Rendering({**head, "content": blocks, **stop, "usage": {**prompt, **output}}, events, ending)


def _block(part: ReplyPart, reply: PreparedReply) -> Json:
    text = part_text(part)
    match part:
        case Text():
            return {"type": "text", "text": text}
        case Opaque() if reply.hides_thinking and not part.data.get("progress"):
            signed = signature(text, reply.prompt) + HIDDEN + text
            return {"type": "thinking", "thinking": "", "signature": signed}
        case Opaque():
            return {"type": "thinking", "thinking": text, "signature": signature(text, reply.prompt)}
        case ToolCall():
            arguments = json.loads(text) if is_object(text) else {}
            return {"type": "tool_use", "id": part.wire_id, "name": part.name, "input": arguments}
        case _:
            assert_never(part)


def _events(block: Json, text: str) -> Iterator[Json]:
    empty, kind, name = _STREAMED[block["type"]]
    yield {"type": "content_block_start", "content_block": {**block, **empty}}
    for delta in deltas(text):
        yield {"type": "content_block_delta", "delta": {"type": kind, name: delta}}
    if signed := block.get("signature"):
        yield {"type": "content_block_delta", "delta": {"type": "signature_delta", "signature": signed}}
    yield {"type": "content_block_stop"}
