"""The OpenAI Responses protocol, with nothing stored at the provider.

A reasoning item becomes one opaque part. The `id` and `phase` of any other item become another opaque part,
its label, placed just before the item. OpenAI rejects an id without its reasoning, and reasoning without the
item that followed it, so they are replayed together or not at all. From GPT-6.2, reasoning is also bound to
the history before it.

The instructions lead the input, because those models put the `instructions` field last and never cache it.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import ClassVar, assert_never

from harness.llm import failures
from harness.llm.prices import Prices, refreshes_per_miss
from harness.llm.schemas import explicit
from harness.llm.wire import (
    Blobs,
    Decoder,
    Encoder,
    History,
    Json,
    Target,
    arguments_text,
    count,
    data_url,
    inlined,
    json_items,
    non_blank,
    plain_message,
    reported_cost,
    split_usage,
    string,
)
from harness.records.content import Document, Opaque, Part, ReplyPart, Text, ToolCall, text_of
from harness.records.requests import AssistantItem, CacheTtl, Item, Refresh, Request, ResultItem, UserItem
from harness.records.text import JsonObject, dumps, well_formed

_REASONING_FIELDS = ("type", "id", "summary", "content", "encrypted_content")


def refresh(target: Target, ttl: CacheTtl, prices: Prices | None) -> Refresh | None:
    """Return the cache refresh policy. `prewarm` needs gpt-5.6, where entries last 30 minutes."""
    if not target.family.prewarms:
        return None
    match target.body.get("prompt_cache_options"):
        case {"ttl": "12h"} | {"mode": "explicit"}:
            return None
    return Refresh(1800, refreshes_per_miss(prices, hour=False))


def _shared_key(request: Request) -> str:
    """In the newer cache a key only separates, so one for each session would stop them sharing anything."""
    return hashlib.sha256(well_formed(request.instructions).encode()).hexdigest()[:32]


def _reasoning(target: Target, effort: str | None) -> Json | None:
    if effort in ("none", "minimal") and not target.family.no_thinking:
        effort = "low"
    return {"effort": effort} if effort else None


def _efforts(target: Target, request: Request) -> list[tuple[int, Json | None]]:
    """Each reasoning setting that is sent, after how many items. The first goes in the body's field."""
    earlier = request.earlier_efforts if target.family.appends_effort else ()
    starts, efforts = [0, *(end for end, _ in earlier)], [*(effort for _, effort in earlier), request.effort]
    return [(start, _reasoning(target, effort)) for start, effort in zip(starts, efforts, strict=True)]


class _Input(History[bytes]):
    def __init__(self, target: Target) -> None:
        self._target = target
        self._pieces: list[bytes] = []

    def add(self, item: Item, encoded: bytes) -> None:
        self._pieces += (b"," if self._pieces else b"", encoded)

    def pieces(self, request: Request) -> list[bytes]:
        pieces = self._pieces
        for start, reasoning in reversed(_efforts(self._target, request)[1:]):
            update = dumps({"type": "configuration_update", "reasoning": reasoning})
            pieces = [*pieces[: 2 * start], b",", update, *pieces[2 * start :]]
        return pieces


class ResponsesEncoder(Encoder[bytes]):
    refresh_fields: ClassVar[JsonObject] = {"stream": None, "prompt_cache_options": {"prewarm": True}}

    def fields(self, request: Request) -> Json:
        tools = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": explicit(tool.parameters),
                "strict": False,
            }
            for tool in request.tools
        ]
        family = self.target.family
        unwritten = family.prewarms and (request.cache_ttl == "off" or not request.cache_items)
        return {
            "model": self.target.model,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"] if family.encrypts_reasoning else None,
            "prompt_cache_key": _shared_key(request) if family.prewarms else request.cache_key,
            "prompt_cache_options": {"mode": "explicit"} if unwritten else None,
            "tools": tools or None,
            "tool_choice": "none" if tools and request.purpose == "summary" else None,
            "reasoning": _efforts(self.target, request)[0][1],
            "max_output_tokens": request.max_output_tokens,
        }

    def opening(self, request: Request) -> bytes:
        content: str | list[Json] = well_formed(request.instructions)
        if self.target.family.prewarms and request.cache_ttl != "off":
            content = [
                {"type": "input_text", "text": content, "prompt_cache_breakpoint": {"mode": "explicit"}}
            ]
        head = dumps({"type": "message", "role": "developer", "content": content})
        return b'"input":[%b,' % head if request.instructions.strip() else b'"input":['

    def item(self, item: Item, blobs: Blobs) -> bytes:
        if text := plain_message(item):
            role = b"user" if isinstance(item, UserItem) else b"assistant"
            return b'{"type":"message","role":"%b","content":%b}' % (role, text)
        match item:
            case UserItem(content):
                return dumps({"type": "message", "role": "user", "content": _content(content, blobs)})
            case ResultItem(wire_id, content):
                output = _content(content, blobs)
                return dumps({"type": "function_call_output", "call_id": wire_id, "output": output})
            case AssistantItem():
                return json_items(_replayed(self.own_parts(item)))
            case _:
                assert_never(item)

    def history(self) -> History[bytes]:
        return _Input(self.target)


def _content(content: Sequence[Part], blobs: Blobs) -> str | list[Json]:
    parts = non_blank(inlined(content, blobs))
    if all(isinstance(part, Text) for part in parts):
        return text_of(tuple(parts))
    return [_block(part, blobs) for part in parts]


def _block(part: Part, blobs: Blobs) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Document):
        return {"type": "input_file", "filename": part.name, "file_data": data_url(part, blobs)}
    return {"type": "input_image", "image_url": data_url(part, blobs), "detail": "auto"}


def _replayed(parts: Sequence[ReplyPart]) -> list[JsonObject]:
    items: list[JsonObject] = []
    label: JsonObject = {}
    reasoned = False
    for part in parts:
        if isinstance(part, Opaque):
            label = part.data
            if label.get("type") == "reasoning":
                items.append(label)
                reasoned = True
            continue
        item: Json
        if isinstance(part, Text):
            item = {"type": "message", "role": "assistant", "content": part.text}
        else:
            item = {"type": "function_call", "call_id": part.wire_id, "name": part.name}
            item["arguments"] = part.arguments
        if label.get("type") == item["type"]:
            item |= {name: value for name, value in label.items() if reasoned or name != "id"}
        if isinstance(part, Text) and "id" in item:
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            item |= {"status": "completed", "content": content}
        items.append(item)
        label = {}
    return items


class ResponsesDecoder(Decoder):
    def __init__(self, target: Target, request: Request, show: Callable[[str], None]) -> None:
        super().__init__(target, request, show)
        self._items: list[Json] = []
        self._unfinished: list[str] = []

    def event(self, event: Json) -> bool:
        match kind := event.get("type"):
            case "response.output_text.delta":
                self._unfinished.append(delta := string(event["delta"]))
                self.show(delta)
            case "response.output_item.done":
                self._items.append(event["item"])
                if event["item"].get("type") == "message":
                    self._unfinished.clear()
            case "response.completed" | "response.incomplete" | "response.failed":
                self.complete_body({**event["response"], "status": kind.removeprefix("response.")})
            case _ if kind == "error" or event.get("error"):
                self.fail(failures.from_event(event))
        return string(kind).startswith("response.") and kind not in (
            "response.in_progress",
            "response.queued",
        )

    def complete_body(self, body: Json) -> None:
        self.ended = True
        if usage := body.get("usage"):
            self.cost = reported_cost(usage)
            self.usage = split_usage(
                count(usage, "input_tokens"),
                count(usage, "input_tokens_details", "cached_tokens"),
                count(usage, "input_tokens_details", "cache_write_tokens"),
                count(usage, "output_tokens"),
                count(usage, "output_tokens_details", "reasoning_tokens"),
            )
        if body.get("error") or body["status"] not in ("completed", "complete", "incomplete"):
            self.fail(failures.from_event(body.get("error") or f"the reply's status is {body['status']!r}"))
            return
        if len(output := body.get("output") or []) > len(self._items):
            self._items = output
        elif self._unfinished:
            self._items.append({"type": "message", "content": [{"text": "".join(self._unfinished)}]})
        blocks = [block for item in self._items for block in item.get("content") or ()]
        reason = (body.get("incomplete_details") or {}).get("reason")
        # llama.cpp reports a reply as completed even when the output limit truncated it.
        at_limit = count(usage, "output_tokens") >= (self.request.max_output_tokens or 2**53)
        if refusals := [string(block.get("refusal")) for block in blocks if block.get("type") == "refusal"]:
            self.stop, self.explanation = "refusal", "".join(refusals)
        elif reason == "content_filter":
            self.stop = "refusal"
            self.explanation = failures.filter_explanation(reason, body.get("content_filters"))
        elif at_limit or any(each.get("status") == "incomplete" for each in (body, *self._items)):
            self.stop = "length"
        else:
            self.stop = "end"

    def parts(self) -> list[ReplyPart]:
        parts: list[ReplyPart] = []
        kept: tuple[str, ...] = ("phase",)
        for item in self._items:
            part: Text | ToolCall
            match item.get("type"):
                # Without either field, the item only refers to reasoning that was not stored.
                case "reasoning" if item.get("encrypted_content") or item.get("content"):
                    data: Json = {"summary": []} | {
                        name: item[name] for name in _REASONING_FIELDS if item.get(name)
                    }
                    parts.append(self.opaque(data, signed=self.target.family.binds_reasoning))
                    kept = ("id", "phase")
                    continue
                case "message":
                    blocks = item.get("content") or ()
                    part = Text("".join(string(each.get("text")) for each in blocks))
                    if not part.text.strip():
                        continue
                case "function_call":
                    arguments = arguments_text(item.get("arguments")) or "{}"
                    part = ToolCall(
                        string(item.get("name")), arguments, well_formed(string(item.get("call_id")))
                    )
                case _:
                    continue
            if label := {name: string(item[name]) for name in kept if item.get(name)}:
                parts.append(self.opaque({"type": item["type"], **label}, signed=False))
            parts.append(part)
        return parts
