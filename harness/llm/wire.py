"""The encoder and decoder base classes of the wire protocols. Neither does any I/O.

- A body depends only on the request, never on earlier requests.
- An encoder keeps only the items of its last request. If the next request extends that one, only the new
  items are encoded; the old ones are compared by identity and their bytes reused.
- A decoder raises one of `MALFORMED` for an event of the wrong shape, and ignores unknown event types.
"""

import base64
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from attrs import field

from harness.core.prompts import text_file
from harness.llm.dialects import Dialect, Family, family_of
from harness.llm.inline_reasoning import ReasoningFilter, split_reasoning
from harness.records.classes import frozen
from harness.records.content import PDF, Attachment, Document, Opaque, Part, ReplyPart, Text
from harness.records.requests import AssistantItem, Failure, Item, Reply, Request, ResultItem, StopReason
from harness.records.text import JsonObject, dumps, well_formed
from harness.records.usage import Usage

Json: TypeAlias = dict[str, Any]
Blobs: TypeAlias = Mapping[str, bytes]
E = TypeVar("E")

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
MAX_OPAQUE_DEPTH = 32

_REASONS: dict[StopReason, str] = {
    "end": "stop tool_calls tool_call function_call end_turn tool_use stop_sequence pause_turn compaction "
    "eos eos_token end complete completed",
    "length": "length model_length max_tokens max_output_tokens model_context_window_exceeded",
    "refusal": "refusal content_filter content_filtered guardrail_intervened sensitive safety recitation "
    "blocklist prohibited_content spii",
}
_STOPS = {reason: stop for stop, reasons in _REASONS.items() for reason in reasons.split()}
"""Gateways pass on their upstream's own words, so every protocol accepts all of them."""


@frozen
class Target:
    """The provider, model and dialect that a request body is encoded for."""

    provider: str
    model: str
    dialect: Dialect = field(repr=False)
    body: JsonObject = field(repr=False, hash=False)
    """Extra fields from the user."""

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def family(self) -> Family:
        return family_of(self.model)


class History(ABC, Generic[E]):
    """Joins encoded items into the body's list of messages."""

    @abstractmethod
    def add(self, item: Item, encoded: E) -> None: ...

    @abstractmethod
    def pieces(self, request: Request) -> list[bytes]:
        """Return the bytes between the encoder's `opening` and the closing bracket."""


class Encoder(ABC, Generic[E]):
    """Turns one session's requests into bodies, encoding each item once, as an `E`."""

    refresh_fields: ClassVar[JsonObject] = {}
    """The fields that make a request refresh the cache without output, if the protocol allows that."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._items: tuple[Item, ...] = ()
        self._encoded: list[E] = []
        self._history = self.history()
        self._options: object = None
        self._head = b""

    def images(self, request: Request) -> set[str]:
        """Return the hashes of the blobs that `encode` needs for this request."""
        if self._is_extended_by(request.items):
            fresh: Sequence[Item] = request.items[len(self._items) :]
        else:
            known = set(map(id, self._items))
            fresh = [item for item in request.items if id(item) not in known]
        return {part.sha256 for item in fresh for part in item.content if isinstance(part, Attachment)}

    def encode(self, request: Request, blobs: Blobs) -> bytes:
        """Return the JSON body of `request`. `blobs` must contain every hash from `images`."""
        items = request.items
        if self._is_extended_by(items):
            fresh = items[len(self._items) :]
            encoded = [self.item(item, blobs) for item in fresh]
        else:
            fresh, known = items, dict(zip(map(id, self._items), self._encoded, strict=True))
            encoded = [known.get(id(item)) or self.item(item, blobs) for item in items]
            self._encoded, self._history = [], self.history()
        for item, each in zip(fresh, encoded, strict=True):
            self._history.add(item, each)
        self._encoded += encoded
        self._items = items
        return b"".join([self._head_of(request), *self._history.pieces(request), b"]}"])

    def headers(self, request: Request, headers: Mapping[str, str]) -> Mapping[str, str]:
        """Return `headers`, with any that this request's body needs."""
        return headers

    def objection(self, request: Request) -> str | None:
        """Return why the host is sure to refuse this request, and the remedy."""
        return None

    def output_limit(self, request: Request) -> int:
        """Return the output token limit that the body carries, or 0 if there is none."""
        fields = merged(self.fields(request), self.target.body)
        return max(count(fields, f"max_{kind}tokens") for kind in ("", "output_", "completion_"))

    def _is_extended_by(self, items: tuple[Item, ...]) -> bool:
        # Tuples compare by identity first, so this reads no content.
        return items[: len(self._items)] == self._items

    def _head_of(self, request: Request) -> bytes:
        options = (
            (request.instructions, request.tools, request.cache_key, request.cache_ttl),
            (request.cache_items, request.earlier_efforts),
            (request.purpose, request.effort, request.max_output_tokens),
        )
        if options != self._options:
            fields = merged(self.fields(request), self.target.body)
            if request.purpose == "refresh":
                fields = merged(fields, self.refresh_fields)
            self._head = b"%b,%b" % (dumps(cleaned(fields))[:-1], self.opening(request))
            self._options = options
        return self._head

    def own_parts(self, item: AssistantItem) -> list[ReplyPart]:
        """Return a reply's parts, without other models' opaque parts or any trailing ones.

        Reasoning that came inside the text goes back there.
        """
        name = self.target.name
        parts: list[ReplyPart] = []
        thought = ""
        for part in item.content:
            match part:
                case Opaque(origin) if origin != name:
                    pass
                case Opaque(data={"inline": str(text)}):
                    thought = text
                case Text(text) if thought:
                    parts.append(Text(thought + text))
                    thought = ""
                case _:
                    parts += [Text(thought), part] if thought else [part]
                    thought = ""
        while parts and isinstance(parts[-1], Opaque):
            parts.pop()
        return parts

    @abstractmethod
    def fields(self, request: Request) -> Json:
        """Return every body field except the history. Fields set to `None` are omitted."""

    @abstractmethod
    def opening(self, request: Request) -> bytes:
        """Return the bytes from the history field's name up to its first item."""

    @abstractmethod
    def item(self, item: Item, blobs: Blobs) -> E: ...

    @abstractmethod
    def history(self) -> History[E]:
        """Return an empty history."""


class Decoder(ABC):
    """Decodes one reply, passing its text to `show` as it arrives."""

    def __init__(self, target: Target, request: Request, show: Callable[[str], None]) -> None:
        self.target = target
        self.request = request
        self.usage: Usage | None = None
        self.cost: float | None = None
        """The cost in dollars, if the provider reported it."""
        self.explanation = ""
        """Why the model or the provider refused. It counts only if the reply ends as a refusal."""
        self.truncates = target.dialect.truncates
        """Whether the host is known to cut long prompts without an error."""
        self.template_may_open_reasoning = False
        self.hour_writes = 0
        """The number of tokens written to the one-hour cache."""
        self.stop: StopReason | None = None
        """Set when the reply is complete."""
        self.failure: Failure | None = None
        self.ended = False
        """Whether the stream has finished or failed."""
        self._show = show
        self._high_surrogate = ""
        self._filter = ReasoningFilter()

    @abstractmethod
    def event(self, event: Json) -> bool:
        """Decode one stream event, and return whether it was more than a keep-alive."""

    @abstractmethod
    def complete_body(self, body: Json) -> None:
        """Decode a reply that was not streamed."""

    @abstractmethod
    def parts(self) -> list[ReplyPart]: ...

    def done(self) -> None:
        """Note the `[DONE]` that ends some streams."""
        self.ended = True

    def reply(self) -> Reply | None:
        if self.stop is None:
            return None
        self.emit(self._filter.flush())
        self.emit("")
        parts = self.parts()
        for index, part in enumerate(parts):
            if isinstance(part, Text):
                thought, text = split_reasoning(part.text, opened=self.template_may_open_reasoning)
                if thought:
                    parts[index : index + 1] = self.opaque({"inline": thought}, signed=False), Text(text)
                break
        kept = (part for part in parts if not isinstance(part, Text) or part.text.strip())
        return Reply(
            tuple(kept), self.stop, self.usage, refusal=self.explanation if self.stop == "refusal" else ""
        )

    def finish(self, reason: str) -> None:
        """End the reply for the provider's `reason`. An unknown one may be any fault, so it is retried."""
        self.stop = _STOPS.get(reason.partition(":")[0].strip().lower())
        if self.stop is None:
            self.fail(Failure("retryable", f"the reply ended with {reason!r}"))

    def fail(self, failure: Failure) -> None:
        self.failure, self.ended = failure, True

    def show(self, delta: str) -> None:
        """Emit the reply's text, without any reasoning that leads it."""
        if text := self._filter.feed(delta):
            self.emit(text)

    def emit(self, delta: str) -> None:
        """Emit text, holding back a trailing high surrogate until the next delta."""
        text, self._high_surrogate = self._high_surrogate + delta, ""
        if delta and "\ud800" <= delta[-1] <= "\udbff":
            text, self._high_surrogate = text[:-1], text[-1]
        if text:
            self._show(well_formed(text))

    def opaque(self, data: Json, *, signed: bool) -> Opaque:
        _check_depth(data, MAX_OPAQUE_DEPTH)
        return Opaque(self.target.name, cleaned(data), signed)


def _check_depth(value: object, max_depth: int) -> None:
    if isinstance(value, dict | list):
        if not max_depth:
            raise ValueError(f"a block nests deeper than {MAX_OPAQUE_DEPTH} levels")
        for inner in value.values() if isinstance(value, dict) else value:
            _check_depth(inner, max_depth - 1)


def cleaned(value: object) -> Any:
    """Return a copy that any JSON parser accepts: no lone surrogates, and `null` for NaN and infinity."""
    return json.loads(well_formed(json.dumps(value, ensure_ascii=False)), parse_constant=lambda _: None)


def merged(base: JsonObject, changes: JsonObject) -> Json:
    """Merge recursively: objects are merged, other values replace, and `None` removes a field."""
    result = dict(base)
    for name, value in changes.items():
        old = result.get(name)
        result[name] = merged(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return {name: value for name, value in result.items() if value is not None}


def string(value: object) -> str:
    """Return a string field, or "" for `None`. Raises `TypeError` for other types."""
    if value is None or isinstance(value, str):
        return value or ""
    raise TypeError(f"expected text, not {type(value).__name__}")


def count(holder: object, *path: str) -> int:
    """Return the token count at `path`. A missing or absurd count is 0, which is better than losing the
    reply.
    """
    for name in path:
        holder = holder.get(name) if isinstance(holder, dict) else None
    return int(holder) if isinstance(holder, int | float) and 0 < holder < 2**53 else 0


def arguments_text(value: object) -> str:
    """Return a call's arguments as JSON text. Some servers send an object instead."""
    return string(value) if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def is_pdf(part: object) -> bool:
    return isinstance(part, Document) and part.media_type == PDF


def inlined(parts: Sequence[Part], blobs: Blobs) -> list[Part]:
    """Replace each text file by its text, which every model takes."""
    return [
        Text(text_file(part.name, blobs[part.sha256].decode(errors="replace")))
        if isinstance(part, Document) and not is_pdf(part)
        else part
        for part in parts
    ]


def non_blank(parts: Sequence[Part]) -> list[Part]:
    """Drop blank text but keep at least one part, as providers reject blank blocks and empty messages."""
    return [part for part in parts if isinstance(part, Attachment) or part.text.strip()] or [Text("(empty)")]


def plain_message(item: Item) -> bytes:
    """The text, in JSON, of a message or a reply that has no other part and is not blank. Otherwise empty.

    Each opening of a session encodes its whole context, and most items are of this kind.
    """
    if len(item.content) != 1 or isinstance(item, ResultItem):
        return b""
    part = item.content[0]
    return dumps(part.text) if isinstance(part, Text) and part.text.strip() else b""


def base64_of(image: Attachment, blobs: Blobs) -> str:
    return base64.b64encode(blobs[image.sha256]).decode()


def data_url(image: Attachment, blobs: Blobs) -> str:
    return f"data:{image.media_type};base64,{base64_of(image, blobs)}"


def json_items(values: Sequence[object]) -> bytes:
    """Encode the values as a JSON array without its brackets."""
    return dumps(values)[1:-1]


def split_usage(prompt: int, cached: int, written: int, output: int, reasoning: int) -> Usage:
    """Build a `Usage` from OpenAI-style totals, which include cached and reasoning tokens."""
    if cached <= prompt < cached + written:  # Gemini's cache is written and read by the same request.
        written = prompt - cached
    return Usage(max(0, prompt - cached - written), cached, written, max(0, output - reasoning), reasoning)


def reported_cost(usage: Json) -> float | None:
    """Return the dollars that an OpenAI-style `usage` says were charged."""
    match usage:
        # With the user's own upstream key, OpenRouter charges only its fee, and the upstream the rest.
        case {"is_byok": True, "cost": fee, "cost_details": {"upstream_inference_cost": upstream}}:
            amounts, unit = [fee, upstream], 1.0
        case {"cost": {"total_cost": amount}} | {"cost": amount}:
            amounts, unit = [amount], 1.0
        case {"cost_in_usd_ticks": amount}:
            amounts, unit = [amount], 1e-10
        case _:
            return None
    valid = all(type(each) in (int, float) and 0 <= each < 2**53 for each in amounts)
    return math.fsum(amounts) * unit if valid else None
