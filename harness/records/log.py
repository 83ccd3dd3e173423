"""The records of a session's log, and the commits that hold them."""

import re
from typing import ClassVar, Literal, TypeAlias

from attrs import field, frozen

from harness.errors import ConfigError
from harness.records.content import Image, Part, ReplyPart
from harness.records.inputs import Input, Message
from harness.records.operations import Operation, Transition
from harness.records.requests import CacheTtl, Failure, StopReason, ToolSpec
from harness.records.text import JsonObject, well_formed
from harness.records.usage import Bill

FORMAT_VERSION = 1

Rest: TypeAlias = Literal["done", "needs_approval", "limit_reached", "stopped", "failed"]
CloseReason: TypeAlias = Literal[Rest, "detached", "copied"]
CallStatus: TypeAlias = Literal[
    "accepted", "needs_approval", "running", "completed", "failed", "canceled", "refused"
]


@frozen
class Created:
    """The first record of every log."""

    tag: ClassVar[str] = "created"
    cache_key: str
    nonce: str
    """Keeps apart the operations of sessions that share an id, in two stores or one after another."""
    parent: str = ""
    """The session that runs this one as a subagent."""


@frozen
class Fork:
    """All before this was copied from `parent`."""

    tag: ClassVar[str] = "fork"
    parent: str
    turn: int
    nonce: str


@frozen
class Setup:
    tag: ClassVar[str] = "setup"
    model: str
    instructions: str = field(converter=well_formed)
    """The whole system prompt, our preamble included."""
    tools: tuple[ToolSpec, ...] = ()
    workspace: str = ""
    effort: str | None = None
    max_output_tokens: int | None = None
    cache_ttl: CacheTtl = "5m"
    launch: JsonObject | None = None
    """The command's options, for `harness resume`. The model never sees them."""


@frozen
class Summarise:
    """A summary request: the context's first item, its items `start:end`, then `prompt`."""

    start: int
    end: int
    prompt: str
    cut: int
    """How many items the summary is to replace."""


@frozen
class Turn:
    """Logged before a request leaves. A regular turn commits all that was staged."""

    tag: ClassVar[str] = "turn"
    id: int
    summarise: Summarise | None = None
    purpose: Literal["regular", "summary"] = field(init=False)

    @purpose.default
    def _purpose(self) -> Literal["regular", "summary"]:
        return "summary" if self.summarise else "regular"


@frozen
class ModelResponse:
    """How a turn ended. A turn that a crash cut short has none."""

    tag: ClassVar[str] = "model_response"
    turn: int
    content: tuple[ReplyPart, ...] = ()
    stop: Literal[StopReason, "failed", "interrupted"] = "end"
    bill: Bill = Bill()
    """Of all its attempts."""
    failure: Failure | None = None
    context_tokens: int = 0
    """The size of the request and the reply, if the provider reported it."""

    @property
    def answered(self) -> bool:
        return self.stop not in ("failed", "interrupted")


@frozen
class ToolCallStatus:
    """First `accepted`, `needs_approval` or `refused`; `running` for a placeholder; then the result."""

    tag: ClassVar[str] = "tool_call_status"
    call: str
    status: CallStatus
    content: tuple[Part, ...] = ()
    background: bool = False

    @property
    def final(self) -> bool:
        return self.status not in ("accepted", "needs_approval", "running")


@frozen
class Notice:
    """The harness tells the model what was wrong with its reply. It is news."""

    tag: ClassVar[str] = "notice"
    reason: Literal["length", "output"]
    text: str


@frozen
class Spend:
    """Usage outside a turn."""

    tag: ClassVar[str] = "spend"
    purpose: Literal["refresh", "operation"]
    bill: Bill
    call: str | None = None
    sent_at: float | None = None
    """When a refresh left, if it worked."""


@frozen
class Compaction:
    """The first `cut` items give way to `opening`, the summary just logged, and `closing`."""

    tag: ClassVar[str] = "compaction"
    cut: int
    opening: str
    closing: str
    tokens_left_out: int
    items_unread: int = 0
    """Items that were dropped without a summary, because its request had to shrink."""


@frozen
class Repair:
    """A rewrite of the context, which starts a new prefix.

    reasoning  drop every opaque block
    images     keep only the newest `keep` images
    clip       cut every text down to `keep` tokens
    """

    tag: ClassVar[str] = "repair"
    kind: Literal["reasoning", "images", "clip"]
    keep: int = 0


@frozen
class Halt:
    """The session asks the model nothing more until it is opened again or, if `failed`, sent more."""

    tag: ClassVar[str] = "halt"
    status: Literal["failed", "limit_reached"]
    message: str


@frozen
class Closed:
    tag: ClassVar[str] = "closed"
    reason: CloseReason


Record: TypeAlias = (
    Created
    | Fork
    | Setup
    | Input
    | Turn
    | ModelResponse
    | ToolCallStatus
    | Operation
    | Transition
    | Notice
    | Spend
    | Compaction
    | Repair
    | Halt
    | Closed
)


@frozen
class Commit:
    """Records that are stored all or not at all. They are numbered `seq`, `seq + 1`, ..., from 1."""

    seq: int
    at: float
    """In seconds since the epoch."""
    records: tuple[Record, ...]

    @property
    def last_seq(self) -> int:
        return self.seq + len(self.records) - 1


def images_in(record: Record) -> list[Image]:
    match record:
        case Input(payload=Message(content=content)) | ToolCallStatus(content=content):
            return [part for part in content if isinstance(part, Image)]
    return []


def check_session_id(session_id: str) -> str:
    if not (isinstance(session_id, str) and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:@-]{0,127}", session_id)):
        raise ConfigError(
            f"{session_id!r:.150} is not a session id: use up to 128 letters, digits and ._-:@, "
            "starting with a letter or digit"
        )
    return session_id
