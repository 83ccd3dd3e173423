"""A conversation as programs hold it: one message for each thing that a user, the model or a tool said."""

from base64 import b64encode
from typing import Any, Literal, TypeAlias

from harness.records.classes import frozen
from harness.records.content import ChatPart, Image, Part, Text, ToolCall

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]


@frozen
class ChatMessage:
    """One message of a conversation. `messages` returns these, and `history=` takes them."""

    role: Role
    """Who speaks. Only an imported history has `system` messages."""
    content: tuple[ChatPart, ...]
    """Text, images and documents or, from the assistant, text and tool calls."""
    call_id: str = ""
    """For a tool's result, the `wire_id` of the call that it answers."""
    failed: bool = False
    """Whether a tool's result reports an error."""

    @property
    def text(self) -> str:
        """The text parts, joined by blank lines."""
        return "\n\n".join(part.text for part in self.content if isinstance(part, Text))

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """The tool calls that the assistant made."""
        return tuple(part for part in self.content if isinstance(part, ToolCall))

    @property
    def parts(self) -> tuple[Part, ...]:
        """The content without the tool calls."""
        return tuple(part for part in self.content if not isinstance(part, ToolCall))

    def to_json(self) -> dict[str, Any]:
        """Return the message in the form of OpenAI's Chat Completions, with files as data URLs.

        A failed result also has `"is_error": true`.
        """
        message: dict[str, Any] = {"role": self.role}
        match self.parts:
            case () | (Text(),):
                message["content"] = self.text or (None if self.calls else "")
            case parts:
                message["content"] = [_part_json(part) for part in parts]
        if self.calls:
            message["tool_calls"] = [_call_json(call) for call in self.calls]
        if self.role == "tool":
            message["tool_call_id"] = self.call_id
        return message | {"is_error": True} if self.failed else message


def _call_json(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.wire_id, "type": "function", "function": function}


def _part_json(part: Part) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.data is None:
        raise ValueError("this message names a file without its bytes: get it from `messages`")
    url = f"data:{part.media_type};base64,{b64encode(part.data).decode()}"
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": part.name, "file_data": url}}
