"""What the wire protocols share: an encoder and a decoder, both pure.

- A body depends only on the request, never on what its encoder saw before.
- An encoder holds the items of its last request and no others. For a request that extends that one, it
  touches only the new items; the old ones are compared by address and their bytes joined.
- A decoder raises one of `MALFORMED` for an event of the wrong shape, and passes over unknown kinds.
"""

import base64
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from attrs import field, frozen

from harness.records.content import Image, Opaque, Part, ReplyPart, Text
from harness.records.requests import AssistantItem, Failure, Item, Reply, Request, StopReason
from harness.records.text import JsonObject, dumps, well_formed
from harness.records.usage import Usage

Json: TypeAlias = dict[str, Any]
Blobs: TypeAlias = Mapping[str, bytes]
E = TypeVar("E")

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
MAX_OPAQUE_DEPTH = 32


@frozen
class Target:
    """Whom a body is for."""

    provider: str
    model: str
    host: str
    body: JsonObject = field(repr=False, hash=False)
    """The user's own fields."""

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"


class History(ABC, Generic[E]):
    """Lays out encoded items, one after another."""

    @abstractmethod
    def add(self, item: Item, encoded: E) -> None: ...

    @abstractmethod
    def pieces(self, request: Request) -> list[bytes]:
        """What stands between the encoder's opening and the closing bracket."""


class Encoder(ABC, Generic[E]):
    """Turns one session's requests into bodies, encoding each item once, as an `E`."""

    refresh_fields: ClassVar[JsonObject] = {}
    """What turns a request into one that produces no output, where the protocol has that."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._items: tuple[Item, ...] = ()
        self._encoded: list[E] = []
        self._history = self.history()
        self._options: object = None
        self._head = b""

    def images(self, request: Request) -> set[str]:
        """The hashes that `encode` will look up."""
        if self._is_extended_by(request.items):
            fresh: Sequence[Item] = request.items[len(self._items) :]
        else:
            known = set(map(id, self._items))
            fresh = [item for item in request.items if id(item) not in known]
        return {part.sha256 for item in fresh for part in item.content if isinstance(part, Image)}

    def encode(self, request: Request, blobs: Blobs) -> bytes:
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

    def output_limit(self, request: Request) -> int:
        """As it is sent, or 0."""
        fields = merged(self.fields(request), self.target.body)
        return max(count(fields, f"max_{kind}tokens") for kind in ("", "output_", "completion_"))

    def _is_extended_by(self, items: tuple[Item, ...]) -> bool:
        # Tuples compare by identity first, so this reads no content.
        return items[: len(self._items)] == self._items

    def _head_of(self, request: Request) -> bytes:
        options = (
            (request.instructions, request.tools, request.cache_key, request.cache_ttl),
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
        """A reply without other models' blocks, and without blocks that nothing follows."""
        name = self.target.name
        parts = [part for part in item.content if not isinstance(part, Opaque) or part.origin == name]
        while parts and isinstance(parts[-1], Opaque):
            parts.pop()
        return parts

    @abstractmethod
    def fields(self, request: Request) -> Json:
        """All of the body but the history. A field that is `None` is left out."""

    @abstractmethod
    def opening(self, request: Request) -> bytes:
        """From the name of the history's field to its first item."""

    @abstractmethod
    def item(self, item: Item, blobs: Blobs) -> E: ...

    @abstractmethod
    def history(self) -> History[E]:
        """An empty one."""


class Decoder(ABC):
    """Reads one reply."""

    def __init__(self, origin: str, request: Request, show: Callable[[str], None]) -> None:
        self.origin = origin
        self.request = request
        self.usage: Usage | None = None
        self.hour_writes = 0
        """How many of the cache writes last an hour."""
        self.stop: StopReason | None = None
        """Set once the reply is whole."""
        self.failure: Failure | None = None
        self.ended = False
        """Nothing more is to come."""
        self._show = show
        self._half = ""

    @abstractmethod
    def event(self, event: Json) -> bool:
        """Take one event of a stream. Say whether it was more than a keep-alive."""

    @abstractmethod
    def whole(self, body: Json) -> None:
        """Take a reply that was not streamed."""

    @abstractmethod
    def parts(self) -> list[ReplyPart]: ...

    def reply(self) -> Reply | None:
        if self.stop is None:
            return None
        self.show("")
        parts = (part for part in self.parts() if not isinstance(part, Text) or part.text.strip())
        return Reply(tuple(parts), self.stop, self.usage)

    def fail(self, failure: Failure) -> None:
        self.failure, self.ended = failure, True

    def show(self, delta: str) -> None:
        """Pass text on, holding back half a surrogate pair until the next delta."""
        text, self._half = self._half + delta, ""
        if delta and "\ud800" <= delta[-1] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        if text:
            self._show(well_formed(text))

    def opaque(self, data: Json, *, signed: bool) -> Opaque:
        _check_depth(data, MAX_OPAQUE_DEPTH)
        return Opaque(self.origin, cleaned(data), signed)


def _check_depth(value: object, room: int) -> None:
    if isinstance(value, dict | list):
        if not room:
            raise ValueError(f"a block nests deeper than {MAX_OPAQUE_DEPTH} levels")
        for inner in value.values() if isinstance(value, dict) else value:
            _check_depth(inner, room - 1)


def cleaned(value: object) -> Any:
    """A copy that any JSON parser reads: no half surrogate pair, and `null` for NaN and infinity."""
    return json.loads(well_formed(json.dumps(value, ensure_ascii=False)), parse_constant=lambda _: None)


def merged(base: JsonObject, changes: JsonObject) -> Json:
    """Objects merge, other values replace, and `None` removes."""
    result = dict(base)
    for name, value in changes.items():
        old = result.get(name)
        result[name] = merged(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return {name: value for name, value in result.items() if value is not None}


def string(value: object) -> str:
    """A field that holds text or nothing."""
    if value is None or isinstance(value, str):
        return value or ""
    raise TypeError(f"expected text, not {type(value).__name__}")


def count(holder: object, *path: str) -> int:
    """A token count. One that is absent or absurd is 0, since it is no reason to lose a reply."""
    for name in path:
        holder = holder.get(name) if isinstance(holder, dict) else None
    return int(holder) if isinstance(holder, int | float) and 0 < holder < 2**53 else 0


def arguments_text(value: object) -> str:
    """Some servers send arguments as an object, and not as its text."""
    return string(value) if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def visible(parts: Sequence[Part]) -> list[Part]:
    """Providers refuse blank blocks and empty messages."""
    return [part for part in parts if isinstance(part, Image) or part.text.strip()] or [Text("(empty)")]


def base64_of(image: Image, blobs: Blobs) -> str:
    return base64.b64encode(blobs[image.sha256]).decode()


def data_url(image: Image, blobs: Blobs) -> str:
    return f"data:{image.media_type};base64,{base64_of(image, blobs)}"


def listed(values: Sequence[object]) -> bytes:
    """The values as JSON, with commas between."""
    return dumps(values)[1:-1]


def split_usage(prompt: int, cached: int, written: int, output: int, reasoning: int) -> Usage:
    """From totals that include their details, as OpenAI's do."""
    return Usage(max(0, prompt - cached - written), cached, written, max(0, output - reasoning), reasoning)
