"""The Anthropic Messages protocol.

A request has up to three cache markers: after the instructions, which sessions share; where the previous
request ended; and at its own end. The second is needed because the provider looks back only 20 blocks from a
marker for a cache entry, and one turn may add more.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import ClassVar, assert_never

from attrs import field

from harness.llm import failures
from harness.llm.prices import Prices, refreshes_per_miss
from harness.llm.wire import (
    Blobs,
    Decoder,
    Encoder,
    History,
    Json,
    Target,
    arguments_text,
    base64_of,
    cleaned,
    count,
    inlined,
    json_items,
    merged,
    non_blank,
    plain_message,
    reported_cost,
    string,
)
from harness.records.classes import define
from harness.records.content import Document, Opaque, Part, ReplyPart, Text, ToolCall
from harness.records.requests import (
    AssistantItem,
    CacheTtl,
    Item,
    Refresh,
    Request,
    ResultItem,
    UserItem,
)
from harness.records.text import JsonObject, dumps, well_formed
from harness.records.usage import Usage

HEADERS = {"anthropic-version": "2026-10-21"}
UPDATES_BETA = "thinking-display-updates-2026-08-18"
EFFORT_BETA = "mid-conversation-output-config-2026-07-01"

_OPENERS = {False: b'{"role":"user","content":[', True: b'{"role":"assistant","content":['}


def refresh(target: Target, ttl: CacheTtl, prices: Prices | None) -> Refresh | None:
    """Return the cache refresh policy. Only Claude models are known to accept `max_tokens: 0`."""
    match target.body:
        case {"thinking": {"type": "enabled"}} | {"output_config": {"format": _}}:
            return None
        case {"tool_choice": {"type": "any" | "tool"}}:
            return None
    if not target.family.is_claude:
        return None
    min_tokens = target.family.min_cached
    return Refresh(3600 if ttl == "1h" else 300, refreshes_per_miss(prices, hour=ttl == "1h"), min_tokens)


def cache_marker(ttl: CacheTtl) -> Json:
    return {"type": "ephemeral", "ttl": "1h"} if ttl == "1h" else {"type": "ephemeral"}


class _Messages(History[bytes]):
    """Merges consecutive items with the same role into one message."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._pieces: list[bytes] = []
        self._starts: list[int] = []
        """Where each item's pieces begin."""
        self._in_reply: bool | None = None
        self._previous_end = -1

    def add(self, item: Item, encoded: bytes) -> None:
        self._starts.append(len(self._pieces))
        if (is_reply := isinstance(item, AssistantItem)) is self._in_reply:
            self._pieces += (b",", encoded)
            return
        if is_reply:
            self._previous_end = len(self._pieces) - 1
        self._pieces += (b"]}," if self._pieces else b"", _OPENERS[is_reply], encoded)
        self._in_reply = is_reply

    def pieces(self, request: Request) -> list[bytes]:
        pieces = self._pieces.copy()
        marker = b',"cache_control":%b}' % dumps(cache_marker(request.cache_ttl))
        for end in {self._previous_end, -1} if request.cache_items and request.cache_ttl != "off" else ():
            pieces[end] = pieces[end][:-1] + marker
        pieces.append(b"]}")
        for after, effort in _efforts(self._target, request)[1].items():
            # This closes the user's message and opens an empty one, which the next piece must close.
            at = self._starts[after] if after < len(self._starts) else -1
            change = b']},{"role":"system","output_config":%b,"content":[' % dumps({"effort": _level(effort)})
            pieces[at] = change + (b"]}," + _OPENERS[False] if pieces[at] == b"," else pieces[at])
        return pieces


class MessagesEncoder(Encoder[bytes]):
    refresh_fields: ClassVar[JsonObject] = {"stream": None, "max_tokens": 0}

    def fields(self, request: Request) -> Json:
        """Summary requests use the same fields, as changing `tool_choice` would invalidate the cache."""
        tools: list[Json] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
        system: list[Json] = []
        if request.instructions.strip():
            system.append({"type": "text", "text": request.instructions})
        if (shared := system or tools) and request.cache_ttl != "off":
            shared[-1]["cache_control"] = cache_marker(request.cache_ttl)
        return {
            "model": self.target.model,
            "stream": True,
            "max_tokens": request.max_output_tokens or self.target.family.max_output,
            "tools": tools or None,
            "system": system or None,
            **_thinking(self.target, _efforts(self.target, request)[0]),
        }

    def headers(self, request: Request, headers: Mapping[str, str]) -> Mapping[str, str]:
        betas = headers.get("anthropic-beta", "")
        used = {
            UPDATES_BETA: _sent_thinking(self.target, request).get("display") == "updates",
            EFFORT_BETA: bool(_efforts(self.target, request)[1]),
        }
        added = [beta for beta, is_used in used.items() if is_used and beta not in betas]
        return {**headers, "anthropic-beta": ",".join([betas, *added]).lstrip(",")} if added else headers

    def opening(self, request: Request) -> bytes:
        return b'"messages":['

    def item(self, item: Item, blobs: Blobs) -> bytes:
        if text := plain_message(item):
            return b'{"type":"text","text":%b}' % text
        match item:
            case UserItem(content):
                return json_items(_blocks(content, blobs))
            case ResultItem(wire_id, content, failed):
                result = {"type": "tool_result", "tool_use_id": wire_id, "content": _blocks(content, blobs)}
                return dumps({**result, "is_error": True} if failed else result)
            case AssistantItem():
                return json_items([_replayed(part) for part in self.own_parts(item)])
            case _:
                assert_never(item)

    def history(self) -> History[bytes]:
        return _Messages(self.target)


def _efforts(target: Target, request: Request) -> tuple[str | None, dict[int, str | None]]:
    """The effort for the body's field, and each later one by the number of items that it follows.

    A message can neither turn thinking on or off, nor take effect after results alone. Such a change goes in
    the field, and so starts the cache afresh.
    """
    first, later = request.effort, dict[int, str | None]()
    takes = target.dialect.takes_betas and target.dialect.takes_effort_messages
    if not (takes and target.family.appends_effort) or {"thinking", "output_config"} & target.body.keys():
        return first, later
    for after, before in reversed(request.earlier_efforts):
        if "none" in (before, first) or not isinstance(request.items[after - 1], UserItem):
            break
        later.setdefault(after, first)
        first = before
    return first, later


def _level(effort: str | None) -> str | None:
    return "low" if effort in ("none", "minimal") else effort


def _thinking(target: Target, effort: str | None) -> Json:
    """Map an effort to fields. `none` selects the model's minimum, as newer models reject `disabled`."""
    if effort == "none" and target.family.no_thinking:
        return {"thinking": {"type": target.family.no_thinking}}
    level = _level(effort)
    fields: Json = {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}} if level else {}
    match target.body:
        case {"thinking": {"type": kind}} if kind != "adaptive":
            pass  # The other types refuse `display`.
        case _ if target.family.writes_updates and target.dialect.takes_betas:
            fields["thinking"] = {"type": "adaptive", "display": "updates"}
    return fields


def _sent_thinking(target: Target, request: Request) -> Json:
    thinking = merged(_thinking(target, request.effort), target.body).get("thinking")
    return thinking if isinstance(thinking, dict) else {}


def _blocks(content: Sequence[Part], blobs: Blobs) -> list[Json]:
    return [_block(part, blobs) for part in non_blank(inlined(content, blobs))]


def _block(part: Part, blobs: Blobs) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    source = {"type": "base64", "media_type": part.media_type, "data": base64_of(part, blobs)}
    if isinstance(part, Document):
        return {"type": "document", "source": source, "title": part.name}
    return {"type": "image", "source": source}


def _replayed(part: ReplyPart) -> JsonObject:
    match part:
        case Text(text):
            return {"type": "text", "text": text}
        case ToolCall(name, arguments, wire_id):
            return {"type": "tool_use", "id": wire_id, "name": name, "input": cleaned(json.loads(arguments))}
        case Opaque(data=data):
            return data
        case _:
            assert_never(part)


@define
class _Block:
    start: Json
    deltas: defaultdict[str, list[str]] = field(factory=lambda: defaultdict(list))

    def text(self, name: str) -> str:
        return string(self.start.get(name)) + "".join(self.deltas[name])


class MessagesDecoder(Decoder):
    def __init__(self, target: Target, request: Request, show: Callable[[str], None]) -> None:
        super().__init__(target, request, show)
        self._blocks: list[_Block] = []
        self._open: dict[int, _Block] = {}
        self._counts: Json = {}
        self._reason = ""
        thinking = _sent_thinking(target, request)
        # In these modes, a thinking block with text is a note for the user, and never reasoning.
        self._shows_thinking = thinking.get("display") == "updates" or thinking.get("type") == "between_tools"

    def event(self, event: Json) -> bool:
        match event.get("type"):
            case "content_block_delta":
                delta, block = event["delta"], self._open[event["index"]]
                for name in ("text", "partial_json", "thinking", "signature"):
                    if name in delta:
                        block.deltas[name].append(string(delta[name]))
                if text := delta.get("text"):
                    self.show(text)
                elif self._shows_thinking and (note := delta.get("thinking")):
                    self.emit(note)
            case "content_block_stop" if self._shows_thinking:
                if (ended := self._open.get(event["index"])) and ended.text("thinking"):
                    self.emit("\n\n")
            case "content_block_start":
                block = self._open[event["index"]] = _Block(event["content_block"])
                self._blocks.append(block)
                self.show(block.text("text"))
            case "message_start":
                self._start(event["message"])
            case "message_delta":
                self._reason = string(event["delta"].get("stop_reason")) or self._reason
                self._explain(event["delta"])
                self._count(event.get("usage"))
            case "message_stop":
                self.ended = True
                if self._reason:
                    self.finish(self._reason)
            case kind if kind == "error" or event.get("error"):
                self.fail(failures.from_event(event))
            case _:
                return False
        return True

    def complete_body(self, body: Json) -> None:
        if body.get("error"):
            self.fail(failures.from_event(body))
            return
        self._blocks = [_Block(block) for block in body["content"]]
        self._count(body.get("usage"))
        self._explain(body)
        self.finish(string(body.get("stop_reason")) or "end_turn")

    def _start(self, message: Json) -> None:
        """A message may begin with some or all of its content."""
        if self._blocks:  # A gateway retried in mid-stream. Joined, the two could run a call twice.
            raise ValueError("a second message began inside the first")
        self._blocks = [_Block(block) for block in message.get("content") or ()]
        self._reason = string(message.get("stop_reason"))
        self._count(message.get("usage"))
        self._explain(message)
        self.show("".join(block.text("text") for block in self._blocks))

    def _explain(self, ending: Json) -> None:
        match ending.get("stop_details"):
            case {"explanation": str(explanation)}:
                self.explanation = explanation
            case {"category": str(category)}:
                self.explanation = failures.filter_explanation(category, None)

    def _count(self, usage: Json | None) -> None:
        """Counts are running totals, and `null` means unchanged."""
        if not usage:
            return
        counts = self._counts = self._counts | {name: n for name, n in usage.items() if n is not None}
        self.cost = reported_cost(counts)
        thinking = count(counts, "output_tokens_details", "thinking_tokens")
        self.usage = Usage(
            count(counts, "input_tokens"),
            count(counts, "cache_read_input_tokens"),
            count(counts, "cache_creation_input_tokens"),
            max(0, count(counts, "output_tokens") - thinking),
            thinking,
        )
        if "cache_creation" in counts:
            self.hour_writes = count(counts, "cache_creation", "ephemeral_1h_input_tokens")
        elif self.request.cache_ttl == "1h":
            self.hour_writes = self.usage.cache_write

    def _joined(self) -> Iterator[_Block]:
        """Citations split a text into blocks, even in mid-sentence."""
        for kind, run in groupby(self._blocks, lambda block: block.start.get("type")):
            if kind == "text":
                yield _Block({"type": kind, "text": "".join(block.text("text") for block in run)})
            else:
                yield from run

    def parts(self) -> list[ReplyPart]:
        parts: list[ReplyPart] = []
        for block in self._joined():
            match kind := block.start.get("type"):
                case "text":
                    parts.append(Text(block.text("text")))
                case "tool_use":
                    arguments = block.text("partial_json") or arguments_text(block.start.get("input"))
                    parts.append(
                        ToolCall(block.text("name"), arguments or "{}", well_formed(block.text("id")))
                    )
                case "thinking":
                    data = {
                        "type": kind,
                        "thinking": block.text("thinking"),
                        "signature": block.text("signature"),
                    }
                    parts.append(self.opaque(data, signed=bool(data["signature"])))
                case "redacted_thinking":
                    parts.append(self.opaque({"type": kind, "data": block.text("data")}, signed=True))
        return parts
