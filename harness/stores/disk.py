"""The file store's access to the real file system."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar, runtime_checkable

from harness.protocols import Disk
from harness.stores.threads import in_thread
from harness.util.boot import boot_id
from harness.util.folders import sync_names

T = TypeVar("T")


def _drop_page_cache(handle: int) -> None:
    """After a failed sync, Linux marks the pages clean, and reads still return the unwritten data."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.posix_fadvise(handle, 0, 0, os.POSIX_FADV_DONTNEED)


@runtime_checkable
class StampingDisk(Disk, Protocol):
    """A disk on which the file store can keep an index."""

    def stamp(self, path: Path) -> str:
        """Return a word that changes whenever the file is changed or replaced."""

    def stamps(self, folder: Path, suffix: str) -> dict[str, str]:
        """Return the stamps of the files with this suffix, by their names without it."""

    def boot(self) -> str:
        """Return a word that changes whenever unsynced bytes may have been lost."""

    def jot(self, path: Path, data: bytes) -> None:
        """Append to a private file, with no lock and no sync. Create it and its directory if need be."""


class LocalDisk:
    """The default `harness.protocols.Disk`: POSIX files, locked with `flock`."""

    _made_one = False

    async def run(self, work: Callable[[], T]) -> T:
        return await in_thread(work)

    def open(self, path: Path, *, create: bool) -> int:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CLOEXEC | os.O_NONBLOCK | (os.O_CREAT if create else 0)
        while True:
            handle = os.open(path, flags, 0o600)
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have removed or replaced the file since we opened it.
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(handle), os.stat(path)):
                        _drop_page_cache(handle)
                        return handle
            except BaseException:
                os.close(handle)
                raise
            os.close(handle)

    def write(self, handle: int, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(handle, rest) :]

    def truncate(self, handle: int, size: int) -> None:
        os.ftruncate(handle, size)

    def sync(self, handle: int) -> None:
        if sys.platform == "darwin":
            _flush(handle)
        else:
            os.fdatasync(handle)

    def close(self, handle: int) -> None:
        try:
            # A child between fork and exec shares the lock, and closing alone would leave it held.
            fcntl.flock(handle, fcntl.LOCK_UN)
        finally:
            os.close(handle)

    def read(self, path: Path, offset: int, size: int) -> bytes:
        handle = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.pread(handle, size, offset)
        finally:
            os.close(handle)

    def size(self, path: Path) -> int:
        return os.stat(path).st_size

    def rename(self, source: Path, target: Path) -> None:
        os.replace(source, target)

    def remove(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    def make_folder(self, path: Path) -> None:
        # At first, even a folder that exists is synced: whoever made it may not have done that.
        if not (self._made_one and path.exists()):
            _make_folder(path)
            sync_names(path)
            self._made_one = True

    def list_folder(self, path: Path) -> list[str]:
        return sorted(os.listdir(path))

    def sync_folder(self, path: Path) -> None:
        handle = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _flush(handle)
        finally:
            os.close(handle)

    def stamp(self, path: Path) -> str:
        return _stamp(os.stat(path))

    def stamps(self, folder: Path, suffix: str) -> dict[str, str]:
        handle, found = os.open(folder, os.O_RDONLY | os.O_DIRECTORY), {}
        try:
            for name in os.listdir(handle):
                if name.endswith(suffix):
                    try:  # `suppress` would cost a quarter of the time.
                        found[name.removesuffix(suffix)] = _stamp(os.stat(name, dir_fd=handle))
                    except (FileNotFoundError, PermissionError):
                        continue
        finally:
            os.close(handle)
        return found

    def boot(self) -> str:
        return boot_id()

    def jot(self, path: Path, data: bytes) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CLOEXEC | os.O_CREAT | os.O_NOFOLLOW
        try:
            handle = os.open(path, flags, 0o600)
        except FileNotFoundError:
            # A directory that root made while listing would keep the store's owner from its own index.
            if os.stat(path.parent.parent).st_uid != os.geteuid() == 0:
                return
            path.parent.mkdir(0o700, exist_ok=True)
            handle = os.open(path, flags, 0o600)
        try:
            os.write(handle, data)
        finally:
            os.close(handle)


def _make_folder(path: Path) -> None:
    if not path.exists():
        _make_folder(path.parent)
        path.mkdir(0o700, exist_ok=True)


def _stamp(status: os.stat_result) -> str:
    """No program can set `ctime`, so it shows even a copy that keeps the size and `mtime`."""
    return f"{status.st_size}.{status.st_ctime_ns}.{status.st_ino}"


def _flush(handle: int) -> None:
    if sys.platform == "darwin":
        import errno

        # On macOS, fsync does not flush the drive's cache. Network file systems support only fsync.
        try:
            fcntl.fcntl(handle, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(handle)
