"""What a model is asked and what it answers, in no provider's format."""

from typing import Literal, TypeAlias

from attrs import field, frozen

from harness.records.content import Part, ReplyPart, text_of
from harness.records.text import JsonObject, well_formed
from harness.records.usage import Usage

Purpose: TypeAlias = Literal["regular", "summary", "refresh"]
StopReason: TypeAlias = Literal["end", "length", "refusal"]
FailureKind: TypeAlias = Literal["retryable", "final", "overflow", "reasoning", "images"]
CacheTtl: TypeAlias = Literal["5m", "1h"]


@frozen
class ToolSpec:
    name: str
    description: str = field(converter=well_formed)
    parameters: JsonObject
    """A JSON Schema for an object."""


@frozen
class UserItem:
    """A message, a heartbeat, a notice, a summary or a fenced late result."""

    content: tuple[Part, ...]

    @property
    def text(self) -> str:
        return text_of(self.content)


@frozen
class AssistantItem:
    """A reply. It holds text or a call, no blank text, and only arguments that are a JSON object."""

    content: tuple[ReplyPart, ...]

    @property
    def text(self) -> str:
        return text_of(self.content)


@frozen
class ResultItem:
    """A call's only direct answer. Those of one reply follow it at once, in call order."""

    wire_id: str
    content: tuple[Part, ...]
    failed: bool = False

    @property
    def text(self) -> str:
        return text_of(self.content)


Item: TypeAlias = UserItem | AssistantItem | ResultItem


@frozen
class Request:
    """An item that an earlier request held is the same object here, so adapters can encode it once."""

    model: str
    instructions: str
    tools: tuple[ToolSpec, ...]
    items: tuple[Item, ...]
    cache_key: str
    purpose: Purpose = "regular"
    """A `refresh` repeats the last request only to keep it cached, and wants no output."""
    effort: str | None = None
    max_output_tokens: int | None = None
    cache_ttl: CacheTtl = "5m"


@frozen
class Reply:
    content: tuple[ReplyPart, ...]
    stop: StopReason = "end"
    usage: Usage | None = None
    cost: float | None = None
    """In dollars, if the model's prices are known."""


@frozen
class Failure:
    """One failed attempt at a request."""

    kind: FailureKind
    """`overflow`: the request exceeds the window. `reasoning`, `images`: such parts of it were refused."""
    message: str = field(converter=well_formed)
    retry_after: float | None = None
    """Seconds, if the provider named them."""
    billable: bool = False
    """The provider had begun to answer."""
    usage: Usage | None = None
    cost: float | None = None


@frozen
class Refresh:
    """A model's offer to keep a prefix cached without producing output."""

    lifetime: float
    """Seconds that an entry lives, from the start of the last request that used it."""
    per_miss: float
    """How many refreshes cost as much as one miss adds."""
    min_tokens: int = 1024
    """A shorter prefix is never cached."""


@frozen
class ModelInfo:
    window: int = 128_000
    priced: bool = False
    refresh: Refresh | None = None
