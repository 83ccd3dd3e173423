"""Checks an executor's outcome before the core sees it. One that cannot be logged would end the session."""

from typing import get_args

from harness.protocols import Document, Image, Outcome, Part, SessionContext, Text
from harness.records.operations import Deadline, Ending
from harness.stores.common import MAX_BLOB


async def checked_outcome(outcome: object, session: SessionContext) -> Outcome:
    """Return a copy of `outcome` made only of plain values. Raises an exception that names any fault."""
    if not isinstance(outcome, Outcome):
        raise TypeError(f"an executor must return an Outcome, not {type(outcome).__name__}")
    if outcome.status not in (endings := get_args(Ending)):
        raise TypeError(f"an outcome's status must be one of {endings}, not {outcome.status!r:.80}")
    if not isinstance(outcome.content, tuple | list):
        raise TypeError(f"an outcome's content must be a tuple, not {type(outcome.content).__name__}")
    content = tuple(map(_checked_part, outcome.content))
    for part in content:
        if isinstance(part, Image | Document) and part.data is None:
            if session.store is None:
                raise TypeError("an outcome's image or document has no data")
            await session.store.get_blob(session.session_id, part.sha256)  # Every later request needs it.
    if not isinstance(outcome.wait, Deadline | None):
        raise TypeError("an outcome that waits must come from Wait.outcome() or Sleep.outcome()")
    return Outcome(endings[endings.index(outcome.status)], content, bool(outcome.unknown), outcome.wait)


def _checked_part(part: object) -> Part:
    match part:
        case Text(str(text)):
            return Text(str.__str__(text))
        case Image(str(sha256), str(kind), int(width), int(height), bytes() | None as data, int(size)):
            if len(data or b"") > MAX_BLOB or min(width, height) < 1:
                raise ValueError(f"an outcome's image must have pixels, and at most {MAX_BLOB:,} bytes")
            return Image(sha256, kind, int(width), int(height), data, int(size))
        case Document(
            str(sha256), str(kind), str(name), int(size), int(tokens), int(pages), bytes() | None as data
        ):
            if len(data or b"") > MAX_BLOB:
                raise ValueError(f"an outcome's document must have at most {MAX_BLOB:,} bytes")
            return Document(sha256, kind, name, int(size), int(tokens), int(pages), data)
    raise TypeError(
        f"an outcome holds only well-formed Text, Image and Document, and this {type(part).__name__} is not"
    )
