"""Reads the entries of a history in the forms of OpenAI's two APIs, Anthropic's Messages and pydantic-ai."""

import json
from base64 import b64decode
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from harness.primitives.documents import document
from harness.primitives.images import image
from harness.records.content import Attachment, ChatPart, Text, ToolCall
from harness.records.messages import ChatMessage
from harness.records.text import well_formed


def messages_of(entry: Any) -> Iterator[ChatMessage]:
    """Yield the messages that one entry holds. Raises `ValueError` or `InputError` if it is malformed."""
    match entry := _plain(entry):
        case ChatMessage():
            yield entry
        case {"kind": "response", "parts": [*parts]}:
            yield ChatMessage("assistant", tuple(each for part in parts for each in _response_part(part)))
        case {"kind": "request", "parts": [*parts]}:
            # pydantic-ai may put a prompt between two results, and providers want the results first.
            yield from sorted(map(_request_part, parts), key=lambda message: message.role != "tool")
        case {"role": "user", "content": [*blocks]}:
            for are_results, run in groupby(map(_plain, blocks), _is_tool_result):
                if are_results:
                    yield from map(_tool_result, run)
                else:
                    yield ChatMessage("user", _content([*run]))
        case _:
            yield _message(entry)


def _plain(value: Any) -> Any:
    """Programs keep the objects that the providers' SDKs return."""
    return value.model_dump() if hasattr(value, "model_dump") else value


def _is_tool_result(block: Any) -> bool:
    return isinstance(block, Mapping) and block.get("type") == "tool_result"


def _tool_result(block: Mapping[str, Any]) -> ChatMessage:
    content = _result(block.get("content"))
    return ChatMessage("tool", content, _string(block, "tool_use_id"), bool(block.get("is_error")))


def _response_part(part: Any) -> tuple[ChatPart, ...]:
    match part:
        case {"part_kind": "thinking"}:
            return ()
        case {"part_kind": "text", "content": str(text)}:
            return (Text(text),)
        case {"part_kind": "tool-call"}:
            function = {"name": _string(part, "tool_name"), "arguments": part.get("args")}
            return (_call(function, _string(part, "tool_call_id")),)
    raise _unsupported(part)


def _request_part(part: Any) -> ChatMessage:
    match part:
        case {"part_kind": "system-prompt", "content": content}:
            return ChatMessage("system", _content(content))
        case {"part_kind": "user-prompt", "content": content}:
            return ChatMessage("user", _content(content))
        case {"part_kind": "tool-return" | "retry-prompt", "tool_name": str(), "content": content}:
            failed = part["part_kind"] == "retry-prompt" or part.get("outcome", "success") != "success"
            return ChatMessage("tool", _returned(content), _string(part, "tool_call_id"), failed)
        case {"part_kind": "retry-prompt" | "retry-feedback", "content": content}:
            return ChatMessage("user", _returned(content))
    raise _unsupported(part)


def _returned(content: Any) -> tuple[ChatPart, ...]:
    """pydantic-ai stores a tool's return value, which may be a file or a list with files in it."""
    values = content if isinstance(content, list) and any(map(_is_binary, content)) else [content]
    return tuple(
        _part(each) if isinstance(each, str) or _is_binary(each) else Text(_json(each)) for each in values
    )


def _is_binary(value: Any) -> bool:
    return isinstance(value, Mapping) and value.get("kind") == "binary" and "media_type" in value


def _unsupported(part: Any) -> ValueError:
    kind = part.get("part_kind") if isinstance(part, Mapping) else part
    return ValueError(f"a pydantic-ai part of the kind {kind!r:.80} is malformed or not supported")


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _message(entry: Any) -> ChatMessage:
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
        case object(kind="request" | "response"):
            raise ValueError("give pydantic-ai's messages as json.loads(result.all_messages_json())")
    raise ValueError(f"a message is a dict with a role and content, not {entry!r:.80}")


def _chat_call(call: Any) -> ToolCall:
    match call:
        case {"function": {**function}}:
            return _call(function, _string(call, "id"))
    raise ValueError(f"a tool call is a dict with an id and a function, not {call!r:.80}")


def _call(function: Mapping[Any, Any], call_id: str) -> ToolCall:
    given = function.get("arguments") or "{}"
    arguments = given if isinstance(given, str) else _json(given)
    return ToolCall(_string(function, "name"), arguments, call_id)


def _result(content: Any) -> tuple[ChatPart, ...]:
    if isinstance(content, dict | int | float):
        return (Text(_json(content)),)
    return _content(content)


def _content(content: Any) -> tuple[ChatPart, ...]:
    if content is None:
        return ()
    parts = map(_plain, content if isinstance(content, list | tuple) else [content])
    return tuple(_part(part) for part in parts if not _is_left_out(part))


def _is_left_out(part: Any) -> bool:
    match part:
        case {"type": "thinking" | "redacted_thinking"} | {"kind": "cache-point"}:
            return True
    return False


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
        case {"type": "tool_use"}:
            return _call({"name": part.get("name"), "arguments": part.get("input")}, _string(part, "id"))
        case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
            return image(b64decode(data))
        case {"type": "document", "source": {"type": "base64" | "text" as kind, "data": str(data)}}:
            held = b64decode(data) if kind == "base64" else well_formed(data).encode()
            return document(held, name=str(part.get("title") or ""))
        case {"kind": "binary", "media_type": str(media_type), "data": str(data)}:
            held = b64decode(data, altchars=b"-_")
            return image(held) if media_type.startswith("image/") else document(held)
    raise ValueError(f"content is text, or an image or a file in base64, not {part!r:.80}")


def _data(url: str) -> bytes:
    head, _, encoded = url.partition(";base64,")
    if not (head.startswith("data:") and encoded):
        raise ValueError(f"a file must be a base64 data URL, since nothing is fetched; not {url!r:.80}")
    return b64decode(encoded)


def _string(holder: Mapping[Any, Any], name: str) -> str:
    if not (isinstance(value := holder.get(name), str) and value):
        raise ValueError(f"{name} must be text that is not empty, not {value!r:.80}")
    return well_formed(value)
