"""Writes Anthropic Messages."""

import json
from collections.abc import Iterator

from harness.records.content import Opaque, ReplyPart, Text, ToolCall
from harness.testing.server.answers import Answer, Rendering, deltas, words_of
from harness.testing.server.blocks import Json, signature
from harness.testing.server.faults import HttpError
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
"""Anthropic tells these by their words alone."""
_STREAMED: dict[str, tuple[Json, str, str]] = {
    "text": ({"text": ""}, "text_delta", "text"),
    "thinking": ({"thinking": "", "signature": ""}, "thinking_delta", "thinking"),
    "tool_use": ({"input": {}}, "input_json_delta", "partial_json"),
}
"""How a block starts, the type of its deltas, and their field."""


def envelope(error: HttpError) -> Json:
    kind = _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    words = _CODELESS.get(error.code or "", "")
    message = error.message if words in error.message else f"{words}: {error.message}"
    details = {"details": {"error_code": error.code}} if error.code and error.status == 429 else {}
    return {"type": "error", "error": {"type": kind, "message": message, **details}}


def render(answer: Answer) -> Rendering:
    usage = answer.usage
    prompt = {
        "input_tokens": usage.input,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.cache_write - answer.hour_writes,
            "ephemeral_1h_input_tokens": answer.hour_writes,
        },
    }
    output = {
        "output_tokens": usage.output + usage.reasoning,
        "output_tokens_details": {"thinking_tokens": usage.reasoning},
    }
    ended = "tool_use" if answer.calls else "end_turn"
    reason = {"length": "max_tokens", "refusal": "refusal"}.get(answer.stop, ended)
    stop = {"stop_reason": reason, "stop_sequence": None}
    head = {"id": f"msg_{answer.number}", "type": "message", "role": "assistant", "model": answer.model}
    blocks = [_block(part, answer) for part in answer.parts]
    started: Json = {**head, "content": [], "stop_reason": None, "usage": {**prompt, "output_tokens": 1}}
    events: list[Json] = [{"type": "message_start", "message": started}]
    for index, (block, part) in enumerate(zip(blocks, answer.parts, strict=True)):
        events += ({"index": index, **event} for event in _events(block, words_of(part)))
    ending: list[Json] = [
        {"type": "message_delta", "delta": stop, "usage": {"input_tokens": None, **output}},
        {"type": "message_stop"},
    ]
    return Rendering({**head, "content": blocks, **stop, "usage": {**prompt, **output}}, events, ending)


def _block(part: ReplyPart, answer: Answer) -> Json:
    words = words_of(part)
    match part:
        case Text():
            return {"type": "text", "text": words}
        case Opaque():
            return {"type": "thinking", "thinking": words, "signature": signature(words, answer.prompt)}
        case ToolCall():
            arguments = json.loads(words) if is_object(words) else {}
            return {"type": "tool_use", "id": part.wire_id, "name": part.name, "input": arguments}


def _events(block: Json, words: str) -> Iterator[Json]:
    empty, kind, name = _STREAMED[block["type"]]
    yield {"type": "content_block_start", "content_block": {**block, **empty}}
    for delta in deltas(words):
        yield {"type": "content_block_delta", "delta": {"type": kind, name: delta}}
    if sealed := block.get("signature"):
        yield {"type": "content_block_delta", "delta": {"type": "signature_delta", "signature": sealed}}
    yield {"type": "content_block_stop"}
