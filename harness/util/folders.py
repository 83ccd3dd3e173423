"""Makes names durable. A file's own sync covers neither its name nor those of the folders above it."""

import errno
import os
from pathlib import Path

_CANNOT_SYNC = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP)
"""A folder that we may not read, or a file system that does not sync folders."""


def sync_names(path: Path, *, levels: int | None = None) -> None:
    """Sync the folders above `path`, or only the nearest `levels`. Blocks, and raises `OSError`.

    It passes over those that we cannot write, in which we have made nothing.
    """
    for folder in path.resolve().parents[:levels]:
        if os.access(folder, os.W_OK):
            try:
                _sync(folder)
            except OSError as error:
                if error.errno not in _CANNOT_SYNC:
                    raise
        if folder.is_mount():
            return


def _sync(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
