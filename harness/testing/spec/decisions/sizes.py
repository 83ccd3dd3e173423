"""The estimate of tokens that decisions go by."""

from collections.abc import Iterable

from harness.records.content import Document, Image, Part, ReplyPart, Text, ToolCall
from harness.records.requests import Item
from harness.records.text import count_tokens


def of_part(part: Part | ReplyPart) -> int:
    match part:
        case Text():
            return count_tokens(part.text)
        case ToolCall():
            return count_tokens(part.name) + count_tokens(part.arguments) + 4
        case Image():
            return part.width * part.height // 750 + 1
        case Document():
            return part.tokens
    return 0


def of_item(item: Item) -> int:
    return 4 + sum(map(of_part, item.content))


def of_items(items: Iterable[Item]) -> int:
    return sum(of_item(item) for item in items if item.content)
