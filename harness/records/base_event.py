"""The one class that every event has at run time."""

from typing import Any, Generic, cast

from typing_extensions import TypeVar

from harness.records.classes import frozen
from harness.records.codec import encode
from harness.records.log import Record, Setup

Kind = TypeVar("Kind", bound=str, covariant=True, default=str)
Seq = TypeVar("Seq", bound=int | None, covariant=True, default=int | None)
Logged = TypeVar("Logged", bound=Record | None, covariant=True, default=Record | None)

_PRIVATE = ("instructions", "amendment", "workspace", "launch", "program")


@frozen
class Event(Generic[Kind, Seq, Logged]):
    """One record of a session, or an unlogged report of work in progress.

    To a type checker, comparing `type` narrows `record` and `seq`.
    """

    type: Kind
    """The record's tag, or else `text_delta`, `text_reset` or `progress`."""
    seq: Seq
    """The record's sequence number; `None` for an unlogged event."""
    at: float
    """The time, in seconds since the epoch."""
    text: str = ""
    """The text of a message, reply, result, delta or progress report; for a reset, its reason."""
    call: str | None = None
    """The id of the call that the event concerns, if any."""
    record: Logged = cast(Any, None)
    """The logged record, if any."""

    def to_json(self, *, private: bool = False) -> dict[str, Any]:
        """Return the event as a JSON object, to send to a client.

        Args:
            private: Also include the instructions, the workspace's path and the command's options.
        """
        head = {"type": self.type, "seq": self.seq, "at": self.at}
        if self.record is not None:
            hidden = _PRIVATE if isinstance(self.record, Setup) and not private else ()
            return head | {name: each for name, each in encode(self.record).items() if name not in hidden}
        return head | {"text": self.text} | ({"call": self.call} if self.call else {})
