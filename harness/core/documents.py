"""Decisions about documents. The model never answers a message without the documents that came with it."""

from collections.abc import Iterator

from harness.core import prompts
from harness.core.state import State
from harness.records.content import Document, Part, Text


def must_keep(state: State) -> int:
    """How many of the newest attachments no repair may drop, since a document among them is unread."""
    attached, first = state.context.attachments, state.answer.first_document
    if state.answer.turns:
        return 0
    return next((len(attached) - index for index, part in enumerate(attached) if part is first), 0)


def within(content: tuple[Part, ...], room: int) -> Iterator[Part]:
    """A result's parts, with a note in place of each document that `room` tokens cannot hold."""
    for part in content:
        if isinstance(part, Document) and part.tokens > room:
            yield Text(prompts.document_too_large(part.name, part.tokens, room))
        else:
            room -= part.tokens if isinstance(part, Document) else 0
            yield part
