"""Finds the commits in a log file, and tells a torn tail from damage. Methods block, and never write.

- The header is put in place by a rename, so a crash cannot garble it. A file that starts with neither a
  header nor a prefix of one belongs to another program.
- At most one line is ever unsynced. Anything after the last good line is therefore a torn tail, unless it
  proves that more was written: the start of a later commit, or an intact line that does not fit the chain. A
  commit that was reformatted, for example by `jq -c`, is also damage and not a torn tail.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness.errors import ConfigError, LogError, StorageError
from harness.protocols import Disk
from harness.records.classes import define
from harness.stores import common, framing
from harness.stores.framing import MARK, Link

CHUNK = 2**18
BATCH = 2**20
_PAGE = 4096
_FIRST_BATCH = 2**13
_HEADER_START = framing.header("").removesuffix(b'"}\n')


class Line(NamedTuple):
    """An intact commit line, with its line number for error messages."""

    number: int
    link: Link
    data: bytes


@define
class Scanner:
    """A read position in one log file."""

    disk: Disk
    path: Path
    offset: int = 0
    """Everything before this offset has been verified."""
    tip: Link = Link(0)
    _number: int = 1
    _anchor: tuple[int, bytes] = (0, b"")
    """The offset and first bytes of the last good commit, to detect a replaced file."""
    _batch_size: int = _FIRST_BATCH
    """Grows to `BATCH`, since many readers want only the first commit."""

    @property
    def anchor(self) -> int:
        """The offset of the last good commit."""
        return self._anchor[0]

    def skip_to(self, offset: int, number: int, link: Link, line: bytes) -> None:
        """Continue at an intact commit line, taking all before it on trust."""
        self.offset, self._number, self._anchor = offset, number, (offset, line[:64])
        self.tip = Link(link.prev, last_seq=link.seq - 1)

    def read_header(self) -> bool:
        """Advance past the header. Return false if the file has no complete header yet."""
        page = self.disk.read(self.path, 0, _PAGE)
        line, newline, rest = page.removeprefix(BOM_UTF8).lstrip().partition(b"\n")
        if not newline and len(page) < _PAGE and _is_partial_header(line):
            return False
        try:
            fields = json.loads(line.decode())
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict) or fields.get("format") != framing.FORMAT:
            raise LogError(f"{self.path} is not a session log: its first line is not a header")
        common.check_format_version(fields.get("version"), self.path)
        if fields.get("session") != self.path.stem:
            self._check_case()
        self.offset, self.tip = len(page) - len(rest), framing.origin(line)
        self._number = page.count(b"\n", 0, self.offset) + 1
        return True

    def lines(self, size: int) -> Iterator[Line]:
        """Yield the good commits between `offset` and `size`. Any bytes left over are a torn tail."""
        if self.offset == 0 and not self.read_header():
            return
        for data in self._split(size):
            start, number = self.offset, self._number
            link = framing.verify(data)
            if link is None and not data.isspace():
                if self._contains_mark(start + 1, size):
                    raise self._damage("damaged, and later commits follow it")
                if framing.is_reformatted(data):
                    raise self._damage("damaged by a program that rewrote its JSON")
                return
            if link and not link.follows(self.tip):
                raise self._damage("does not follow the line before it")
            self.offset += len(data)
            self._number += data.endswith(b"\n")
            if link:
                self.tip, self._anchor = link, (start, data[:64])
                yield Line(number, link, data)

    def batch(self) -> list[Line]:
        """Return the next commits for a reader that holds no lock, or an empty list at the end of the log."""
        try:
            return self._batch()
        except LogError:
            # A new owner may have replaced a torn tail between two of our reads. Real damage fails again.
            return self._batch()

    def last(self) -> bytes | None:
        """Return the last intact commit line, searching back from the end of the file."""
        size = self.disk.size(self.path)
        if not self.read_header():
            return None
        window = _PAGE
        while True:
            start = max(self.offset, size - window)
            for data in reversed(self.disk.read(self.path, start, max(0, size - start)).split(b"\n")):
                if framing.verify(data):
                    return data
            if start == self.offset or window > 2 * framing.MAX_LINE:
                return None
            window *= 2

    def opening(self) -> bytes:
        """Return the start of the first commit line, unverified. Call `last` first."""
        return self.disk.read(self.path, self.offset, common.OPENING_SIZE).lstrip().partition(b"\n")[0]

    def has_session(self) -> bool:
        """Return whether the file contains a session, even a damaged one."""
        if not self.read_header():
            return False
        try:
            return any(self.lines(self.disk.size(self.path)))
        except LogError:
            return True

    def _damage(self, problem: str) -> LogError:
        advice = f"; {common.how_to_salvage(self.path.stem)}" if self.tip.last_seq else ""
        return LogError(f"{self.path}, line {self._number}: {problem}{advice}")

    def _batch(self) -> list[Line]:
        size, limit = self.disk.size(self.path), self.offset + self._batch_size
        self._batch_size = min(4 * self._batch_size, BATCH)
        found: list[Line] = []
        if self.tip.last_seq == 0:
            self.offset = 0  # A log without a commit may be replaced, header and all.
        elif size == self.offset:
            return found
        elif self.disk.read(self.path, self._anchor[0], len(self._anchor[1])) != self._anchor[1]:
            raise StorageError(f"{self.path} no longer holds the commit that was last read: read it again")
        try:
            for line in self.lines(size):
                found.append(line)
                if self.offset >= limit:
                    break
        except LogError:
            if not found:  # Otherwise return the good commits first; the next call raises.
                raise
        return found

    def _split(self, size: int) -> Iterator[bytes]:
        parts: list[bytes] = []
        position, held, chunk_size = self.offset, 0, _FIRST_BATCH
        while position < size and held <= framing.MAX_LINE:
            if not (chunk := self.disk.read(self.path, position, min(chunk_size, size - position))):
                break
            position, start, chunk_size = position + len(chunk), 0, min(4 * chunk_size, CHUNK)
            while end := chunk.find(b"\n", start) + 1:
                line, start = chunk[start:end], end
                if parts:
                    line, parts, held = b"".join([*parts, line]), [], 0
                yield line
            parts.append(chunk[start:])
            held += len(chunk) - start
        if held:
            yield b"".join(parts)

    def _contains_mark(self, start: int, size: int) -> bool:
        return any(
            MARK in self.disk.read(self.path, at, min(CHUNK + len(MARK), size - at))
            for at in range(start, size, CHUNK)
        )

    def _check_case(self) -> None:
        names = self.disk.list_folder(self.path.parent)
        twins = [name for name in names if name.lower() == self.path.name.lower()]
        if twins and self.path.name not in twins:
            raise ConfigError(
                f"session id {self.path.stem} differs from {Path(twins[0]).stem} only in letter case, "
                f"which {self.path.parent} ignores"
            )


def _is_partial_header(line: bytes) -> bool:
    return _HEADER_START.startswith(line) or bool(re.fullmatch(re.escape(_HEADER_START) + rb'[^"]*"?', line))
