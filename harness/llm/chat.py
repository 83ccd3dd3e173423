"""Chat Completions, in the dialects of OpenAI, OpenRouter, Gemini, DeepSeek, vLLM, Ollama and llama.cpp.

An opaque part keeps provider fields under their original names. `{"message": ...}` holds fields of the whole
reply, and `{"call": ...}` holds fields of the tool call that follows it.
"""

from collections.abc import Callable, Sequence
from typing import assert_never

from harness.llm import failures
from harness.llm.chat_fragments import ReasoningDetails, ToolCallBuilder
from harness.llm.messages import cache_marker
from harness.llm.wire import (
    Blobs,
    Decoder,
    Encoder,
    History,
    Json,
    count,
    data_url,
    non_blank,
    split_usage,
    string,
)
from harness.records.content import Image, Opaque, Part, ReplyPart, Text, ToolCall, text_of
from harness.records.requests import AssistantItem, Item, Request, ResultItem, StopReason, UserItem
from harness.records.text import dumps, well_formed

_STOPS: dict[str, StopReason] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
_ERROR_REASONS = ("error", "abort", "insufficient_system_resource")
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""The placeholder that Gemini accepts on a tool call that it did not sign."""


class _Messages(History[tuple[bytes, bytes]]):
    """Holds back result images until after the last result, since tool messages must be consecutive."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._waiting: list[bytes] = []

    def add(self, item: Item, encoded: tuple[bytes, bytes]) -> None:
        message, images = encoded
        if not isinstance(item, ResultItem):
            self._pieces += self._waiting
            self._waiting = []
        self._pieces += (b"," if self._pieces else b"", message)
        if images:
            self._waiting += (b",", images)

    def pieces(self, request: Request) -> list[bytes]:
        return self._pieces + self._waiting


class ChatEncoder(Encoder[tuple[bytes, bytes]]):
    """Encodes an item as one message, plus a user message for images, which a tool message cannot hold."""

    def fields(self, request: Request) -> Json:
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in request.tools
        ]
        fields: Json = {
            "model": self.target.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            "tools": [{"type": "function", "function": function} for function in functions] or None,
            "max_tokens": request.max_output_tokens,
            "reasoning_effort": request.effort,
        }
        # Other hosts reject unknown fields, and may drop the tools for `tool_choice: none`.
        if self.target.provider == "openrouter":
            fields["session_id"] = request.cache_key
            if effort := fields.pop("reasoning_effort"):
                fields["reasoning"] = {"effort": effort}
            if "anthropic/" in self.target.model:
                fields["cache_control"] = cache_marker(request.cache_ttl)
        elif self.target.host.endswith(("api.openai.com", ".openai.azure.com")):
            fields["prompt_cache_key"] = request.cache_key
            fields["max_completion_tokens"] = fields.pop("max_tokens")
            fields["tool_choice"] = "none" if functions and request.purpose == "summary" else None
        return fields

    def opening(self, request: Request) -> bytes:
        system = dumps({"role": "system", "content": well_formed(request.instructions)})
        return b'"messages":[%b,' % system if request.instructions.strip() else b'"messages":['

    def item(self, item: Item, blobs: Blobs) -> tuple[bytes, bytes]:
        match item:
            case UserItem(content):
                return _user_message(content, blobs), b""
            case ResultItem(wire_id, content):
                images = [part for part in content if isinstance(part, Image)]
                text = item.text if item.text.strip() else "(see the image below)" if images else "(empty)"
                message = dumps({"role": "tool", "tool_call_id": wire_id, "content": text})
                caption = Text(f"Tool output: images from call {wire_id}.")
                return message, _user_message([caption, *images], blobs) if images else b""
            case AssistantItem():
                return dumps(self._reply(item)), b""
            case _:
                assert_never(item)

    def _reply(self, item: AssistantItem) -> Json:
        message: Json = {"role": "assistant", "content": item.text or None}
        calls: list[Json] = []
        extra: Json = {}
        for part in item.content:
            match part:
                case Opaque(self.target.name, {"message": dict(fields)}):
                    message |= fields
                case Opaque(self.target.name, {"call": dict(fields)}):
                    extra = fields
                case ToolCall(name, arguments, wire_id):
                    function = {"name": name, "arguments": arguments}
                    calls.append({"id": wire_id, "type": "function", "function": function, **extra})
                    extra = {}
        if calls:
            message["tool_calls"] = calls
            # Gemini and DeepSeek reject calls without reasoning, as left by a repair or another model.
            if self.target.host.endswith(".googleapis.com"):
                calls[0].setdefault("extra_content", _NO_SIGNATURE)
            elif self.target.host == "api.deepseek.com":
                message.setdefault("reasoning_content", "")
        return message

    def history(self) -> History[tuple[bytes, bytes]]:
        return _Messages()


def _user_message(content: Sequence[Part], blobs: Blobs) -> bytes:
    parts = non_blank(content)
    if all(isinstance(part, Text) for part in parts):
        return dumps({"role": "user", "content": text_of(tuple(parts))})
    blocks = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": data_url(part, blobs)}}
        for part in parts
    ]
    return dumps({"role": "user", "content": blocks})


class ChatDecoder(Decoder):
    """A reply is complete only with a finish reason, because gateways add `[DONE]` to broken streams."""

    def __init__(self, origin: str, request: Request, show: Callable[[str], None]) -> None:
        super().__init__(origin, request, show)
        self._text: list[str] = []
        self._refused = False
        self._reasoning: dict[str, list[str]] = {}
        self._details = ReasoningDetails()
        self._calls = ToolCallBuilder()
        self._extra: Json = {}

    def event(self, event: Json) -> bool:
        if usage := event.get("usage"):
            self._count(usage)
        if event.get("error") or event.get("object") == "error":
            self.fail(failures.from_event(event))
            return True
        choice = (event.get("choices") or [{}])[0]
        delta = choice.get("delta") or {}
        self._feed(delta)
        reason = string(choice.get("finish_reason"))
        if choice.get("error") or reason in _ERROR_REASONS:
            self.fail(failures.from_event(choice.get("error") or f"the reply ended with {reason!r}"))
        elif reason and self.stop in (None, "end"):
            self.stop = "refusal" if self._refused else _STOPS.get(reason, "end")
        return any(value for name, value in delta.items() if name != "role")

    def complete_body(self, body: Json) -> None:
        choices = [{**choice, "delta": choice["message"]} for choice in body.get("choices") or ()]
        self.event({**body, "choices": choices})

    def _feed(self, delta: Json) -> None:
        content = delta.get("content")
        if isinstance(content, list):
            content = "".join(string(block.get("text")) for block in content)
        if text := string(content) + string(delta.get("refusal")):
            self._refused |= bool(delta.get("refusal"))
            self._text.append(text)
            self.show(text)
        for name in ("reasoning_content", "reasoning"):
            if delta.get(name):
                self._reasoning.setdefault(name, []).append(string(delta[name]))
        for detail in delta.get("reasoning_details") or ():
            self._details.add(detail)
        for fragment in delta.get("tool_calls") or ():
            self._calls.add(fragment)
        if delta.get("extra_content"):
            self._extra["extra_content"] = delta["extra_content"]

    def _count(self, usage: Json) -> None:
        prompt, output = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
        reasoning = count(usage, "completion_tokens_details", "reasoning_tokens")
        # Gemini and xAI count reasoning in the total but not in the completion.
        if (beyond := count(usage, "total_tokens") - prompt - output) > 0:
            output, reasoning = output + beyond, max(reasoning, beyond)
        cached = count(usage, "prompt_tokens_details", "cached_tokens") or count(
            usage, "prompt_cache_hit_tokens"
        )
        written = count(usage, "prompt_tokens_details", "cache_write_tokens")
        self.usage = split_usage(prompt, cached, written, output, reasoning)
        if (
            self.request.cache_ttl == "1h"
            and self.origin.startswith("openrouter/")
            and "anthropic/" in self.origin
        ):
            self.hour_writes = written

    def parts(self) -> list[ReplyPart]:
        parts: list[ReplyPart] = []
        fields = self._extra | {name: "".join(pieces) for name, pieces in self._reasoning.items()}
        if details := self._details.merged():
            fields.pop("reasoning", None)  # It repeats the details, and must not outlive signed ones.
            signed = any(str(each.get("format") or "").startswith("anthropic") for each in details)
            parts.append(self.opaque({"message": {"reasoning_details": details}}, signed=signed))
        if fields:
            parts.append(self.opaque({"message": fields}, signed=False))
        parts.append(Text("".join(self._text)))
        for call in self._calls.calls:
            if call.extra:
                parts.append(self.opaque({"call": {"extra_content": call.extra}}, signed=False))
            parts.append(ToolCall(call.name, "".join(call.arguments) or "{}", well_formed(call.id)))
        return parts
