"""The events that readers of a session get: its records, and unlogged reports of work in progress."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast

from harness.records import log
from harness.records.base_event import Event as EventOf
from harness.records.content import text_of
from harness.records.inputs import Heartbeat, Input, Message, Note
from harness.records.log import Commit, Halt, ModelResponse, Notice, Record, ToolCallStatus
from harness.records.operations import Operation, Transition

if TYPE_CHECKING:
    Event: TypeAlias = (
        EventOf[Literal["text_delta"], None, None]
        | EventOf[Literal["text_reset"], None, None]
        | EventOf[Literal["progress"], None, None]
        | EventOf[Literal["created"], int, log.Created]
        | EventOf[Literal["fork"], int, log.Fork]
        | EventOf[Literal["setup"], int, log.Setup]
        | EventOf[Literal["input"], int, Input]
        | EventOf[Literal["turn"], int, log.Turn]
        | EventOf[Literal["model_response"], int, log.ModelResponse]
        | EventOf[Literal["tool_call_status"], int, log.ToolCallStatus]
        | EventOf[Literal["operation"], int, Operation]
        | EventOf[Literal["transition"], int, Transition]
        | EventOf[Literal["notice"], int, log.Notice]
        | EventOf[Literal["spend"], int, log.Spend]
        | EventOf[Literal["compaction"], int, log.Compaction]
        | EventOf[Literal["repair"], int, log.Repair]
        | EventOf[Literal["fallback"], int, log.Fallback]
        | EventOf[Literal["halt"], int, log.Halt]
        | EventOf[Literal["closed"], int, log.Closed]
        | EventOf[Literal["masking"], int, log.Masking]
        | EventOf[Literal["recall_added"], int, log.RecallAdded]
        | EventOf[Literal["cache_miss"], int, log.CacheMiss]
        | EventOf[Literal["paused"], int, log.Paused]
        | EventOf[Literal["waiting"], int, log.Waiting]
        | EventOf[Literal["server"], int, log.ServerStatus]
        | EventOf[Literal["answer_accepted"], int, log.AnswerAccepted]
    )
else:
    from harness.records.base_event import Event

new_event: Callable[..., Event] = cast(Any, EventOf)
"""Makes an event whose `type` is known only at run time."""


def events_in(commit: Commit, after: int = 0) -> list[Event]:
    return [
        new_event(record.tag, seq, commit.at, _text(record), getattr(record, "call", None), record)
        for seq, record in enumerate(commit.records, commit.seq)
        if seq > after
    ]


def _text(record: Record) -> str:
    match record:
        case Input(payload=Message(content=content)) | ToolCallStatus(content=content):
            return text_of(content)
        case ModelResponse():
            return text_of(record.content)
        case (
            Input(payload=Heartbeat(text=text) | Note(text=text))
            | Notice(text=text)
            | Halt(message=text)
            | log.ServerStatus(text=text)
            | log.Waiting(what=text)
        ):
            return text
    return ""
