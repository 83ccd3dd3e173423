"""Notices when another program changes a file that is about to be replaced. Every function here blocks.

Other programs take no lock, so this compares: before the rename, and on the replaced file after it.
"""

import fcntl
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_WRITER_TIMEOUT = 0.5
"""Seconds to wait for a program that has the file open for writing. Some keep it open for good."""


class FileChanged(Exception):
    """Another program changed the file after it was read."""


class Version:
    """The state of a file, or its absence, at the moment before it is read."""

    def __init__(self, path: Path, handle: int | None, limit: int) -> None:
        self._path, self._handle, self._limit = path, handle, limit
        self._quiet = self._wait_for_writers()
        self._stamp = _stamp(path)
        self.content = self._read()

    def check(self) -> None:
        """Raise `FileChanged` unless the file is as it was. Times alone are too coarse to tell."""
        writing = self._quiet and self._has_writer()
        if writing or self._read() != self.content or _stamp(self._path) != self._stamp:
            raise FileChanged

    def late_content(self) -> bytes | None:
        """After the rename: the replaced file's content, if a program wrote to it since `check`."""
        if self._quiet:
            self._wait_for_writers()
        return None if (content := self._read()) == self.content else content

    def _read(self) -> bytes | None:
        if self._handle is None:
            return None
        return os.pread(self._handle, min(os.fstat(self._handle).st_size, self._limit), 0)

    def _wait_for_writers(self) -> bool:
        deadline = time.monotonic() + _WRITER_TIMEOUT
        while self._has_writer():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.002)
        return True

    def _has_writer(self) -> bool:
        """Only Linux can tell: it refuses a read lease on a file that is open for writing."""
        if sys.platform == "linux" and self._handle is not None:
            try:
                # Opening the file during the lease sends us a signal, and the default one is fatal.
                fcntl.fcntl(self._handle, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(self._handle, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                fcntl.fcntl(self._handle, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            except OSError as error:
                return isinstance(error, BlockingIOError)
        return False


@contextmanager
def version_of(path: Path, limit: int) -> Iterator[Version]:
    """Record the version of a regular file, by its times and the first `limit` bytes of its content."""
    with ExitStack() as stack:
        handle = None
        with suppress(FileNotFoundError, PermissionError):
            stack.callback(os.close, handle := os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        yield Version(path, handle, limit)


def _stamp(path: Path) -> tuple[int, ...] | None:
    with suppress(FileNotFoundError):
        found = path.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return None
