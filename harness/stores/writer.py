"""Every change to a session's log file, made under its lock. Methods block, and raise `OSError`.

- A file is renamed to the log's name only after it is synced and locked, so the name is never unlocked in
  between.
- A torn tail is truncated only after a copy of it is durable.
- After a failed append the end of the file is unknown, until a new owner scans it.
"""

import errno
from contextlib import suppress
from pathlib import Path

from harness.errors import StorageError
from harness.protocols import Disk
from harness.records.log import Commit
from harness.stores import framing
from harness.stores.scanner import BATCH
from harness.stores.snapshot_file import SnapshotFile


class Writer:
    """The write handle of one log. Call `lock`, then `scan`, before anything else."""

    def __init__(self, disk: Disk, path: Path) -> None:
        self.path = path
        self.tip = framing.Link(0)
        self.snapshot = SnapshotFile(disk, path)
        self._disk = disk
        self._handles: list[int] = []
        """The log's handle, followed by the draft's while a draft is open."""
        self._size = 0
        self._failed = self._torn = False

    @property
    def settled(self) -> bool:
        """Whether the log, as its owner left it, is known to be durable."""
        return bool(self.tip.last_seq) and not self._failed

    def lock(self, *, create: bool) -> None:
        if create:
            self._disk.make_folder(self.path.parent)
        self._handles.append(self._disk.open(self.path, create=create))

    def close(self) -> None:
        while self._handles:
            with suppress(OSError):
                self._disk.close(self._handles.pop())

    def scan(self) -> None:
        scanner = self.snapshot.verifier()
        for _ in scanner.lines(self._disk.size(self.path)):
            pass
        self.tip, self._size = scanner.tip, scanner.offset

    def quarantine_tail(self) -> int:
        """Move the bytes after the scanned commits to the `.torn` file, and return their count."""
        disk, size = self._disk, self._disk.size(self.path)
        if size == self._size:
            return 0
        self._torn = True
        torn = disk.open(self.path.with_suffix(".torn"), create=True)
        try:
            for at in range(self._size, size, BATCH):
                disk.write(torn, disk.read(self.path, at, BATCH))
            disk.write(torn, b"\n")
            disk.sync(torn)
        finally:
            disk.close(torn)
        disk.sync_folder(self.path.parent)
        disk.truncate(self._handles[0], self._size)
        return size - self._size

    def settle(self) -> None:
        """Make the scanned commits durable, since their writer may have died before its sync."""
        if self._disk.read(self.path, self._size - 1, 1) != b"\n":
            self.write(b"\n")
        self._disk.sync(self._handles[0])
        self._disk.sync_folder(self.path.parent)

    def append(self, commit: Commit) -> None:
        if self._failed:
            raise StorageError(f"an earlier write to {self.path} failed: open the session again")
        tip, line = framing.extend(self.tip, commit)
        if not line:
            return
        self._failed = True
        self._check_size()
        size = self._size
        try:
            self.write(line)
            self._check_size()  # Detects a log that was replaced by a copy, which would not have grown.
            self._disk.sync(self._handles[0])
        except OSError:
            # After a failed sync the kernel may drop the bytes, and still show them to the next owner.
            with suppress(OSError):
                self._disk.truncate(self._handles[0], size)
                self._disk.sync(self._handles[0])
            raise
        self.tip, self._failed = tip, False

    def put_snapshot(self, data: bytes) -> None:
        if not self.settled:
            raise StorageError(f"{self.path} has no durable end to take a snapshot of")
        self._check_size()
        self.snapshot.write(data)

    def seal(self) -> None:
        with suppress(StorageError):  # Another program has changed the log, so the next owner must check it.
            self._check_size()
            self.snapshot.seal()

    def write(self, data: bytes) -> None:
        self._disk.write(self._handles[-1], data)
        self._size += len(data)

    def draft(self) -> None:
        """Start a replacement log in the `.new` file. `write` appends to it, and `publish` renames it."""
        self._open_draft()
        header = framing.header(self.path.stem)
        self.tip, self._size = framing.origin(header), 0
        self.write(header)

    def publish(self) -> None:
        self._disk.sync(self._handles[-1])
        self._disk.rename(self.path.with_suffix(".new"), self.path)
        self._disk.close(self._handles.pop(0))
        self._disk.sync_folder(self.path.parent)

    def abandon(self) -> None:
        """Undo a draft, even a published one. Truncating first means that no log outlives its blobs."""
        self._disk.truncate(self._handles[-1], 0)
        self._disk.sync(self._handles[-1])
        self._remove(".blobs", ".new")

    def erase(self) -> None:
        """Delete the log. Swapping in an empty file first is atomic and keeps the lock."""
        try:
            self._open_draft()
            self.publish()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._disk.truncate(self._handles[0], 0)  # The disk has no room even for a name.
        self._remove(".blobs", ".snapshot", ".torn", ".new")

    def leave(self) -> None:
        """Close, and first remove a log that never held anything. The lock keeps other writers out."""
        try:
            if not (self.tip.last_seq or self._failed or self._torn):
                self._check_size()
                self._remove(".blobs")
        except StorageError:
            pass  # The file is no longer ours.
        finally:
            self.close()

    def _open_draft(self) -> None:
        self._handles.append(self._disk.open(self.path.with_suffix(".new"), create=True))
        self._disk.truncate(self._handles[-1], 0)

    def _check_size(self) -> None:
        if self._disk.size(self.path) != self._size:
            raise StorageError(f"another program has changed {self.path}: open the session again")

    def _remove(self, *suffixes: str) -> None:
        """Remove the log last, because its lock guards the other files."""
        for suffix in suffixes:
            self._disk.remove(self.path.with_suffix(suffix))
        self._disk.sync_folder(self.path.parent)  # A repeat finds those files only through the log's name.
        self._disk.remove(self.path)
        self._disk.sync_folder(self.path.parent)
