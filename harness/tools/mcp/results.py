"""Converts an MCP tool's result to what the model reads."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import assert_never

from mcp import types

from harness.primitives import compute, fit_image
from harness.protocols import Part, Text

MAX_IMAGES = 20
"""The most images shown from one result."""
_MIN_BINARY = 32
"""Shorter Base64 could match other text by chance."""


async def content_of(result: types.CallToolResult) -> tuple[Part, ...]:
    parts: list[Part] = []
    images = 0
    for block in result.content:
        match block.resource if isinstance(block, types.EmbeddedResource) else block:
            case types.TextContent(text=text):
                parts.append(Text(text))
            case types.TextResourceContents(uri=uri, text=text):
                parts.append(Text(f"[{uri}]\n{text}"))
            case types.ResourceLink(uri=uri, name=name):
                parts.append(Text(f"[{name}: {uri}]"))
            case (
                types.ImageContent(data=data, mime_type=kind)
                | types.AudioContent(data=data, mime_type=kind)
                | types.BlobResourceContents(blob=data, mime_type=kind)
            ):
                images += (kind or "").startswith("image/")
                parts.append(await compute(_binary, data, kind or "data", images <= MAX_IMAGES))
            case other:
                assert_never(other)
    if result.structured_content is not None and (extra := await compute(_structured, result)):
        parts.append(Text(extra))
    return tuple(parts)


def _structured(result: types.CallToolResult) -> str:
    """The structured content as JSON, or nothing if the other content already holds each of its values."""
    blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
    shown = set(_values(blocks))
    binary = []
    for block in result.content:
        match block.resource if isinstance(block, types.EmbeddedResource) else block:
            case types.TextContent(text=text) | types.TextResourceContents(text=text):
                with suppress(ValueError, RecursionError):
                    shown.update(_values(json.loads(text)))
            case (
                types.ImageContent(data=data)
                | types.AudioContent(data=data)
                | types.BlobResourceContents(blob=data)
            ) if len(data) >= _MIN_BINARY:
                binary.append(json.dumps(data)[1:-1])
    if blocks and shown.issuperset(_values(result.structured_content)):
        return ""
    text = json.dumps(result.structured_content, ensure_ascii=False, separators=(",", ":"))
    for data in binary[: 5 * MAX_IMAGES]:
        text = text.replace(data, "[given above]")
    return text


def _values(value: object) -> Iterator[str]:
    if isinstance(value, dict | list) and value:
        for each in value.values() if isinstance(value, dict) else value:
            yield from _values(each)
    elif value is not None:
        yield repr(value)


def _binary(encoded: str, kind: str, has_room: bool) -> Part:
    try:
        if kind.startswith("text/"):
            return Text(base64.b64decode(encoded).decode(errors="replace"))
        if not kind.startswith("image/"):
            raise ValueError("only text and images can be shown")
        if not has_room:
            raise ValueError(f"a result shows at most {MAX_IMAGES} images")
        return fit_image(base64.b64decode(encoded))
    except ValueError as error:
        return Text(f"[{kind:.100} left out: {error}]")
