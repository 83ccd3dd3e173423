"""Turns a process's raw output into compact text for the model. Every function here blocks."""

import os
import re
from contextlib import suppress
from pathlib import Path

from harness.primitives.process.directory import KEPT_OUTPUT, OUTPUT
from harness.records.text import BYTES_PER_TOKEN

WINDOW = 2**20
"""The bytes to read from each end of the output, unless a result can hold more."""
PEEK_CHARACTERS = 2000
HEADLINE_BYTES = 160
"""Space reserved for the executor's and the core's description of how the process ended."""
BINARY = "[binary data]"

_JUNK = re.compile("[\x00-\x06\x0e-\x1a\x1c-\x1f\x7f-\x9f\ufffd]")
_TO_FIRST_COLUMN = re.compile(r"\x1b\[[01]?G")
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|[ -/]*[0-~])?|\a")


def clean(data: bytes) -> str:
    """Return the text that a terminal would finally show, without colours or binary data."""
    text, junk = _JUNK.subn("\ufffd", data.decode(errors="replace"))
    if junk > max(64, len(text) // 5):
        # Each side apart, so that no escape or carriage return can erase the note.
        return _as_shown(text.partition("\ufffd")[0]) + BINARY + _as_shown(text.rpartition("\ufffd")[2])
    return _as_shown(text)


def _as_shown(text: str) -> str:
    text = _ESCAPE.sub("", _TO_FIRST_COLUMN.sub("\r", text))
    return "\n".join(map(_as_last_drawn, text.split("\n"))) if "\r" in text or "\b" in text else text


def _as_last_drawn(line: str) -> str:
    line = line.rstrip("\r")
    if "\r" in line:
        line = line.rstrip("\r ").rpartition("\r")[2]
    if "\b" not in line:
        return line
    shown: list[str] = []
    for character in line:
        if character == "\b":
            del shown[-1:]
        else:
            shown.append(character)
    return "".join(shown)


def latest_output(directory: Path) -> str:
    """Return the end of the output so far, cleaned."""
    with suppress(FileNotFoundError), open(directory / OUTPUT, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 32 * PEEK_CHARACTERS))
        return clean(file.read(32 * PEEK_CHARACTERS))[-PEEK_CHARACTERS:]
    return ""


def render_output(directory: Path, tokens: int, written: int = 0) -> str:
    """Fit the output into `tokens`. If any is left out, keep the file and give its path in the text."""
    budget = tokens * BYTES_PER_TOKEN - HEADLINE_BYTES
    window = max(WINDOW, budget)
    try:
        with open(directory / OUTPUT, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            head = tail = clean(file.read(size if size <= 2 * window else window)).encode()
            if size > 2 * window:
                file.seek(size - window)
                tail = clean(file.read(window)).encode()
    except FileNotFoundError:
        size, head, tail = 0, b"", b""
    written = max(written, size)
    fits = size <= 2 * window and len(head) <= budget
    if fits and written - len(head) <= max(256, written // 2) and written == size:
        return head.decode().rstrip("\n")

    with suppress(OSError):
        os.link(directory / OUTPUT, directory / KEPT_OUTPUT)
    kept = "all are" if written == size else f"{size} are"
    where = f"; {kept} in {directory / KEPT_OUTPUT}" if (directory / KEPT_OUTPUT).exists() else ""
    room = max(2, budget - len(where.encode()) - 96)
    if fits and len(head) <= room:
        tail = b""
    else:
        head, tail = head[: room // 2], tail[-(room // 2) :]
    lines = _lines_between(directory / OUTPUT, head, tail) if tail and written == size else ""
    notice = f"[{max(0, written - len(head) - len(tail))} of {written} bytes left out{lines}{where}]"
    parts = (head.decode(errors="ignore").rstrip("\n"), notice, tail.decode(errors="ignore").rstrip("\n"))
    return "\n".join(filter(None, parts))


def _lines_between(path: Path, head: bytes, tail: bytes) -> str:
    """Name the lines that `head` and `tail` do not hold whole. Cleaning keeps the line ends of text."""
    if BINARY.encode() in head + tail:
        return ""
    with open(path, "rb") as file:
        ends = sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(WINDOW), b""))
    first, last = head.count(b"\n") + 1, ends - tail.count(b"\n") + 1
    return f", in lines {first}-{last}"
