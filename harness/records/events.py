"""What readers of a session get: its records one by one and, unlogged, what is under way."""

from typing import Any

from attrs import frozen

from harness.records.codec import encode
from harness.records.content import text_of
from harness.records.inputs import Heartbeat, Input, Message
from harness.records.log import Commit, Halt, ModelResponse, Notice, Record, ToolCallStatus


@frozen
class Event:
    """`type` is a record's, or else `text_delta`, `text_reset` or `progress`, which have no `seq`."""

    type: str
    seq: int | None
    at: float
    text: str = ""
    """Of a message, reply, result, delta or progress report; for a reset, why the text is void."""
    call: str | None = None
    record: Record | None = None

    def to_json(self) -> dict[str, Any]:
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
