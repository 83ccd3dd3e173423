"""The calls of a session, the work on its newest message, and its phase."""

from attrs import define, field

from harness.records.content import Attachment, Document, Part
from harness.records.inputs import Completion
from harness.records.log import Waiting, WaitingCall
from harness.records.operations import Operation
from harness.records.text import JsonObject

_HALTED = ("failed", "parked", "limit_reached")
PHASES = {
    # What happens: the phase that it leads to, and the phases in which it does so.
    "message": ("active", ("stopped", *_HALTED)),
    "resume": ("active", ("stopped", *_HALTED)),
    "turn": ("active", ("stopped", *_HALTED)),
    "retry": ("active", ("parked",)),
    "configure": ("active", ("failed", "parked")),
    "decision": ("active", ("limit_reached",)),
    "stop": ("stopping", ("active", "stopped", *_HALTED)),
    "failed": ("failed", ("active", "parked")),
    "parked": ("parked", ("active",)),
    "limit_reached": ("limit_reached", ("active", "failed", "parked")),
    "handover": ("active", _HALTED),
}
"""A handover is a crash or a detach. It also turns `stopping` into `stopped`."""


@define
class Call:
    """A call without a result."""

    id: str
    tool: str
    arguments: str
    turn: int
    payer: str
    """The id of the message that pays for it."""
    operation: Operation | None = None
    status: str = "ready"
    started_at: float | None = None
    deadline: float = 0.0
    background: bool = False
    unapproved: bool = False
    checking: bool = False
    edit: JsonObject | None = None
    changed: bool = False
    inner: dict[str, WaitingCall] = field(factory=dict)
    """The calls that wait for approval inside its subagent."""
    wait: Waiting | None = None
    completion: Completion | None = None
    cancel_reason: str = ""
    orphaned: bool = False
    """The process that started it has gone, and no other has taken it up."""

    @property
    def started(self) -> bool:
        return self.status != "ready"

    @property
    def idle(self) -> bool:
        return self.unapproved or self.wait is not None

    @property
    def running(self) -> bool:
        return self.started and not self.idle

    @property
    def recovery(self) -> str:
        return self.operation.recovery if self.operation else ""

    @property
    def is_subagent(self) -> bool:
        return self.operation is not None and self.operation.type.startswith("agent:")


@define
class Task:
    """The work on one message."""

    id: str = ""
    content: tuple[Part, ...] = ()
    text: str = ""
    earlier: list[str] = field(factory=list)
    replies: int = 0
    whole: bool = False
    """The last reply ended normally, has text and makes no call."""
    unjudged: bool = False
    """That reply awaits the validator."""
    continues: bool = False
    call_as_text: bool = False
    spoke_early: bool = False
    unknown: list[Call] = field(factory=list)
    cut: list[Call] = field(factory=list)

    @property
    def unread_files(self) -> list[Attachment]:
        """The message's files from its first document on, until the model has replied."""
        files = [part for part in self.content if isinstance(part, Attachment) and not self.replies]
        return next((files[index:] for index, file in enumerate(files) if isinstance(file, Document)), [])
