"""A directory of files named by their SHA-256. These functions block, and raise `OSError`."""

from contextlib import suppress
from itertools import count
from pathlib import Path

from harness.protocols import Disk
from harness.stores.common import blob_hash


def read_blob(disk: Disk, path: Path) -> bytes | None:
    """Return a blob's bytes, or `None` if the file does not exist."""
    try:
        return disk.read(path, 0, disk.size(path))
    except FileNotFoundError:
        return None


def write_blob(disk: Disk, folder: Path, data: bytes) -> str:
    """Store `data` durably in `folder`, replacing a damaged copy, and return its hash."""
    path = folder / blob_hash(data)
    if read_blob(disk, path) != data:
        disk.make_folder(folder)
        for attempt in count():
            with suppress(BlockingIOError):  # Another task is writing the same bytes.
                _replace(disk, path, path.with_suffix(f".{attempt}.new"), data)
                break
    # Sync even if the blob existed: its writer may have died before syncing.
    disk.sync_folder(folder)
    disk.sync_folder(folder.parent)
    return path.name


def _replace(disk: Disk, path: Path, draft: Path, data: bytes) -> None:
    handle = disk.open(draft, create=True)
    try:
        disk.truncate(handle, 0)
        disk.write(handle, data)
        disk.sync(handle)
        disk.rename(draft, path)
    except OSError:
        with suppress(OSError):
            disk.remove(draft)
        raise
    finally:
        disk.close(handle)
