"""A session's `.snapshot` file, which also lets a scan skip the log before it. Methods block.

    CRC {"snapshot": mark} \n data \n stamp \n stamp ...

- The file is only a cache. It is never synced, and may be missing, old, torn or garbled.
- The mark locates the snapshot's last commit. That commit's `crc` covers the chain before it, so finding it
  there shows that the log is the same one. That is all that a reader needs.
- A writer must not add to a damaged log, so it also needs the skipped bytes to be unchanged. They are if the
  log still has the stamp with which its last owner left it. Otherwise, such as after a crash, their checksum
  is compared.
"""

import json
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from harness.errors import LogError
from harness.protocols import Disk
from harness.stores import framing
from harness.stores.disk import StampingDisk
from harness.stores.scanner import BATCH, Scanner

_LONGEST_MARK = 256


class Mark(NamedTuple):
    start: int
    end: int
    """With `start`, the offsets of the commit's line."""
    number: int
    crc: int
    last_seq: int
    checksum: int
    """Of the log up to `end`."""
    size: int
    """Of the snapshot's data."""


class SnapshotFile:
    def __init__(self, disk: Disk, log: Path) -> None:
        self._disk, self._log, self._path = disk, log, log.with_suffix(".snapshot")
        self._verified: Mark | None = None
        """Set for a writer that knows the log to be intact up to this mark."""

    def read(self) -> bytes | None:
        """Return the data, if it is of this log."""
        with suppress(FileNotFoundError):
            head, _, rest = self._disk.read(self._path, 0, self._disk.size(self._path)).partition(b"\n")
            if (mark := _parse(head)) and self._scanner_at(mark):
                return rest[: mark.size]
        return None

    def reader(self, after: int) -> Scanner:
        """Return a scanner that skips what it can of the commits up to the record `after`."""
        mark = self._mark()
        skipping = mark and mark.last_seq <= after + 1 and self._scanner_at(mark)
        return skipping or Scanner(self._disk, self._log)

    def verifier(self) -> Scanner:
        """Return a scanner for a new owner, which skips what is known to be intact."""
        if (mark := self._mark()) and (scanner := self._scanner_at(mark)):
            if self._is_sealed() or self._checksum(0, mark.end, 0) == mark.checksum:
                self._verified = mark
                return scanner
            with suppress(OSError):  # So that readers, too, come upon the damage.
                self._disk.remove(self._path)
        return Scanner(self._disk, self._log)

    def write(self, data: bytes) -> None:
        """Store a snapshot of the whole log, which the caller has locked and synced."""
        old, disk = self._verified, self._disk
        scanner = (old and self._scanner_at(old)) or Scanner(disk, self._log)
        for line in deque(scanner.lines(disk.size(self._log)), maxlen=1):
            start, end = scanner.anchor, scanner.anchor + len(line.data)
            checksum = self._checksum(old.end, end, old.checksum) if old else self._checksum(0, end, 0)
            mark = Mark(start, end, line.number, line.link.crc, line.link.last_seq, checksum, len(data))
            head = json.dumps({"snapshot": mark}).encode()
            self._replace(b"%08x %b\n%b\n" % (crc32(head), head, data))
            self._verified = mark

    def seal(self) -> None:
        """Note the stamp with which the owner leaves the log."""
        if self._verified and isinstance(self._disk, StampingDisk) and not self._is_sealed():
            self._disk.jot(self._path, self._stamp())

    def _is_sealed(self) -> bool:
        with suppress(OSError):
            if stamp := self._stamp():
                start = max(0, self._disk.size(self._path) - len(stamp))
                return self._disk.read(self._path, start, len(stamp)) == stamp
        return False

    def _stamp(self) -> bytes:
        return f"\n{self._disk.stamp(self._log)}\n".encode() if isinstance(self._disk, StampingDisk) else b""

    def _mark(self) -> Mark | None:
        try:
            return _parse(self._disk.read(self._path, 0, _LONGEST_MARK).partition(b"\n")[0])
        except OSError:
            return None

    def _scanner_at(self, mark: Mark) -> Scanner | None:
        """Return a scanner whose next line is the marked commit, if the log has that in its place."""
        scanner = Scanner(self._disk, self._log)
        with suppress(FileNotFoundError, LogError):
            if mark.end <= self._disk.size(self._log) and scanner.read_header():
                line = self._disk.read(self._log, mark.start, mark.end - mark.start)
                if (link := framing.verify(line)) and (link.crc, link.last_seq) == (mark.crc, mark.last_seq):
                    scanner.skip_to(mark.start, mark.number, link, line)
                    return scanner
        return None

    def _checksum(self, start: int, end: int, checksum: int) -> int:
        for at in range(start, end, BATCH):
            checksum = crc32(self._disk.read(self._log, at, min(BATCH, end - at)), checksum)
        return checksum

    def _replace(self, content: bytes) -> None:
        handle = self._disk.open(draft := self._log.with_suffix(".new"), create=True)
        try:
            self._disk.truncate(handle, 0)
            self._disk.write(handle, content)
            self._disk.rename(draft, self._path)
        except OSError:
            self._disk.remove(draft)  # On a full disk, the log needs the room.
            raise
        finally:
            self._disk.close(handle)


def _parse(head: bytes) -> Mark | None:
    if head[:8] == b"%08x" % crc32(head[9:]):
        with suppress(ValueError, LookupError, TypeError):
            mark = Mark(*map(int, json.loads(head[9:])["snapshot"]))
            return mark if 0 < mark.start < mark.end else None
    return None
