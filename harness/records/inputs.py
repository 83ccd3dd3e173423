"""The inputs that a session accepts."""

from typing import ClassVar, Literal, TypeAlias

from attrs import field

from harness.records.classes import frozen
from harness.records.content import Part
from harness.records.messages import ChatMessage
from harness.records.text import JsonObject

InputKind: TypeAlias = Literal["external", "control", "crash"]


@frozen
class Message:
    """A message for the model."""

    tag: ClassVar[str] = "message"
    content: tuple[Part, ...]
    """The message's text and images."""
    interrupt: bool = False
    """Whether to drop the request in flight instead of waiting for its reply."""
    history: tuple[ChatMessage, ...] = ()
    """The conversation before this message. Only a session's first message has one."""
    metadata: dict[str, str] = field(factory=dict, hash=False)
    """The metadata that the session has, or is to be created with. It is logged in `Created`, not here."""


@frozen
class HardStop:
    """Cancel the request and every operation, then close."""

    tag: ClassVar[str] = "hard"
    reason: str = ""
    abandoned: bool = False
    """The caller was cancelled or raised. Calls that are safe to repeat are kept for a resume."""
    servers: bool = False
    """Also end the session's servers, which otherwise live through a stop."""


@frozen
class StopWhenIdle:
    """Close once the session rests."""

    tag: ClassVar[str] = "when_idle"


@frozen
class Resume:
    """Continue a session that was stopped, has failed or has reached a limit."""

    tag: ClassVar[str] = "resume"
    automatic: bool = False
    """A retry after an outage, which restarts a parked session and no other."""


@frozen
class Heartbeat:
    """Wakes a model that has slept on running calls. `text` reports on them."""

    tag: ClassVar[str] = "heartbeat"
    text: str


@frozen
class Note:
    """Tells the model of something that happened outside the session. It is read with the next turn."""

    tag: ClassVar[str] = "note"
    text: str


@frozen
class Configure:
    """Change the model or its reasoning effort from the next turn on. `None` leaves one as it is."""

    tag: ClassVar[str] = "settings"
    model: str | None = None
    effort: str | None = None
    private: bool = False
    """Whether the model was given as an object, so that its name alone does not say where it is served."""


@frozen
class Cancel:
    """Cancel the call whose id is `call`. The model reads `reason`."""

    tag: ClassVar[str] = "cancel"
    call: str
    reason: str = ""


@frozen
class Approval:
    """Approve or deny the call whose id is `call`. The model reads the `reason` for a denial."""

    tag: ClassVar[str] = "approval"
    call: str
    approved: bool
    reason: str = ""
    arguments: JsonObject | None = None
    """The arguments to run the call with, if the approver gave any."""
    by: str = ""
    """Who decided, as the sender named them."""


@frozen
class Completion:
    """The result of a call, from the outside world. It is logged as masking and `after_call` left it."""

    tag: ClassVar[str] = "completion"
    key: str
    """The key of the call's operation."""
    text: str
    failed: bool = False

    @property
    def call(self) -> str:
        """The call's id."""
        return self.key.rpartition("/")[2]


@frozen
class Compact:
    """Summarise the older part of the context now."""

    tag: ClassVar[str] = "compact"


@frozen
class Crash:
    """Logged on resuming a log that does not end in `closed`."""

    tag: ClassVar[str] = "crash"
    torn_bytes: int = 0
    """The size of an unfinished write that was set aside."""


Payload: TypeAlias = (
    Message
    | HardStop
    | StopWhenIdle
    | Resume
    | Heartbeat
    | Note
    | Configure
    | Cancel
    | Approval
    | Completion
    | Compact
    | Crash
)
"""The content of any input."""


@frozen
class Input:
    """Anything sent to a session, with an id."""

    tag: ClassVar[str] = "input"
    id: str
    """Stays the same on redelivery, so that duplicates are recognised."""
    payload: Payload
    """The message or control."""
    kind: InputKind = field(init=False)
    """`external` for a message, `crash` for a crash, and otherwise `control`."""

    @kind.default
    def _kind(self) -> InputKind:
        if isinstance(self.payload, Message):
            return "external"
        return "crash" if isinstance(self.payload, Crash) else "control"
