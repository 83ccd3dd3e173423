"""Decisions about documents. The model never answers a message without the documents that came with it."""

from collections.abc import Iterator
from itertools import dropwhile

from harness.core import prompts
from harness.core.state import State
from harness.records.content import Attachment, Document, Part, Text


def must_keep(state: State) -> int:
    """How many of the newest attachments no repair may drop, since a document among them is unread."""
    attached = state.context.attachments
    sent = (part for part in state.answer.message if isinstance(part, Attachment))
    unread = list(dropwhile(lambda part: not isinstance(part, Document), sent))
    if state.answer.turns or not unread:
        return 0
    # Found by value, since a state that comes from a snapshot holds copies.
    counts = range(len(unread), len(attached) + 1)
    return next((count for count in counts if attached[-count:][: len(unread)] == unread), 0)


def within(content: tuple[Part, ...], room: int) -> Iterator[Part]:
    """A result's parts, with a note in place of each document that `room` tokens cannot hold."""
    for part in content:
        if isinstance(part, Document) and part.tokens > room:
            yield Text(prompts.document_too_large(part.name, part.tokens, room))
        else:
            room -= part.tokens if isinstance(part, Document) else 0
            yield part
