"""Span attributes. The names are written out, as OpenTelemetry has not yet made the GenAI ones stable."""

from collections.abc import Iterable
from typing import TypeAlias

from harness.records.content import Image, Opaque, Part, ReplyPart, Text, ToolCall, text_of
from harness.records.requests import AssistantItem, Failure, Item, Reply, Request, ResultItem
from harness.records.text import JsonObject, dumps
from harness.records.usage import Bill

Attributes: TypeAlias = dict[str, str | int | float | tuple[str, ...]]

_FINISH_REASONS = {"end": "stop", "length": "length", "refusal": "content_filter"}
_ERRORS = {
    "retryable": "unavailable",
    "final": "rejected",
    "overflow": "context_overflow",
    "reasoning": "reasoning_rejected",
    "images": "images_rejected",
}


def of_model(name: str) -> Attributes:
    provider, slash, model = name.partition("/")
    # `chat` is any server that speaks OpenAI's protocol, which the conventions name after that protocol.
    provider = "openai" if provider == "chat" else provider
    return {
        "gen_ai.provider.name": provider if slash else "custom",
        "gen_ai.request.model": model if slash else name,
    }


def of_bill(bill: Bill) -> Attributes:
    """The conventions count cached tokens as input, and reasoning as output."""
    if not (usage := bill.usage).total:
        return {}
    cost: Attributes = {} if bill.cost is None else {"harness.cost": bill.cost}
    return cost | {
        "gen_ai.usage.input_tokens": usage.prompt,
        "gen_ai.usage.output_tokens": usage.output + usage.reasoning,
        "gen_ai.usage.cache_read.input_tokens": usage.cached,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
    }


def finish_reason(reply: Reply) -> str:
    calls = reply.stop == "end" and any(isinstance(part, ToolCall) for part in reply.content)
    return "tool_call" if calls else _FINISH_REASONS[reply.stop]


def error_type(failure: Failure) -> str:
    return "rate_limited" if failure.rate_limited else _ERRORS.get(failure.kind, failure.kind)


def request_content(request: Request) -> Attributes:
    return {
        "gen_ai.system_instructions": dumps(_parts([Text(request.instructions)])).decode(),
        "gen_ai.input.messages": dumps([_message(item) for item in request.items]).decode(),
    }


def input_content(content: Iterable[Part]) -> Attributes:
    return {"gen_ai.input.messages": dumps([{"role": "user", "parts": _parts(content)}]).decode()}


def output_content(reply: Reply) -> Attributes:
    message = {"role": "assistant", "parts": _parts(reply.content), "finish_reason": finish_reason(reply)}
    return {"gen_ai.output.messages": dumps([message]).decode()}


def _message(item: Item) -> JsonObject:
    if isinstance(item, ResultItem):
        response = {"type": "tool_call_response", "id": item.wire_id, "response": text_of(item.content)}
        return {"role": "tool", "parts": [response]}
    return {"role": "assistant" if isinstance(item, AssistantItem) else "user", "parts": _parts(item.content)}


def _parts(content: Iterable[Part | ReplyPart]) -> list[JsonObject]:
    return [_part(part) for part in content if not isinstance(part, Opaque)]


def _part(part: Part | ToolCall) -> JsonObject:
    if isinstance(part, Text):
        return {"type": "text", "content": part.text}
    if isinstance(part, ToolCall):
        return {"type": "tool_call", "id": part.wire_id, "name": part.name, "arguments": part.arguments}
    return {
        "type": "file",
        "modality": "image" if isinstance(part, Image) else "document",
        "file_id": part.sha256,
    }
