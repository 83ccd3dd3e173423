"""What the readers of other programs' logs share. A field of the wrong type raises one of `MALFORMED`."""

from datetime import UTC, datetime
from typing import Any, Protocol

from harness.cost.entries import Entry, Log
from harness.records.text import count_tokens

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)
MAX_COUNT = 10**15
IMAGE_TOKENS = 1500
SLOW = 3.0
"""Seconds. A file tool or a question that took longer was waiting for the user."""


class Reader(Protocol):
    log: Log

    def read(self, record: dict[str, Any]) -> None: ...

    def finish(self) -> None: ...


def count(value: object) -> int:
    """A number of tokens. A missing one is 0."""
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= MAX_COUNT:
        raise ValueError("not a count")
    return int(value)


def string(value: object) -> str:
    if not isinstance(value, str | None):
        raise TypeError("not a string")
    return value or ""


def moment(record: dict[str, Any], otherwise: float) -> float:
    if record.get("timestamp") is None:
        return otherwise
    when = datetime.fromisoformat(record["timestamp"])
    return when.replace(tzinfo=when.tzinfo or UTC).astimezone(UTC).timestamp()


def text_and_images(content: Any) -> tuple[str, int]:
    """The text of a string or a list of blocks, and a guess at the tokens of its images."""
    if not isinstance(content, list):
        return string(content), 0
    images = sum(block.get("type") in ("image", "input_image") for block in content)
    return "\n".join(string(block["text"]) for block in content if "text" in block), images * IMAGE_TOKENS


def thought(entry: Entry, text: object) -> None:
    entry.thinking += max(1, count_tokens(string(text)))


def settle(log: Log) -> None:
    """Work out what these logs do not state: sizes from the prompt's growth, and waits from the times."""
    for entry in log.entries:
        if entry.parent and not entry.parent.usage.total:  # It never ended, so it passes its input on.
            skipped = entry.parent
            entry.parent, entry.compacted = skipped.parent, entry.compacted or skipped.compacted
            entry.typed += skipped.typed
            entry.news += skipped.news
            skipped.news = []
        if not entry.usage.total:
            log.unreported.update(() if entry.copied else [entry.key])
            continue
        _size_reply(entry)
        if entry.role != "work":
            continue
        if entry.parent is None:
            entry.fixed, entry.typed = entry.usage.prompt, 0
            continue
        if entry.calls and all(call.polls for call in entry.calls) and entry.news and not entry.typed:
            entry.role = "poll"
        _time(entry.parent, entry)
        _size_input(entry.parent, entry)
    log.entries = [entry for entry in log.entries if entry.usage.total]


def _size_reply(entry: Entry) -> None:
    entry.output = max(entry.output, entry.logged_output)
    visible = entry.said + sum(call.arguments for call in entry.calls)
    # Logged thinking is often a summary or empty. Code takes up to 1.5 times its estimate.
    hidden = max(entry.thinking, entry.output - visible * 3 // 2) if entry.thinking else 0
    entry.thinking = min(entry.output, entry.usage.reasoning or hidden)
    room = entry.output - entry.thinking
    for call in entry.calls:
        call.began, call.arguments = entry.ended, call.arguments * room // visible


def _time(before: Entry, entry: Entry) -> None:
    for call in entry.news:
        if call.kind in ("read", "edit", "question") and (call.ended or 0) > call.began + SLOW:
            call.ended = call.began
    ready = max([before.ended, *(call.ended or 0 for call in entry.news)])
    entry.waited = max(0, entry.began - ready)


def _size_input(before: Entry, entry: Entry) -> None:
    """Where the prompt grew by less than half of what was added, something else has left it."""
    growth = entry.usage.prompt - before.usage.prompt - before.output
    results = sum(call.result + 1 for call in entry.news)
    if entry.compacted or growth < (results + entry.typed) / 2:
        return
    if not entry.news:
        entry.typed = growth
    for call in entry.news:
        call.result = max(0, growth - entry.typed) * (call.result + 1) // results
