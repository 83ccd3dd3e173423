"""Reads the records of a JSON Lines file, one line at a time, past any damage."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, TextIO

MAX_LINE = 64 * 2**20
"""Characters. A longer line counts as damaged."""

_decode = json.JSONDecoder().raw_decode
_NOT_SPACE = re.compile(r"[^\s\0\ufeff]")


def records(file: TextIO) -> Iterator[dict[str, Any] | Literal["damaged", "torn"]]:
    """A line may hold several records: programs that resume a log do not always end its last line first."""
    while line := file.readline(MAX_LINE):
        if len(line) == MAX_LINE and not line.endswith("\n"):
            while (line := file.readline(2**20)) and not line.endswith("\n"):
                pass
            yield "damaged"
            continue
        end = 0
        while start := _NOT_SPACE.search(line, end):
            try:
                record, end = _decode(line, start.start())
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                yield "damaged" if line.endswith("\n") else "torn"
                break
            yield record
