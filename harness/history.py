"""Checks a history that a program brings, and converts it to `ChatMessage`s.

Each entry is a `ChatMessage`, a message of OpenAI's Chat Completions, or an item of its Responses API.
"""

import json
from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, get_args

from attrs import evolve

from harness.core.items import is_blank
from harness.errors import InputError
from harness.primitives.documents import document
from harness.primitives.images import image
from harness.records.content import Attachment, ChatPart, Text, ToolCall
from harness.records.messages import ChatMessage, Role
from harness.records.text import well_formed

History: TypeAlias = Sequence[ChatMessage | Mapping[str, Any]]

MAX_MESSAGES = 100_000
MAX_CHARACTERS = 20_000_000


def check_history(history: History | None) -> tuple[ChatMessage, ...]:
    """Return the messages, with each reply's results in the order of its calls. Raises `InputError`."""
    if history is None:
        return ()
    if not isinstance(history, list | tuple):
        raise InputError(f"a history is a list of messages, not {type(history).__name__}")
    if len(history) > MAX_MESSAGES:
        raise InputError(f"the history has {len(history):,} messages, and the limit is {MAX_MESSAGES:,}")
    return tuple(_paired(_converted(history)))


def _converted(history: Iterable[object]) -> Iterator[tuple[int, ChatMessage]]:
    size = 0
    for index, entry in enumerate(history):
        try:
            message = _checked(_message(entry))
        except (InputError, ValueError, TypeError, RecursionError) as error:
            raise InputError(f"history[{index}]: {error}") from error
        size += len(message.text) + sum(len(call.arguments) for call in message.calls)
        if size > MAX_CHARACTERS:
            raise InputError(f"history[{index}]: a history may have only {MAX_CHARACTERS:,} characters")
        if message.content or message.role == "tool":
            yield index, message


def _paired(messages: Iterable[tuple[int, ChatMessage]]) -> Iterator[ChatMessage]:
    """Calls may be spread over adjacent assistant messages. Their results must come next, in any order."""
    made_at: dict[str, int] = {}
    results: dict[str, ChatMessage] = {}
    for index, message in messages:
        if message.role == "tool":
            if message.call_id not in made_at or message.call_id in results:
                raise InputError(f"history[{index}]: no call {message.call_id!r:.80} waits for this result")
            results[message.call_id] = message
            if len(results) == len(made_at):
                yield from (results[call] for call in made_at)
                made_at, results = {}, {}
        elif made_at and (results or message.role != "assistant"):
            break
        else:
            for call in message.calls:
                if call.wire_id in made_at:
                    raise InputError(f"history[{index}]: two calls have the id {call.wire_id!r:.80}")
                made_at[call.wire_id] = index
            yield message
    for call_id, index in made_at.items():
        if call_id not in results:
            raise InputError(f"history[{index}]: the call {call_id!r:.80} is not followed by its result")


def _checked(message: ChatMessage) -> ChatMessage:
    if message.role not in get_args(Role):
        raise ValueError(f"the role is {message.role!r:.80}, not system, developer, user, assistant or tool")
    allowed = Text | ToolCall if message.role == "assistant" else Text | Attachment
    for part in message.content:
        if not isinstance(part, allowed):
            raise ValueError(f"a message from the {message.role} cannot hold a {type(part).__name__}")
        if isinstance(part, Attachment) and part.data is None:
            raise ValueError("a file must hold its bytes: make it with harness.image or harness.document")
    # Our own call ids are numbered within one session, so they would clash with this one's.
    parts = (evolve(part, id="") if isinstance(part, ToolCall) else part for part in message.content)
    content = tuple(part for part in parts if not is_blank(part))
    return ChatMessage(message.role, content, well_formed(message.call_id), bool(message.failed))


def _message(entry: Any) -> ChatMessage:
    if isinstance(entry, ChatMessage):
        return entry
    if hasattr(entry, "model_dump"):  # Programs append the objects that OpenAI's SDK returns.
        entry = entry.model_dump()
    match entry:
        case {"type": "reasoning"}:
            return ChatMessage("assistant", ())
        case {"type": "function_call"}:
            return ChatMessage("assistant", (_call(entry, _string(entry, "call_id")),))
        case {"type": "function_call_output", "output": output}:
            return ChatMessage("tool", _result(output), _string(entry, "call_id"))
        case {"role": "tool", "content": content}:
            failed = bool(entry.get("is_error"))
            return ChatMessage("tool", _result(content), _string(entry, "tool_call_id"), failed)
        case {"function_call": {}}:
            raise ValueError("function_call is not supported: give it as one of tool_calls, with an id")
        case {"role": role} if entry.keys() & {"content", "tool_calls", "refusal"}:
            parts = _content(entry.get("content") or entry.get("refusal"))
            calls = map(_chat_call, entry.get("tool_calls") or ())
            return ChatMessage("system" if role == "developer" else role, (*parts, *calls))
    raise ValueError(f"a message is a dict with a role and content, not {entry!r:.80}")


def _chat_call(call: Any) -> ToolCall:
    match call:
        case {"function": {**function}}:
            return _call(function, _string(call, "id"))
    raise ValueError(f"a tool call is a dict with an id and a function, not {call!r:.80}")


def _call(function: Mapping[Any, Any], call_id: str) -> ToolCall:
    given = function.get("arguments") or "{}"
    arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    return ToolCall(_string(function, "name"), arguments, call_id)


def _result(content: Any) -> tuple[ChatPart, ...]:
    if isinstance(content, dict | int | float):
        return (Text(json.dumps(content, ensure_ascii=False)),)
    return _content(content)


def _content(content: Any) -> tuple[ChatPart, ...]:
    if content is None:
        return ()
    return tuple(map(_part, content if isinstance(content, list | tuple) else [content]))


def _part(part: Any) -> ChatPart:
    if isinstance(part, Text | Attachment):
        return part
    match part:
        case str(text) | {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return Text(text)
        case {"type": "refusal", "refusal": str(text)}:
            return Text(text)
        case {"image_url": str(url) | {"url": str(url)}}:
            return image(_data(url))
        case {"type": "file", "file": {**file}} | {"type": "input_file", **file}:
            return document(_data(_string(file, "file_data")), name=str(file.get("filename") or ""))
    raise ValueError(f"content is text, an image_url or a file, not {part!r:.80}")


def _data(url: str) -> bytes:
    head, _, encoded = url.partition(";base64,")
    if not (head.startswith("data:") and encoded):
        raise ValueError(f"a file must be a base64 data URL, since nothing is fetched; not {url!r:.80}")
    return b64decode(encoded)


def _string(holder: Mapping[Any, Any], name: str) -> str:
    if not (isinstance(value := holder.get(name), str) and value):
        raise ValueError(f"{name} must be text that is not empty, not {value!r:.80}")
    return well_formed(value)
