"""Model requests and replies, independent of any provider's format."""

from typing import Literal, TypeAlias

from attrs import field

from harness.records.classes import frozen
from harness.records.content import Part, ReplyPart, text_of
from harness.records.text import JsonObject, well_formed
from harness.records.usage import Usage

Purpose: TypeAlias = Literal["regular", "summary", "refresh"]
StopReason: TypeAlias = Literal["end", "length", "refusal"]
FailureKind: TypeAlias = Literal["retryable", "final", "overflow", "reasoning", "images"]
CacheTtl: TypeAlias = Literal["auto", "5m", "1h", "off"]


@frozen
class ToolSpec:
    """A tool's name, description and parameters, as the model sees them."""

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
        """The text parts, joined by blank lines."""
        return text_of(self.content)


@frozen
class AssistantItem:
    """A reply. It holds text or a call, no blank text, and only arguments that are a JSON object."""

    content: tuple[ReplyPart, ...]

    @property
    def text(self) -> str:
        """The text parts, joined by blank lines."""
        return text_of(self.content)


@frozen
class ResultItem:
    """A call's only direct result. The results for one reply follow it immediately, in call order."""

    wire_id: str
    """The provider's id for the call."""
    content: tuple[Part, ...]
    failed: bool = False
    """Whether the result reports an error."""

    @property
    def text(self) -> str:
        """The text parts, joined by blank lines."""
        return text_of(self.content)


Item: TypeAlias = UserItem | AssistantItem | ResultItem
"""One entry in a request's context: a user's message, a reply or a call's result."""


@frozen
class Request:
    """One request to a model.

    An item that an earlier request held is the same object here, so adapters can encode it once.
    """

    model: str
    instructions: str
    """The whole system prompt."""
    tools: tuple[ToolSpec, ...]
    items: tuple[Item, ...]
    """The conversation, oldest first."""
    cache_key: str
    """The key under which the provider may cache the prompt."""
    purpose: Purpose = "regular"
    """A `refresh` repeats the last request only to keep it cached, and wants no output."""
    effort: str | None = None
    max_output_tokens: int | None = None
    cache_ttl: CacheTtl = "5m"
    cache_items: bool = True
    """If false, no later request is likely to read `items`, so only the instructions and tools are cached."""
    earlier_efforts: tuple[tuple[int, str | None], ...] = ()
    """Each change of effort within this prefix: after how many items it came, and the effort before it."""


@frozen
class Reply:
    """A model's complete answer to one request."""

    content: tuple[ReplyPart, ...]
    stop: StopReason = "end"
    """Why the reply ended."""
    usage: Usage | None = None
    """The token counts, if the provider reported them."""
    cost: float | None = None
    """The cost in dollars, if the model's prices are known."""
    refusal: str = field(default="", converter=well_formed)
    """The model's or the provider's explanation of a refusal. It is not part of the text."""


@frozen
class Failure:
    """One failed attempt at a request."""

    kind: FailureKind
    """`retryable`: try again. `final`: do not. `overflow`: the request exceeds the window. `reasoning`,
    `images`: those parts of the request were refused.
    """
    message: str = field(converter=well_formed)
    """The cause, for a person to read."""
    retry_after: float | None = None
    """The seconds to wait before a retry, if the provider said."""
    billable: bool = False
    """Whether the provider had begun to answer."""
    usage: Usage | None = None
    """The token counts, if the provider reported them."""
    cost: float | None = None
    """The cost in dollars, if known."""
    unreachable: bool = False
    """Whether no server answered at all. If none ever has, the address may be wrong, and retries are few."""
    rate_limited: bool = False
    """Whether the provider asked for fewer requests, as HTTP 429 does."""


@frozen
class Refresh:
    """A model's offer to keep a prefix cached without producing output."""

    lifetime: float
    """Seconds that an entry lives, from the start of the last request that used it."""
    per_miss: float
    """How many refreshes cost as much as one miss adds."""
    min_tokens: int = 1024
    """A shorter prefix is never cached."""


@frozen(kw_only=True)
class Rates:
    """The prices that a session plans with, in dollars per million tokens. By default, typical ratios."""

    input: float = 1.0
    read: float = 0.1
    """The price of reading a token from the cache."""
    write: float = 1.25
    """The price of writing a token to the cache, for `lifetime`."""
    output: float = 5.0
    hour_write: float | None = None
    """The price of writing a token for an hour, if a request can ask for that."""
    lifetime: float | None = None
    """Seconds that a cache entry is sure to live, if the provider says."""
    step: int | None = None
    """The prompt size above which tokens cost more."""


@frozen
class ModelInfo:
    """The facts about a model that a session plans with."""

    window: int = 128_000
    """The context window, in tokens."""
    priced: bool = False
    """Whether replies carry a cost."""
    refresh: Refresh | None = None
    """The model's offer to keep its cache warm, if any."""
    rates: Rates = Rates()
    """Decides when old context is removed, and which cache lifetime is bought."""
    appends_effort: bool = False
    """Whether the model uses `Request.earlier_efforts` to keep its cache through a change of effort."""
