"""Reads a log as a conversation that can start another session.

A reply is followed by the final result of each of its calls, however late that came. Summaries, notices,
heartbeats, reasoning and failed attempts are left out.
"""

from attrs import field

from harness.core import prompts
from harness.core.items import is_blank
from harness.records.classes import define
from harness.records.content import Opaque, Text
from harness.records.inputs import Input, Message
from harness.records.log import ModelResponse, Record, ToolCallStatus, Turn
from harness.records.messages import ChatMessage


@define
class Conversation:
    """Fed a log in order."""

    _said: list[ChatMessage] = field(factory=list)
    _unsent: list[ChatMessage] = field(factory=list)
    """A message that comes during a request belongs after its reply."""
    _slots: dict[str, int] = field(factory=dict)
    """For each unfinished call, the position of its result."""
    _regular: bool = False

    @property
    def messages(self) -> list[ChatMessage]:
        return self._said + self._unsent

    def add(self, record: Record) -> None:
        match record:
            case Input(payload=Message(content=content, history=history)):
                self._said += history
                self._unsent.append(ChatMessage("user", content))
            case Turn():
                self._regular = not record.summarise
                if self._regular:
                    self._said += self._unsent
                    self._unsent = []
            case ModelResponse(answered=True) if self._regular:
                self._add_reply(record)
            case ToolCallStatus(final=True) if record.call in self._slots:
                slot = self._slots.pop(record.call)
                failed = record.status != "completed"
                self._said[slot] = ChatMessage("tool", record.content, self._said[slot].call_id, failed)

    def _add_reply(self, response: ModelResponse) -> None:
        parts = (part for part in response.content if not isinstance(part, Opaque) and not is_blank(part))
        if (reply := ChatMessage("assistant", tuple(parts))).content:
            self._said.append(reply)
        for call in reply.calls:
            self._slots[call.id] = len(self._said)
            self._said.append(ChatMessage("tool", (Text(prompts.NO_RESULT_YET),), call.wire_id, failed=True))
