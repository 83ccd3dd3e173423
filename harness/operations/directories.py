"""The directories where operations record that they ran: the local manager's only use of the disk."""

import os
import shutil
import socket
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

import trio

from harness.primitives.descriptors import with_descriptors
from harness.primitives.process.directory import cleanup, notify_supervisor, read_link, take_claim
from harness.primitives.replaced import copies_of
from harness.protocols import Site
from harness.records.settings import Settings
from harness.sandbox.layout import temporary_directory
from harness.util.boot import boot_id
from harness.util.home import home

_SUPERVISOR_TIMEOUT = 10
"""Seconds, in addition to `kill_grace`, to wait for an unresponsive supervisor."""


class OperationDirs(Protocol):
    """Storage for the records that `"reattach"` operations need after a restart."""

    def site(self) -> Site:
        """Identify this storage. The site changes whenever records may have been lost.

        Raises:
            OSError: If the storage is unusable.
        """

    def directory(self, key: str) -> Path:
        """Return the path of an operation's directory, without doing I/O."""

    async def release(self, key: str, *, tombstone: bool) -> None:
        """Delete one operation's records. A tombstone prevents a late start from running it again."""

    async def sweep(self, scope: str, settings: Settings) -> None:
        """Terminate the processes and delete the records that a session's operations left behind."""


class DiskOperationDirs:
    """Keeps each operation's records in `ROOT/<session id>.<nonce>/<call id>/`.

    `ROOT/.released/<session id>.<nonce>` lists the calls whose records were deleted. If the log then loses a
    result, that list keeps the missing records from proving that the work never started.

    Args:
        root: The root directory. The default is `operations` in the harness's home directory.
    """

    def __init__(self, root: Path | None = None) -> None:
        self._root = root or home() / "operations"

    def site(self) -> Site:
        # Not cached, so that a root directory which was just wiped counts as a new site.
        identity = self._root / ".id"
        if (root_id := read_link(identity)) is None:
            self._root.mkdir(0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.symlink(os.urandom(4).hex(), identity)
            root_id = os.readlink(identity)
        return Site(f"{socket.gethostname().partition('.')[0][:24]}.{root_id}", boot_id())

    def directory(self, key: str) -> Path:
        scope, _, call = key.rpartition("/")
        return self._session(scope) / call

    async def release(self, key: str, *, tombstone: bool) -> None:
        await with_descriptors(_release, self.directory(key), tombstone)

    def was_released(self, key: str) -> bool:
        """Whether the operation had records here, which have been deleted. Raises `OSError`."""
        directory = self.directory(key)
        with suppress(FileNotFoundError):
            return os.fsencode(directory.name) in _released_list(directory.parent).read_bytes().split()
        return False

    async def sweep(self, scope: str, settings: Settings) -> None:
        session_dir = self._session(scope)
        if not settings.keep_background:
            await _end_processes(session_dir, settings.kill_grace)
            with suppress(OSError):  # Files in it stay for a resume.
                temporary_directory(scope).rmdir()
        await with_descriptors(_cleanup_session, session_dir)

    async def remove(self, scope: str) -> None:
        """Terminate a session's processes and delete its files, including kept output and replaced files."""
        session_dir = self._session(scope)
        await _end_processes(session_dir, Settings().kill_grace)
        for directory in (session_dir, copies_of(session_dir), temporary_directory(scope)):
            await trio.to_thread.run_sync(partial(shutil.rmtree, directory, ignore_errors=True))
        with suppress(OSError):
            await trio.Path(_released_list(session_dir)).unlink()

    def _session(self, scope: str) -> Path:
        return self._root / scope.replace("/", ".")


async def remove_session(scope: str) -> None:
    """Terminate the processes that a session left on this machine, and delete its operations' files.

    Cancellation may leave some of either behind. Calling this again finishes the work.

    Args:
        scope: The session's scope, as in `SessionContext.scope`.
    """
    await DiskOperationDirs().remove(scope)


async def _end_processes(session_dir: Path, kill_grace: float) -> None:
    def notify(directories: list[Path], message: bytes) -> list[Path]:
        return [directory for directory in directories if notify_supervisor(directory, message)]

    with trio.move_on_after(kill_grace + _SUPERVISOR_TIMEOUT), suppress(OSError):
        alive = await with_descriptors(lambda: notify(_directories(session_dir), b"end"))
        while alive:
            await trio.sleep(0.01)
            alive = await with_descriptors(notify, alive, b"")


def _released_list(session_dir: Path) -> Path:
    return session_dir.parent / ".released" / session_dir.name


def _list_as_released(directory: Path) -> None:
    # No sync is needed: only a reboot could lose this line, and a reboot changes the site.
    listing = _released_list(directory.parent)
    listing.parent.mkdir(0o700, exist_ok=True)
    with listing.open("ab") as file:
        file.write(b"\n" + os.fsencode(directory.name) + b"\n")


def _release(directory: Path, tombstone: bool) -> None:
    try:
        if directory.exists():
            _list_as_released(directory)
    except OSError:
        tombstone = True
    if tombstone:
        with suppress(OSError):  # Canceled or failed work may have no claim yet.
            directory.mkdir(0o700, parents=True, exist_ok=True)
            take_claim(directory, "released")
    cleanup(directory, tombstone=tombstone)


def _cleanup_session(session_dir: Path) -> None:
    for directory in _directories(session_dir):
        # A remaining claim may still be needed to block a previous owner's late start.
        cleanup(directory, tombstone=True)
    with suppress(OSError):
        session_dir.rmdir()


def _directories(session_dir: Path) -> list[Path]:
    try:
        return list(session_dir.iterdir())
    except OSError:
        return []
