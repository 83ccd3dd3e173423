"""Reading a file, and replacing one atomically and once.

A write goes: stage the new content beside the file, make the claim, rename the staged file over the old one.

- The claim is a link, in the operation's directory, to the staged file. So a claim that dangles proves the
  rename, whatever has become of the file since. To take a write back, the claim goes before the staged file.
- A claim that does not dangle proves that the file was not touched: the write starts again from what the file
  holds now. So does no claim at all, but only at the recorded site.
- Writers hold a lock on the file's folder, so no session's edit is lost under another's.
"""

import errno
import fcntl
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from harness.errors import ConfigError, ToolError
from harness.primitives.process.directory import CLAIM, read_link
from harness.protocols import Job, Outcome

MAX_FILE_BYTES = 64 * 2**20
_LOCK_RETRY = 0.01


def locate(job: Job, path: str | os.PathLike[str]) -> Path:
    return job.session.workspace / os.path.expanduser(path)


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Raises `OSError`, at once for a pipe, a device or a file past `limit`."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        found = os.fstat(file.fileno())
        _check_regular(found)
        if found.st_size <= limit and len(data := file.read(limit + 1)) <= limit:
            return data
    raise OSError(errno.EFBIG, f"Larger than {limit:,} bytes")


async def read_file(job: Job, path: str | os.PathLike[str], *, limit: int = MAX_FILE_BYTES) -> bytes:
    """Read a regular file; a relative path starts at the workspace. Raises `ToolError`."""
    try:
        return await trio.to_thread.run_sync(read_bytes, locate(job, path), limit, abandon_on_cancel=True)
    except OSError as error:
        raise ToolError(f"Cannot read {path}: {error.strerror}.") from error


async def write_file(job: Job, path: str | os.PathLike[str], data: bytes | Callable[[], bytes]) -> Outcome:
    """Create or replace the operation's one file, however often it is run. Raises `ToolError`.

    Links are followed, and the mode is kept. If `data` is a function, it is called in a thread while other
    writers wait, and not at all once the write has happened.
    """
    if job.operation.recovery != "reattach":
        raise ConfigError('write_file needs an executor with "reattach" recovery')
    digest = hashlib.sha256(os.fsencode(f"{job.operation.key}\0{path}")).hexdigest()[:16]
    make = data if callable(data) else lambda: data
    while True:
        try:
            written = await trio.to_thread.run_sync(
                _write, job, locate(job, path), f".harness-{digest}", make
            )
        except BlockingIOError:
            if job.canceled.is_set() and not os.path.lexists(job.directory / CLAIM):
                return Outcome("canceled")
            await trio.sleep(_LOCK_RETRY)
        except OSError as error:
            raise ToolError(f"Cannot write {path}: {error.strerror}.") from error
        else:
            return Outcome.of("completed", f"Saved {path}.") if written else Outcome("canceled")


def _write(job: Job, path: Path, staged_name: str, make: Callable[[], bytes]) -> bool:
    target = Path(os.path.realpath(path))
    staged, claim = target.with_name(staged_name), job.directory / CLAIM
    if _renamed(claim, staged):
        return True
    if not (job.at_site or claim.is_symlink()):
        raise ToolError(
            "Failed, outcome unknown: the write was interrupted on another host, or by a reboot. "
            "It was not run again: look at the file."
        )
    if not target.parent.exists():
        if job.canceled.is_set():
            return False
        make()  # An edit of a file that is not there must leave no folder behind.
        target.parent.mkdir(parents=True, exist_ok=True)
    with _opened(target.parent) as folder:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _renamed(claim, staged):  # By a former owner of the session, which held the lock.
            return True
        _take_back(claim, staged)
        if job.canceled.is_set():
            return False
        try:
            _stage(staged, _replaceable(target), make())
            os.fsync(folder)
            job.directory.mkdir(0o700, parents=True, exist_ok=True)
            claim.symlink_to(staged)
            os.replace(staged, target)
        except Exception:
            _take_back(claim, staged)
            raise
        os.fsync(folder)
    return True


def _renamed(claim: Path, staged: Path) -> bool:
    if (claimed := read_link(claim)) is None:
        return False
    if Path(claimed).name != staged.name:
        raise ConfigError("an operation can write only one file")
    return not os.path.lexists(claimed)


def _take_back(claim: Path, staged: Path) -> None:
    if claimed := read_link(claim):
        claim.unlink()
        with _opened(claim.parent) as directory:
            os.fsync(directory)
        staged = Path(claimed)
    staged.unlink(missing_ok=True)


def _replaceable(target: Path) -> os.stat_result | None:
    """A rename would replace anything, so refuse what an ordinary write would not."""
    try:
        found = target.stat()
    except FileNotFoundError:
        return None
    _check_regular(found)
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "The file is read-only")
    return found


def _stage(staged: Path, old: os.stat_result | None, data: bytes) -> None:
    with open(staged, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)) as file:
        file.write(data)
        file.flush()
        if old:
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):  # Only some users may give a file away.
                    os.fchown(file.fileno(), *owner)
            os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
        os.fsync(file.fileno())


def _check_regular(found: os.stat_result) -> None:
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EINVAL, "Is a directory" if stat.S_ISDIR(found.st_mode) else "Not a regular file")


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield handle
    finally:
        os.close(handle)
