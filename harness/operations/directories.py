"""Where operations keep the evidence that they ran: all that the local manager knows of the disk."""

import hashlib
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Protocol

import trio

from harness.primitives.process.directory import read_link, take_claim, tell_supervisor, tidy
from harness.protocols import Site
from harness.records.settings import Settings
from harness.util.home import home

_PATIENCE = 10
"""Seconds, beyond `kill_grace`, to wait for a supervisor that does not answer."""


class OperationDirs(Protocol):
    def site(self) -> Site:
        """It changes whenever evidence may have been lost. Raises `OSError`."""

    def directory(self, key: str) -> Path:
        """Name an operation's directory, without I/O."""

    async def release(self, key: str, *, tombstone: bool) -> None:
        """Delete one operation's evidence. A tombstone keeps a late start from running it again."""

    async def sweep(self, scope: str, settings: Settings) -> None:
        """End and delete what a session's operations left behind."""


class DiskOperationDirs:
    """`ROOT/<session id>.<nonce>/<call id>/`, where the root is `operations` in the harness's home."""

    def __init__(self, root: Path | None = None) -> None:
        self._root = root or home() / "operations"

    def site(self) -> Site:
        # Read every time, so that a folder that was wiped a moment ago is a new site too.
        identity = self._root / ".id"
        if (folder_id := read_link(identity)) is None:
            self._root.mkdir(0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.symlink(os.urandom(4).hex(), identity)
            folder_id = os.readlink(identity)
        return Site(f"{socket.gethostname().partition('.')[0][:24]}.{folder_id}", _boot_id())

    def directory(self, key: str) -> Path:
        scope, _, call = key.rpartition("/")
        return self._session(scope) / call

    async def release(self, key: str, *, tombstone: bool) -> None:
        await trio.to_thread.run_sync(_release, self.directory(key), tombstone)

    async def sweep(self, scope: str, settings: Settings) -> None:
        folder = self._session(scope)
        if not settings.keep_background:
            await _end_processes(folder, settings.kill_grace)
        await trio.to_thread.run_sync(_tidy_session, folder)

    async def remove(self, scope: str) -> None:
        folder = self._session(scope)
        await _end_processes(folder, Settings().kill_grace)
        await trio.to_thread.run_sync(partial(shutil.rmtree, folder, ignore_errors=True))

    def _session(self, scope: str) -> Path:
        return self._root / scope.replace("/", ".")


async def remove_session(scope: str) -> None:
    """End whatever a session left running on this machine, and delete every file of its operations."""
    await DiskOperationDirs().remove(scope)


async def _end_processes(folder: Path, kill_grace: float) -> None:
    def tell(directories: list[Path], message: bytes) -> list[Path]:
        return [directory for directory in directories if tell_supervisor(directory, message)]

    with trio.move_on_after(kill_grace + _PATIENCE), suppress(OSError):
        living = await trio.to_thread.run_sync(lambda: tell(_directories(folder), b"end"))
        while living:
            await trio.sleep(0.01)
            living = await trio.to_thread.run_sync(tell, living, b"")


def _release(directory: Path, tombstone: bool) -> None:
    if tombstone:
        with suppress(OSError):  # Work that was cancelled, or failed, may never have made a claim.
            directory.mkdir(0o700, parents=True, exist_ok=True)
            take_claim(directory, "released")
    tidy(directory, tombstone=tombstone)


def _tidy_session(folder: Path) -> None:
    for directory in _directories(folder):
        # Nobody can tell any more whether a claim that is still here has a former owner to stop.
        tidy(directory, tombstone=True)
    with suppress(OSError):
        folder.rmdir()


def _directories(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


@cache
def _boot_id() -> str:
    if sys.platform == "darwin":
        boot = subprocess.run(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], capture_output=True).stdout
    else:
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return hashlib.sha256(boot).hexdigest()[:8]
