"""The events that readers of a session get: its records, and unlogged reports of work in progress."""

from typing import Any

from attrs import frozen

from harness.records.codec import encode
from harness.records.content import text_of
from harness.records.inputs import Heartbeat, Input, Message
from harness.records.log import Commit, Halt, ModelResponse, Notice, Record, ToolCallStatus


@frozen
class Event:
    """One record of a session, or an unlogged report of work in progress."""

    type: str
    """The record's tag, or else `text_delta`, `text_reset` or `progress`."""
    seq: int | None
    """The record's sequence number; `None` for an unlogged event."""
    at: float
    """The time, in seconds since the epoch."""
    text: str = ""
    """The text of a message, reply, result, delta or progress report; for a reset, its reason."""
    call: str | None = None
    """The id of the call that the event concerns, if any."""
    record: Record | None = None
    """The logged record, if any."""

    def to_json(self) -> dict[str, Any]:
        """Return the event as a JSON object."""
        head = {"type": self.type, "seq": self.seq, "at": self.at}
        if self.record is not None:
            return head | encode(self.record)
        return head | {"text": self.text} | ({"call": self.call} if self.call else {})


def events_in(commit: Commit, after: int = 0) -> list[Event]:
    return [
        Event(record.tag, seq, commit.at, _text(record), getattr(record, "call", None), record)
        for seq, record in enumerate(commit.records, commit.seq)
        if seq > after
    ]


def _text(record: Record) -> str:
    match record:
        case Input(payload=Message(content=content)) | ToolCallStatus(content=content):
            return text_of(content)
        case ModelResponse():
            return text_of(record.content)
        case Input(payload=Heartbeat(text=text)) | Notice(text=text) | Halt(message=text):
            return text
    return ""
