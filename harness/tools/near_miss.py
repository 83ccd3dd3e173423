"""Finds the passage that a missed `Edit` was probably aimed at, to save the model a second read."""

import heapq
import unicodedata
from collections import Counter
from difflib import SequenceMatcher

MAX_BYTES = 4 * 2**20
"""A larger file is not searched."""
MAX_LINES = 30
MAX_LINE = 400
_CANDIDATES = 20
_COMPARED = 1000


def nearest_match(data: bytes, old: bytes) -> str:
    """Describe the lines of `data` that are most like `old`, or return "" if none are. Both use LF."""
    if len(data) > MAX_BYTES:
        return ""
    lines, wanted = data.decode(errors="replace").split("\n"), old.decode(errors="replace").strip("\n")
    squeezed, target, size = list(map(_squeezed, lines)), _squeezed(wanted), wanted.count("\n") + 1
    if not target:
        return ""
    if (offset := "".join(squeezed).find(target)) >= 0:
        start, end = _line_at(squeezed, offset), _line_at(squeezed, offset + len(target) - 1) + 1
        return _quoted(lines, start, end, wanted, "differs only in white space or Unicode form")
    scored = (
        (_likeness("".join(squeezed[start : start + size]), target), -start)
        for start in _starts(squeezed, list(map(_squeezed, wanted.split("\n"))))
    )
    score, start = max(scored, default=(0, 0))
    return _quoted(lines, -start, -start + size, wanted, "differs") if score >= 0.6 else ""


def _squeezed(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).split())


def _line_at(lines: list[str], offset: int) -> int:
    return next(index for index, line in enumerate(lines) if (offset := offset - len(line)) < 0)


def _starts(lines: list[str], wanted: list[str]) -> set[int]:
    """The likeliest first lines: by the lines that match whole, and by the likeness of the longest."""
    places = {line: index for index, line in enumerate(wanted) if line}
    votes = Counter(index - places[line] for index, line in enumerate(lines) if line in places)
    longest = max(wanted, key=len)
    pieces = {longest[at : at + 4] for at in range(0, min(len(longest), 120), 3)}
    alike = heapq.nlargest(
        _CANDIDATES, range(len(lines)), key=lambda at: sum(map(lines[at].__contains__, pieces))
    )
    starts = [
        *(start for start, _ in votes.most_common(_CANDIDATES)),
        *(at - places[longest] for at in alike),
    ]
    return {max(0, start) for start in starts}


def _likeness(passage: str, target: str) -> float:
    """How much of `target` the passage holds. It may hold more, as `old` can be a part of a line."""
    passage, target = passage[:_COMPARED], target[:_COMPARED]
    shared = sum(
        block.size for block in SequenceMatcher(None, passage, target).get_matching_blocks() if block.size > 2
    )
    return shared / len(target) - len(passage) / (100 * _COMPARED)


def _quoted(lines: list[str], start: int, end: int, wanted: str, how: str) -> str:
    passage = lines[start:end]
    pairs = enumerate(zip(passage, wanted.split("\n"), strict=False))
    differs = next((index for index, (line, other) in pairs if line != other), 0)
    skipped = max(0, min(differs - 3, len(passage) - MAX_LINES))
    shown = [
        line[:MAX_LINE] + "[cut]" * (len(line) > MAX_LINE) for line in passage[skipped : skipped + MAX_LINES]
    ]
    first, last = start + skipped + 1, start + skipped + len(shown)
    where = f"line {first}" if first == last else f"lines {first}-{last}"
    return "\n".join([f" The nearest match, on {where}, {how}:", *shown])
