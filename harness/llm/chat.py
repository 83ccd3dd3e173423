"""Chat Completions, in any of the dialects that `harness.llm.dialects` describes.

An opaque part keeps provider fields under their original names. `{"message": ...}` holds fields of the whole
reply, and `{"call": ...}` holds fields of the tool call that follows it.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from typing import assert_never

from harness.llm import failures
from harness.llm.chat_fragments import ReasoningDetails, ToolCallBuilder
from harness.llm.dialects import Dialect
from harness.llm.messages import cache_marker
from harness.llm.schemas import explicit
from harness.llm.wire import (
    Blobs,
    Decoder,
    Encoder,
    History,
    Json,
    Target,
    count,
    data_url,
    inlined,
    non_blank,
    plain_message,
    reported_cost,
    split_usage,
    string,
)
from harness.records.content import Document, Opaque, Part, ReplyPart, Text, ToolCall, text_of
from harness.records.requests import AssistantItem, Item, Reply, Request, ResultItem, UserItem
from harness.records.text import dumps, well_formed

_BRIDGE = b',{"role":"assistant","content":"(Results received.)"}'
"""Goes between a result and a user message, for hosts that allow only a reply there."""
_CACHED = (
    ("prompt_tokens_details", "cached_tokens"),
    ("prompt_cache_hit_tokens",),
    ("num_cached_tokens",),
    ("cached_tokens",),
    ("cache_read_input_tokens",),
)
_WRITTEN = (("prompt_tokens_details", "cache_write_tokens"), ("cache_creation_input_tokens",))


class _Messages(History[tuple[bytes, bytes]]):
    """Holds back result images until after the last result, since tool messages must be consecutive."""

    def __init__(self, bridge: bytes) -> None:
        self._bridge = bridge
        self._pieces: list[bytes] = []
        self._waiting: list[bytes] = []
        self._after_result = False

    def add(self, item: Item, encoded: tuple[bytes, bytes]) -> None:
        message, images = encoded
        if self._after_result and not isinstance(item, ResultItem):
            if self._waiting or isinstance(item, UserItem):
                self._pieces += (self._bridge, *self._waiting)
            self._waiting = []
        self._after_result = isinstance(item, ResultItem)
        self._pieces += (b"," if self._pieces else b"", message)
        if images:
            self._waiting += (b",", images)

    def pieces(self, request: Request) -> list[bytes]:
        return [*self._pieces, self._bridge, *self._waiting] if self._waiting else self._pieces


class ChatEncoder(Encoder[tuple[bytes, bytes]]):
    """Encodes an item as one message, plus a user message for images, which a tool message cannot hold."""

    def fields(self, request: Request) -> Json:
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": explicit(tool.parameters)}
            for tool in request.tools
        ]
        dialect = self.target.dialect
        fields: Json = {
            "model": self.target.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            "tools": [{"type": "function", "function": function} for function in functions] or None,
            dialect.limit_field: request.max_output_tokens,
        }
        if request.effort and dialect.nests_effort:
            fields["reasoning"] = {"effort": request.effort}
        else:
            fields["reasoning_effort"] = request.effort
        if dialect.cache_key_field:
            fields[dialect.cache_key_field] = request.cache_key
        if is_marked(self.target) and request.cache_ttl != "off" and request.cache_items:
            fields["cache_control"] = cache_marker(request.cache_ttl)
        if dialect.takes_tool_choice and functions and request.purpose == "summary":
            fields["tool_choice"] = "none"
        return fields

    def objection(self, request: Request) -> str | None:
        target, tools = self.target, request.tools
        if (most := target.dialect.max_tools) and len(tools) > most:
            return (
                f"Chat Completions takes at most {most} tools, and there are {len(tools)}: remove those from "
                f"{tools[most].name} on, or use the prefix openai/ if the server speaks Responses"
            )
        reasons = target.body.get("reasoning_effort", request.effort) != "none"
        if tools and reasons and target.dialect.is_openai and target.family.chat_tools_need_no_effort:
            return f"OpenAI refuses tools with reasoning on Chat Completions: use openai/{target.model}"
        return None

    def opening(self, request: Request) -> bytes:
        system = dumps({"role": "system", "content": well_formed(request.instructions)})
        return b'"messages":[%b,' % system if request.instructions.strip() else b'"messages":['

    def item(self, item: Item, blobs: Blobs) -> tuple[bytes, bytes]:
        if plain := plain_message(item):
            role = b"user" if isinstance(item, UserItem) else b"assistant"
            return b'{"role":"%b","content":%b}' % (role, plain), b""
        dialect = self.target.dialect
        match item:
            case UserItem(content):
                return _user_message(content, blobs, dialect), b""
            case ResultItem(wire_id, content):
                parts = inlined(content, blobs)
                images, text = [part for part in parts if not isinstance(part, Text)], text_of(tuple(parts))
                noun = "file" if any(isinstance(part, Document) for part in images) else "image"
                text = text if text.strip() else f"(see the {noun} below)" if images else "(empty)"
                message = dumps({"role": "tool", "tool_call_id": self._id(wire_id), "content": text})
                caption = Text(f"Tool output: {noun}s from call {wire_id}.")
                return message, _user_message([caption, *images], blobs, dialect) if images else b""
            case AssistantItem():
                return dumps(self._reply(item)), b""
            case _:
                assert_never(item)

    def _reply(self, item: AssistantItem) -> Json:
        parts, dialect = self.own_parts(item), self.target.dialect
        message: Json = {"role": "assistant", "content": text_of(tuple(parts)) or None}
        calls: list[Json] = []
        extra: Json = {}
        for part in parts:
            match part:
                case Opaque(data={"message": dict(fields)}):
                    message |= fields
                case Opaque(data={"call": dict(fields)}):
                    extra = fields
                case ToolCall(name, arguments, wire_id):
                    function = {"name": name, "arguments": arguments}
                    calls.append({"id": self._id(wire_id), "type": "function", "function": function, **extra})
                    extra = {}
        if calls:
            message["tool_calls"] = calls
            for holder, defaults in (calls[0], dialect.first_call), (message, dialect.calling_message):
                holder.update({name: value for name, value in defaults.items() if name not in holder})
        return message

    def _id(self, wire_id: str) -> str:
        if not self.target.dialect.short_ids or re.fullmatch("[A-Za-z0-9]{9}", wire_id):
            return wire_id
        return hashlib.sha256(wire_id.encode()).hexdigest()[:9]

    def history(self) -> History[tuple[bytes, bytes]]:
        return _Messages(_BRIDGE if self.target.dialect.replies_to_results else b"")


def is_marked(target: Target) -> bool:
    return target.dialect.marks_claude and "anthropic/" in target.model


def _user_message(content: Sequence[Part], blobs: Blobs, dialect: Dialect) -> bytes:
    parts = non_blank(inlined(content, blobs))
    if all(isinstance(part, Text) for part in parts):
        return dumps({"role": "user", "content": text_of(tuple(parts))})
    return dumps({"role": "user", "content": [_block(part, blobs, dialect) for part in parts]})


def _block(part: Part, blobs: Blobs, dialect: Dialect) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    url = data_url(part, blobs)
    if isinstance(part, Document) and dialect.pdf_part == "file":
        return {"type": "file", "file": {"filename": part.name, "file_data": url}}
    if isinstance(part, Document) and dialect.pdf_part == "document_url":
        return {"type": "document_url", "document_url": url}
    return {"type": "image_url", "image_url": {"url": url}}


class ChatDecoder(Decoder):
    """Gateways add `[DONE]` to broken streams, so a reply also needs a finish reason or a closing count."""

    def __init__(self, target: Target, request: Request, show: Callable[[str], None]) -> None:
        super().__init__(target, request, show)
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._details = ReasoningDetails()
        self._calls = ToolCallBuilder()
        self._extra: Json = {}
        self._counted_last = False

    def event(self, event: Json) -> bool:
        if usage := event.get("usage"):
            self._count(usage)
        if event.get("error") or event.get("object") == "error":
            self.fail(failures.from_event(event))
            return True
        choice = (event.get("choices") or [{}])[0]
        delta = choice.get("delta") or {}
        self._feed(delta)
        self.truncates |= event.get("system_fingerprint") == "fp_ollama"
        said = any(value for name, value in delta.items() if name != "role")
        self._counted_last = not said and (self._counted_last or bool(count(usage, "completion_tokens")))
        reason, native = string(choice.get("finish_reason")), choice.get("native_finish_reason")
        if choice.get("error"):
            self.fail(failures.from_event(choice["error"]))
        elif reason and self.stop in (None, "end"):
            # OpenRouter may call it `stop` when Gemini garbles a call.
            self.finish(str(native) if str(native).startswith(("MALFORMED", "UNEXPECTED")) else reason)
            self.explanation = failures.filter_explanation(reason, choice.get("content_filter_results"))
        return said

    def complete_body(self, body: Json) -> None:
        choices = [{**choice, "delta": choice.get("message")} for choice in body.get("choices") or ()]
        self.event({**body, "choices": choices})
        self._counted_last = bool(choices)
        self.done()

    def done(self) -> None:
        super().done()
        if self.stop is None and self._counted_last and not self.failure:
            output = self.usage.output + self.usage.reasoning if self.usage else 0
            at_limit = output >= (self.request.max_output_tokens or 2**53)
            self.stop = "length" if at_limit or not self._calls.are_whole() else "end"

    def reply(self) -> Reply | None:
        if self.stop and self._refusal:
            self.stop, self.explanation = "refusal", "".join(self._refusal)
        self.template_may_open_reasoning = not (self._reasoning or self._details.merged())
        return super().reply()

    def _feed(self, delta: Json) -> None:
        content = delta.get("content")
        if isinstance(content, list):
            content = "".join(string(block.get("text")) for block in content)
        if refusal := string(delta.get("refusal")):
            self._refusal.append(refusal)
        if text := string(content):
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
        cached, written = (max(count(usage, *path) for path in paths) for paths in (_CACHED, _WRITTEN))
        self.usage = split_usage(prompt, cached, written, output, reasoning)
        self.cost = reported_cost(usage)
        if self.request.cache_ttl == "1h" and is_marked(self.target):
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
