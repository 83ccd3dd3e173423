"""Copies of the files that `Write` and `Edit` replace. Every function here blocks.

A session's copies are in `ROOT/.replaced/<session id>.<nonce>/`, beside its operations' directories. Each
call has one file there: a line of JSON, then the old content. The copy is durable before the file is
replaced.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from attrs import asdict

from harness.records.classes import frozen
from harness.util.folders import sync_names

MAX_SESSION_BYTES = 256 * 2**20
MAX_COPIES = 1000
"""Past either limit, a session's oldest copies are deleted."""


@frozen
class Replaced:
    """What one call did to one file."""

    path: str
    """The file, with symlinks resolved."""
    written: str
    """The SHA-256 of the new content."""
    links: int
    """How many names the old file had; 0 if the call created the file."""
    kept: bool
    """Whether the old content follows. It does not if the file was unreadable or too large."""


def copies_of(session_dir: Path) -> Path:
    """Return the directory of a session's copies, given the directory of its operations."""
    return session_dir.parent / ".replaced" / session_dir.name


def copy_of(operation_dir: Path) -> Path:
    """Return the path of an operation's copy."""
    return copies_of(operation_dir.parent) / operation_dir.name


def keep(copy: Path, target: Path, links: int, old: bytes | None, new: bytes) -> None:
    """Record that `new` is about to replace `old` in `target`."""
    record = Replaced(str(target), hashlib.sha256(new).hexdigest(), links, old is not None)
    if not copy.parent.exists():
        copy.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        copy.parent.mkdir(0o700, exist_ok=True)
        sync_names(copy.parent)
    _make_room(copy.parent, len(old or b""))
    with open(copy, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.writelines([json.dumps(asdict(record)).encode(), b"\n", old or b""])
        file.flush()
        if old:
            os.fsync(file.fileno())
            sync_names(copy, levels=1)


def record_in(copy: Path) -> Replaced | None:
    """Return a copy's record, or `None` if the copy is missing or was never finished."""
    with suppress(FileNotFoundError, ValueError), copy.open("rb") as file:
        return Replaced(**json.loads(file.readline()))
    return None


def content_in(copy: Path) -> bytes:
    """Return the old content in a copy."""
    with copy.open("rb") as file:
        file.readline()
        return file.read()


def _make_room(directory: Path, size: int) -> None:
    copies = sorted(directory.iterdir(), key=lambda path: (len(path.name), path.name), reverse=True)
    for count, copy in enumerate(copies, 2):
        with suppress(FileNotFoundError):
            size += copy.stat().st_size
            if size > MAX_SESSION_BYTES or count > MAX_COPIES:
                copy.unlink()
