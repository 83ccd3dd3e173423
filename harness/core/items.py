"""Measures and rewrites single items of a context."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, assert_never, cast

from attrs import evolve

from harness.core.arguments import parse_arguments
from harness.errors import ToolError
from harness.records.content import Document, Image, Opaque, Part, ReplyPart, Text, ToolCall
from harness.records.requests import AssistantItem, Item
from harness.records.text import clip, count_tokens

TOKENS_PER_ITEM = 4
PIXELS_PER_TOKEN = 750


def part_tokens(part: Part | ReplyPart) -> int:
    match part:
        case Text():
            return count_tokens(part.text)
        case ToolCall():
            return count_tokens(part.name) + count_tokens(part.arguments) + TOKENS_PER_ITEM
        case Image():
            return part.width * part.height // PIXELS_PER_TOKEN + 1
        case Document():
            return part.tokens
        case Opaque():
            # The size of a block says little about its tokens. The reported usage covers them.
            return 0
        case _:
            assert_never(part)


def content_tokens(content: Iterable[Part | ReplyPart]) -> int:
    return TOKENS_PER_ITEM + sum(map(part_tokens, content))


def has_calls(item: Item) -> bool:
    return any(isinstance(part, ToolCall) for part in item.content)


def is_blank(part: Part | ReplyPart) -> bool:
    return isinstance(part, Text) and not part.text.strip()


def replayable(content: tuple[ReplyPart, ...]) -> AssistantItem | None:
    """A reply in a form that every provider takes back, or `None` if it said nothing."""
    parts = tuple(
        _legal(part) if isinstance(part, ToolCall) else part for part in content if not is_blank(part)
    )
    return None if all(isinstance(part, Opaque) for part in parts) else AssistantItem(parts)


def _legal(call: ToolCall) -> ToolCall:
    arguments = call.arguments if call.arguments.strip() else "{}"
    try:
        parse_arguments(arguments)
    except ToolError:
        arguments = _wrapped("invalid_arguments", clip(arguments, 200))
    return evolve(call, name=re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "_", arguments=arguments)


def _wrapped(key: str, text: str) -> str:
    return json.dumps({key: text}, ensure_ascii=False)


def clipped(part: Any, tokens: int) -> Any:
    match part:
        case Text():
            return Text(clip(part.text, tokens))
        case ToolCall() if count_tokens(part.arguments) > tokens:
            # Escaping can double its size.
            return evolve(part, arguments=_wrapped("shortened_arguments", clip(part.arguments, tokens // 2)))
    return part


def rewritten(item: Item, change: Callable[[Any], Any]) -> Item:
    """`change` maps a part to another, or to `None`. An item that it leaves alone stays the same object."""
    content: Any = tuple(new for part in item.content if (new := change(part)) is not None)
    return item if content == item.content else evolve(cast(Any, item), content=content)


def unsigned(item: Item) -> Item:
    return rewritten(item, lambda part: None if isinstance(part, Opaque) and part.signed else part)
