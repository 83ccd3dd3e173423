"""What is sent to a session."""

from typing import ClassVar, Literal, TypeAlias

from attrs import field, frozen

from harness.records.content import Part

InputKind: TypeAlias = Literal["external", "control", "crash"]


@frozen
class Message:
    tag: ClassVar[str] = "message"
    content: tuple[Part, ...]
    interrupt: bool = False


@frozen
class HardStop:
    """Cancel the request and every operation, then close."""

    tag: ClassVar[str] = "hard"
    reason: str = ""


@frozen
class StopWhenIdle:
    """Close once the session rests."""

    tag: ClassVar[str] = "when_idle"


@frozen
class Resume:
    """Continue a session that was stopped, has failed or has reached a limit."""

    tag: ClassVar[str] = "resume"


@frozen
class Heartbeat:
    tag: ClassVar[str] = "heartbeat"
    text: str


@frozen
class Configure:
    """Change the model or its reasoning effort from the next turn on. `None` leaves one as it is."""

    tag: ClassVar[str] = "settings"
    model: str | None = None
    effort: str | None = None
    private: bool = False
    """The model was given as an object, so its name alone does not say where it is served."""


@frozen
class Cancel:
    tag: ClassVar[str] = "cancel"
    call: str
    reason: str = ""


@frozen
class Approval:
    tag: ClassVar[str] = "approval"
    call: str
    approved: bool
    reason: str = ""


@frozen
class Compact:
    tag: ClassVar[str] = "compact"


@frozen
class Crash:
    """Logged on resuming a log that does not end in `closed`."""

    tag: ClassVar[str] = "crash"
    torn_bytes: int = 0


Payload: TypeAlias = (
    Message | HardStop | StopWhenIdle | Resume | Heartbeat | Configure | Cancel | Approval | Compact | Crash
)


@frozen
class Input:
    """`id` stays the same on redelivery, which is how a duplicate is known."""

    tag: ClassVar[str] = "input"
    id: str
    payload: Payload
    kind: InputKind = field(init=False)

    @kind.default
    def _kind(self) -> InputKind:
        if isinstance(self.payload, Message):
            return "external"
        return "crash" if isinstance(self.payload, Crash) else "control"
