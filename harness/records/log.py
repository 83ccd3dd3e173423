"""The records of a session's log, and the commits that hold them."""

import hashlib
import re
from typing import ClassVar, Literal, TypeAlias

from attrs import field

from harness.errors import ConfigError
from harness.records.classes import frozen
from harness.records.content import Attachment, Part, ReplyPart
from harness.records.inputs import Input, Message
from harness.records.operations import Operation, Transition
from harness.records.requests import CacheTtl, Failure, StopReason, ToolSpec
from harness.records.text import JsonObject, well_formed
from harness.records.usage import Bill

FORMAT_VERSION = 1
"""The version of the log format that this release writes."""

Rest: TypeAlias = Literal["done", "needs_approval", "waiting", "limit_reached", "stopped", "failed"]
CloseReason: TypeAlias = Literal[Rest, "parked", "detached", "copied"]
"""`parked` is `failed`, for a cause that will pass."""
Outage: TypeAlias = Literal["model", "operation"]
FallbackCause: TypeAlias = Literal["outage", "refusal", "error", "return"]
CallStatus: TypeAlias = Literal[
    "checking", "accepted", "needs_approval", "running", "completed", "failed", "canceled", "refused"
]


@frozen
class Created:
    """The first record of every log."""

    tag: ClassVar[str] = "created"
    cache_key: str
    """The key under which providers cache the session's prompts."""
    nonce: str
    """Keeps apart the operations of sessions that share an id, in two stores or one after another."""
    parent: str = ""
    """The session that runs this one as a subagent."""
    metadata: dict[str, str] = field(factory=dict, hash=False)
    """The program's names and values for this session, such as its user. The model never sees them."""

    def parent_of(self, session_id: str) -> str:
        """The parent of the session whose log begins with this record. A subagent's fork has none."""
        return self.parent if self.parent and self.cache_key == cache_key_for(session_id) else ""


@frozen
class Fork:
    """Marks that every earlier record was copied from the session `parent`."""

    tag: ClassVar[str] = "fork"
    parent: str
    turn: int
    """The parent's turn at which the fork was made."""
    nonce: str
    """Replaces the parent's nonce in operation keys."""


@frozen
class Setup:
    """The model, prompt, tools and request options in force from this record on."""

    tag: ClassVar[str] = "setup"
    model: str
    instructions: str = field(converter=well_formed)
    """The whole system prompt, including the harness's preamble."""
    tools: tuple[ToolSpec, ...] = ()
    workspace: str = ""
    effort: str | None = None
    max_output_tokens: int | None = None
    cache_ttl: CacheTtl = "5m"
    launch: JsonObject | None = None
    """The command's options, for `harness resume`. The model never sees them."""
    hooks: tuple[str, ...] = ()
    """Which of `before_call`, `after_call` and `validate_answer` the agent has."""
    amendment: str = field(default="", kw_only=True)
    """A change to the instructions. The model reads it in the conversation, so the prefix stays cached."""
    program: str = field(default="", kw_only=True)
    """The program that opened the session. Only a host of that name resumes it."""

    @property
    def validates(self) -> bool:
        """Whether an answer counts only once an `AnswerAccepted` follows it."""
        return "validate_answer" in self.hooks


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
    """The turn's number in the log."""
    summarise: Summarise | None = None
    """The part of the context to summarise; `None` for a regular turn."""
    cache_ttl: CacheTtl | None = field(default=None, kw_only=True)
    """The lifetime chosen for this request, if it is not the setup's. `auto` there means `5m`."""
    cache_items: bool = field(default=True, kw_only=True)
    """See `Request.cache_items`."""
    appends_effort: bool = field(default=False, kw_only=True)
    """Whether a new effort is sent at the end of the conversation, which keeps the cache."""
    purpose: Literal["regular", "summary"] = field(init=False)
    """`summary` if `summarise` is set, and otherwise `regular`."""

    @purpose.default
    def _purpose(self) -> Literal["regular", "summary"]:
        return "summary" if self.summarise else "regular"


@frozen
class ModelResponse:
    """How a turn ended. A turn that a crash cut short has none."""

    tag: ClassVar[str] = "model_response"
    turn: int
    """The id of the `Turn`."""
    content: tuple[ReplyPart, ...] = ()
    """The reply's text, calls and opaque blocks."""
    stop: Literal[StopReason, "failed", "interrupted"] = "end"
    """Why the reply ended."""
    bill: Bill = Bill()
    """The usage and cost of all the turn's attempts."""
    failure: Failure | None = None
    """The cause, if the turn failed."""
    context_tokens: int = 0
    """The size of the request and the reply, if the provider reported it."""
    refusal: str = ""
    """The explanation of a refusal. No model reads it."""

    @property
    def answered(self) -> bool:
        """Whether the model replied: the turn neither failed nor was interrupted."""
        return self.stop not in ("failed", "interrupted")


@frozen
class ToolCallStatus:
    """A change in a call's status.

    The first is `accepted`, `needs_approval` or `refused`, unless `checking` comes before it while a hook
    judges the call. `running` marks a placeholder, and the last holds the result.
    """

    tag: ClassVar[str] = "tool_call_status"
    call: str
    """The call's id."""
    status: CallStatus
    content: tuple[Part, ...] = ()
    """The result or placeholder that the model reads."""
    background: bool = False
    """Whether the call runs without holding up its batch."""
    unknown: bool = False
    """See `Outcome.unknown`."""
    arguments: JsonObject | None = None
    """The call's arguments from here on, if a hook or an approver has changed them."""

    @property
    def final(self) -> bool:
        """Whether the call has ended."""
        return self.status not in ("checking", "accepted", "needs_approval", "running")


@frozen
class WaitingCall:
    """A call that waits for approval inside a subagent."""

    id: str
    """The id that decides it in the subagent's session."""
    tool: str
    """The tool's name."""
    arguments: str
    """The arguments, as JSON text."""


@frozen
class Paused:
    """A subagent can do nothing more until one of the calls in `waiting` is decided."""

    tag: ClassVar[str] = "paused"
    call: str
    """The id of the call that runs the subagent."""
    session: str
    """The subagent's session."""
    waiting: tuple[WaitingCall, ...]
    """The calls that wait for approval, at any depth below."""


@frozen
class Waiting:
    """A call's tool has returned, and the call now waits for a `Completion` or for a time."""

    tag: ClassVar[str] = "waiting"
    call: str
    """The call's id."""
    until: float
    """The deadline, in seconds since the epoch."""
    what: str = ""
    """What the call waits for, in the tool's words."""
    sleep: bool = False
    """Whether the call completes at the deadline. Otherwise it fails."""


@frozen
class ServerStatus:
    """A change in a server: work that goes on after its call has completed. It is not news."""

    tag: ClassVar[str] = "server"
    call: str
    """The id of the call that started it."""
    status: Literal["running", "ending", "ended"]
    """`running` comes just before the call's result, and `ending` is durable before any signal."""
    text: str = ""
    """Why it ends. For `ended`, further lines hold its last output."""


@frozen
class AnswerAccepted:
    """The program's validator has passed the last reply."""

    tag: ClassVar[str] = "answer_accepted"


@frozen
class Notice:
    """Tells the model something about its reply or its work. A notice counts as news."""

    tag: ClassVar[str] = "notice"
    reason: Literal["length", "output", "no_answer", "last_result", "repeating", "interrupted"]
    text: str


@frozen
class Spend:
    """Usage outside a turn."""

    tag: ClassVar[str] = "spend"
    purpose: Literal["refresh", "operation"]
    bill: Bill
    call: str | None = None
    turns: int = field(default=0, kw_only=True)
    """The replies of a subagent."""
    sent_at: float | None = None
    """When a successful refresh was sent."""


@frozen
class Compaction:
    """Replaces the first `cut` items with `opening`, the summary just logged, `closing` and `messages`."""

    tag: ClassVar[str] = "compaction"
    cut: int
    opening: str
    closing: str
    tokens_left_out: int
    items_unread: int = 0
    """Items that were dropped without a summary, because its request had to shrink."""
    messages: tuple[str, ...] = ()
    """The user's messages that stay word for word, each in its tags."""
    skills: tuple[str, ...] = ()
    """The skills that `closing` names as loaded earlier."""


@frozen
class Masking:
    """Replaces old results with one line each, which starts a new prefix."""

    tag: ClassVar[str] = "masking"
    items: tuple[int, ...]
    """The results' positions in the context."""
    stubs: tuple[str, ...]
    """The line for each."""
    tokens_left_out: int


@frozen
class RecallAdded:
    """Adds the tool that reads removed context from the log, which starts a new prefix."""

    tag: ClassVar[str] = "recall_added"
    tool: ToolSpec
    """While one of the agent's own tools has its name, `_` is appended to the name."""


@frozen
class CacheMiss:
    """The provider did not read from its cache a prefix that had neither changed nor expired."""

    tag: ClassVar[str] = "cache_miss"
    tokens: int
    dollars: float | None = None
    """What the miss added to the bill, if the prices are known."""
    refreshed: bool = False
    """Whether the prefix was being refreshed. If so, this model gets no more refreshes."""

    @property
    def text(self) -> str:
        """The miss, for a person to read."""
        cost = "" if self.dollars is None else f", which cost ${self.dollars:.4f} more"
        stopped = "; refreshes do not work here, and have stopped" if self.refreshed else ""
        return f"the prompt cache missed {self.tokens:,} tokens that had not changed{cost}{stopped}"


@frozen
class Repair:
    """A rewrite of the context, which starts a new prefix.

    reasoning  drop every opaque block
    images     keep only the newest `keep` images, and say that the tool named `recall` has the others
    clip       cut every text down to `keep` tokens
    """

    tag: ClassVar[str] = "repair"
    kind: Literal["reasoning", "images", "clip"]
    keep: int = 0
    recall: str | None = None


@frozen
class Fallback:
    """Another model answers from this record on, which starts a new prefix."""

    tag: ClassVar[str] = "fallback"
    model: str
    cause: FallbackCause
    """How the model before it failed, or `return` if the session goes back to its first model."""
    message: str = ""


@frozen
class Halt:
    """Stops requests until the session is resumed or gets another message."""

    tag: ClassVar[str] = "halt"
    status: Literal["failed", "limit_reached"]
    message: str
    outage: Outage | None = None
    """The part that was unreachable, if the failure is transient. A host resumes such a session itself."""


@frozen
class Closed:
    """The session closed cleanly. A log that ends otherwise is still being written, or crashed."""

    tag: ClassVar[str] = "closed"
    reason: CloseReason
    wake_at: float | None = None
    """When the session is due to be opened again, in seconds since the epoch."""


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
    | Paused
    | Waiting
    | ServerStatus
    | AnswerAccepted
    | Notice
    | Spend
    | Compaction
    | Masking
    | RecallAdded
    | CacheMiss
    | Repair
    | Fallback
    | Halt
    | Closed
)
"""Any record of a log."""


@frozen
class Commit:
    """Records that are stored all or not at all. They are numbered `seq`, `seq + 1`, ..., from 1."""

    seq: int
    """The sequence number of the first record."""
    at: float
    """The time of the commit, in seconds since the epoch."""
    records: tuple[Record, ...]
    """The records, in order."""

    @property
    def last_seq(self) -> int:
        """The sequence number of the last record."""
        return self.seq + len(self.records) - 1


def attachments_in(record: Record) -> list[Attachment]:
    match record:
        case Input(payload=Message(content=content, history=history)):
            parts = (*(part for message in history for part in message.parts), *content)
            return [part for part in parts if isinstance(part, Attachment)]
        case ToolCallStatus(content=content):
            return [part for part in content if isinstance(part, Attachment)]
    return []


def cache_key_for(session_id: str) -> str:
    """The `Created.cache_key` of a session that is not a fork. A fork keeps that of its original."""
    return hashlib.sha256(session_id.encode()).hexdigest()[:32]


def check_session_id(session_id: str) -> str:
    """Return `session_id` if it is a legal session id.

    Raises:
        ConfigError: It is not.
    """
    if not (isinstance(session_id, str) and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:@-]{0,127}", session_id)):
        raise ConfigError(
            f"{session_id!r:.150} is not a session id: use up to 128 letters, digits and ._-:@, "
            "starting with a letter or digit"
        )
    return session_id
