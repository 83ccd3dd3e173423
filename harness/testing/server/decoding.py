"""Decodes a body back into a `Request`, so that one script works with `ScriptedModel` and the server."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from harness.core.prompts import SUMMARISE
from harness.records.content import Text, ToolCall
from harness.records.requests import AssistantItem, Item, Purpose, Request, ResultItem, ToolSpec, UserItem
from harness.testing.server.blocks import Block, Json, marker_of, without_trailing_instructions


def purpose_of(body: Json, blocks: Sequence[Block]) -> Purpose:
    if body.get("max_tokens") == 0 or body.get("prompt_cache_options", {}).get("prewarm"):
        return "refresh"
    return "summary" if without_trailing_instructions(blocks)[-1].text.startswith(SUMMARISE) else "regular"


def request_of(body: Json, blocks: Sequence[Block]) -> Request:
    """Rebuild a request, without its images, reasoning, harness call ids or provider prefix."""
    options = body.get("reasoning") or body.get("output_config") or {}
    for item in body["input"] if isinstance(body.get("input"), list) else ():
        options = item["reasoning"] if item.get("type") == "configuration_update" else options
    for message in body.get("messages", ()):
        options = message.get("output_config", options)
    limits = (body.get(name) for name in ("max_output_tokens", "max_completion_tokens", "max_tokens"))
    return Request(
        model=body["model"],
        instructions="\n\n".join(b.text for b in blocks if b.role == "system" and b.kind == "text"),
        tools=tuple(_tool(block) for block in blocks if block.kind == "tool"),
        items=tuple(_items([block for block in blocks if block.role != "system"])),
        cache_key=body.get("prompt_cache_key") or body.get("session_id") or "",
        purpose=purpose_of(body, blocks),
        effort=body.get("reasoning_effort") or options.get("effort"),
        max_output_tokens=next(filter(None, limits), None),
        cache_ttl="1h" if "1h" in (marker_of(body), blocks[-1].marker) else "5m",
    )


def _tool(block: Block) -> ToolSpec:
    function = block.data.get("function", block.data)
    schema = function.get("parameters", function.get("input_schema"))
    return ToolSpec(block.name, function.get("description", ""), schema)


def _items(history: Sequence[Block]) -> Iterator[Item]:
    for is_reply, blocks in groupby(history, lambda block: block.role == "assistant"):
        if is_reply:
            yield AssistantItem(
                tuple(
                    ToolCall(block.name, block.text, block.id) if block.kind == "call" else Text(block.text)
                    for block in blocks
                    if block.kind != "reasoning"
                )
            )
            continue
        for block in blocks:
            if block.kind == "result":
                yield ResultItem(block.id, (Text(block.text),), bool(block.data.get("is_error")))
            elif block.kind == "text":
                yield UserItem((Text(block.text),))
