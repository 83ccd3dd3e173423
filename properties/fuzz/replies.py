"""One whole stream of each protocol, with every kind of part, for the fuzzer to damage."""

_USAGE = {"input_tokens": 9, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 2}, "cost": 0.1}
_ITEMS = [
    {"type": "reasoning", "id": "rs", "encrypted_content": "x", "summary": [{"text": "hm"}]},
    {"type": "message", "id": "m", "phase": "final", "content": [{"type": "output_text", "text": "Hi"}]},
    {"type": "function_call", "id": "f", "call_id": "c", "name": "look", "arguments": "{}"},
]
_BLOCKS = [
    ({"type": "thinking", "thinking": ""}, {"thinking": "hm", "signature": "s"}),
    ({"type": "redacted_thinking", "data": "x"}, {}),
    ({"type": "text", "text": "<think>"}, {"text": "hm</think> Hi"}),
    ({"type": "tool_use", "id": "c", "name": "look", "input": {}}, {"partial_json": '{"a": 1}'}),
]
_DELTAS = [
    {"role": "assistant", "reasoning_content": "hm", "extra_content": {"a": 1}},
    {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "hm", "signature": "s"}]},
    {"content": "Hi", "refusal": None},
    {"tool_calls": [{"index": 0, "id": "c", "function": {"name": "look", "arguments": '{"a"'}}]},
    {"tool_calls": [{"index": 0, "function": {"arguments": ": 1}"}, "extra_content": {"a": 1}}]},
]
ERROR = {
    "error": {
        "code": 429,
        "type": "rate_limit_error",
        "message": "Try again in 1m28.5s. The maximum context length is 4096 tokens.",
        "details": [{"retryDelay": "3s"}],
        "metadata": {"raw": "upstream"},
    }
}
STREAMS = {
    "responses": [
        {"type": "response.output_text.delta", "delta": "Hi"},
        *({"type": "response.output_item.done", "item": item} for item in _ITEMS),
        {"type": "response.completed", "response": {"status": "completed", "output": [], "usage": _USAGE}},
    ],
    "messages": [
        {"type": "message_start", "message": {"content": [], "usage": _USAGE}},
        *(
            event
            for index, (block, delta) in enumerate(_BLOCKS)
            for event in (
                {"type": "content_block_start", "index": index, "content_block": block},
                {"type": "content_block_delta", "index": index, "delta": delta},
            )
        ),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    ],
    "chat": [
        *({"choices": [{"delta": delta}]} for delta in _DELTAS),
        {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]},
        {"usage": {"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 14, "cost": 0.1}},
        "[DONE]",
    ],
}
BODIES = {
    "responses": {"status": "completed", "output": _ITEMS, "usage": _USAGE},
    "messages": {"content": [block | delta for block, delta in _BLOCKS], "stop_reason": "refusal"},
    "chat": {"choices": [{"message": _DELTAS[0] | _DELTAS[2] | _DELTAS[3], "finish_reason": "stop"}]},
}
