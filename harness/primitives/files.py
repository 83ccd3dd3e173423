"""Reading a file, and replacing a file atomically and at most once.

A write has three steps: stage the new content beside the file, create the claim, and rename the staged file
over the old one.

- The claim is a symlink, in the operation's directory, to the staged file. A dangling claim therefore proves
  that the rename happened, whatever became of the file later. A rollback deletes the claim before the staged
  file.
- A claim that does not dangle proves that the file is untouched, so the write restarts from the file's
  current content. A missing claim proves the same, but only at the recorded site.
- Writers lock the file's directory, so one session's edit never overwrites another's.
- Content that is computed from the file is computed again if another program changes the file meanwhile.
"""

import errno
import fcntl
import hashlib
import json
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import trio

from harness.errors import ConfigError, ToolError
from harness.primitives import replaced
from harness.primitives.descriptors import with_descriptors
from harness.primitives.outcomes import OutcomeUnknown
from harness.primitives.process.directory import CLAIM, KEPT_OUTPUT, read_link
from harness.primitives.versions import FileChanged, version_of
from harness.protocols import Job, Outcome
from harness.records.text import well_formed
from harness.sandbox.layout import Layout, layout_of
from harness.util.folders import sync_names
from harness.util.nearest import nearest_path

MAX_FILE_BYTES = 64 * 2**20
"""The default limit on the size of a file that is read: 64 MiB."""
_LOCK_RETRY = 0.01
_ATTEMPTS = 20
"""How often an edit is made before it gives way to a program that keeps changing the file."""


def resolve_path(job: Job, path: str | os.PathLike[str]) -> Path:
    """Expand `~` in `path` and, if it is relative, join it to the job's workspace."""
    return job.session.workspace / os.path.expanduser(path)


def read_file_sync(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Read a regular file, blocking. Use this in a thread, such as in `write_file`'s `data` function.

    Args:
        path: The file to read.
        limit: The largest size to accept, in bytes.

    Raises:
        OSError: If the file cannot be read. A pipe, a device or a file over `limit` fails without blocking.
    """
    return _read(path, limit, None)


def read_visible(job: Job, path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """`read_file_sync`, unless the session's sandbox hides the file."""
    sandbox = job.session.sandbox
    return _read(path, limit, layout_of(job) if sandbox and sandbox.hidden else None)


def _read(path: Path, limit: int, layout: Layout | None) -> bytes:
    if layout:
        layout.check_read(path := Path(os.path.realpath(path)))
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        if layout and not _is_at(file.fileno(), path):
            raise OSError(errno.EAGAIN, "It was replaced while it was being opened")
        found = os.fstat(file.fileno())
        _check_regular(found)
        if found.st_size <= limit and len(data := file.read(limit + 1)) <= limit:
            return data
    raise OSError(errno.EFBIG, f"Larger than {limit:,} bytes")


async def read_file(job: Job, path: str | os.PathLike[str], *, limit: int = MAX_FILE_BYTES) -> bytes:
    """Read a regular file. Cancellation returns immediately.

    Args:
        job: The running job.
        path: The file to read. A relative path starts at the workspace.
        limit: The largest size to accept, in bytes.

    Returns:
        The file's content.

    Raises:
        ToolError: If the file cannot be read, is hidden, is not a regular file, or is larger than `limit`.
    """
    try:
        file = resolve_path(job, path)
        return await with_descriptors(read_visible, job, file, limit, abandon_on_cancel=True)
    except OSError as error:
        raise ToolError(f"Cannot read {path}: {await _cause(job, path, error)}") from error


async def _cause(job: Job, path: str | os.PathLike[str], error: OSError) -> str:
    """Word an error. For a missing file, name the nearest, as JSON so that an unusual space can be seen."""
    missing = resolve_path(job, path)
    if error.errno != errno.ENOENT or not (near := await trio.to_thread.run_sync(nearest_path, missing)):
        return f"{error.strerror}."
    if near.is_relative_to(job.session.workspace) and not os.path.isabs(path):
        near = near.relative_to(job.session.workspace)
    name = well_formed(str(near))
    escaped = "" if name.isprintable() else f", which is {json.dumps(name)} in JSON"
    return f"{error.strerror}. The nearest name is {name}{escaped}"


async def write_file(
    job: Job, path: str | os.PathLike[str], data: bytes | Callable[[], bytes], *, keep: bool = False
) -> Outcome:
    """Create or replace a file atomically, and only once however often the operation is run.

    Symlinks are followed, missing directories are created, and the file's mode is kept. Cancellation waits
    for a write in progress, so the file holds either its old content or its new content.

    Args:
        job: The running job. Its executor must have `"reattach"` recovery, and may write only one file.
        path: The file to write. A relative path starts at the workspace.
        data: The content, or a function without side effects that returns it. The function runs in a thread
            while other writers wait. It is called again if another program changes the file meanwhile, and
            not once the write has happened.
        keep: Keep a copy of the old content until the session is deleted, as `Write` and `Edit` do.

    Returns:
        A `completed` outcome, or a `canceled` one if the job was canceled before the write.

    Raises:
        ToolError: If the write fails, the session's sandbox forbids it, the file keeps changing, or the write
            was interrupted on another host or by a reboot.
        ConfigError: If the recovery is not `"reattach"`, or the operation has written another file.
    """
    if job.operation.recovery != "reattach":
        raise ConfigError('write_file needs an executor with "reattach" recovery')
    digest = hashlib.sha256(os.fsencode(f"{job.operation.key}\0{path}")).hexdigest()[:16]
    copy, attempts = replaced.copy_of(job.directory) if keep else None, 0
    while True:
        try:
            target = resolve_path(job, path)
            written = await with_descriptors(_write, job, target, f".harness-{digest}", data, copy)
        except FileChanged:
            if (attempts := attempts + 1) == _ATTEMPTS:
                raise ToolError(f"Not changed: another program keeps changing {path}.") from None
            await trio.sleep(_LOCK_RETRY * attempts)
        except BlockingIOError:
            if job.canceled.is_set() and not os.path.lexists(job.directory / CLAIM):
                return Outcome("canceled")
            await trio.sleep(_LOCK_RETRY)
        except OSError as error:
            raise ToolError(f"Cannot write {path}: {await _cause(job, path, error)}") from error
        else:
            if not written:
                return Outcome("canceled")
            record = await with_descriptors(replaced.record_in, copy) if copy else None
            return Outcome.of("completed", f"Saved {path}.{_remarks(record) if record else ''}")


def restore_file(target: Path, expected: bytes | None, content: bytes | None) -> None:
    """Replace or delete a file, blocking. `None` stands for a file that does not exist.

    Raises:
        FileChanged: If the file does not hold `expected`.
        OSError: If the write fails.
    """
    staged = target.with_name(f".harness-{os.urandom(8).hex()}")
    with _open_directory(target.parent) as parent, version_of(target, MAX_FILE_BYTES) as version:
        fcntl.flock(parent, fcntl.LOCK_EX)
        if version.content != expected:
            raise FileChanged
        try:
            if content is not None:
                _stage(parent, staged.name, _check_replaceable(target), content)
            version.check()
            target.unlink() if content is None else os.replace(staged, target)
        finally:
            staged.unlink(missing_ok=True)
        os.fsync(parent)


def _remarks(record: replaced.Replaced) -> str:
    split = (
        f" It had {record.links} hard links, and is now split from the others, which keep the old content."
    )
    lost = " Its old content was unreadable or too large to keep."
    return split * (record.links > 1) + lost * (not record.kept)


def _write(
    job: Job, path: Path, staged_name: str, data: bytes | Callable[[], bytes], copy: Path | None
) -> bool:
    target = Path(os.path.realpath(path))
    staged, claim = target.with_name(staged_name), job.directory / CLAIM
    if _renamed(claim, staged):
        return True
    if not (job.at_site or claim.is_symlink()):
        raise OutcomeUnknown(
            "the write was interrupted on another host or by a reboot, or its result was lost"
        )
    if layout := layout_of(job):
        layout.check_write(target)
        layout.prepare()
    if not target.parent.exists():
        if job.canceled.is_set():
            return False
        if callable(data):
            data()  # Editing a missing file must fail before any directory is created.
        target.parent.mkdir(parents=True, exist_ok=True)
        sync_names(target.parent)
    with _open_directory(target.parent) as parent, ExitStack() as stack:
        fcntl.flock(parent, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _renamed(claim, staged):  # A previous owner of the session may have just held the lock.
            return True
        _roll_back(claim, staged)
        if job.canceled.is_set():
            return False
        try:
            _check_replaceable(target)
            watched = callable(data) or copy
            version = stack.enter_context(version_of(target, MAX_FILE_BYTES)) if watched else None
            old, new = _check_replaceable(target), data() if callable(data) else data
            if layout and not _is_at(parent, target.parent):
                raise FileChanged
            _stage(parent, staged.name, old, new)
            if copy and version:
                content = b"" if not old else version.content if old.st_size <= MAX_FILE_BYTES else None
                replaced.keep(copy, target, old.st_nlink if old else 0, content, new)
            os.fsync(parent)
            job.directory.mkdir(0o700, parents=True, exist_ok=True)
            claim.symlink_to(staged)
            if version:
                version.check()
            os.replace(staged.name, target.name, src_dir_fd=parent, dst_dir_fd=parent)
        except Exception:
            _roll_back(claim, staged)
            if copy:
                copy.unlink(missing_ok=True)
            raise
        os.fsync(parent)
        if version and (late := version.late_content()) is not None:
            (kept := job.directory / KEPT_OUTPUT).write_bytes(late)
            raise ToolError(
                f"Saved {path}, but another program wrote to it at the same instant, and that change is "
                f"missing from it. That program's version is in {kept}: merge the two."
            )
    return True


def _renamed(claim: Path, staged: Path) -> bool:
    if (claimed := read_link(claim)) is None:
        return False
    if Path(claimed).name != staged.name:
        raise ConfigError("an operation can write only one file")
    return not os.path.lexists(claimed)


def _roll_back(claim: Path, staged: Path) -> None:
    if claimed := read_link(claim):
        claim.unlink()
        with _open_directory(claim.parent) as directory:
            os.fsync(directory)
        staged = Path(claimed)
    staged.unlink(missing_ok=True)


def _check_replaceable(target: Path) -> os.stat_result | None:
    """A rename can replace anything, so refuse the targets that an ordinary write would refuse."""
    try:
        found = target.stat()
    except FileNotFoundError:
        return None
    _check_regular(found)
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "The file is read-only")
    return found


def _is_at(handle: int, path: Path) -> bool:
    """Whether an open file is the one that the sandbox allowed. A command may be changing symlinks."""
    if sys.platform == "linux":
        return os.readlink(f"/proc/self/fd/{handle}") == str(path)
    return os.path.realpath(path) == str(path) and os.path.samestat(os.fstat(handle), path.stat())


def _stage(parent: int, name: str, old: os.stat_result | None, data: bytes) -> None:
    with open(name, "xb", opener=partial(os.open, mode=0o600 if old else 0o666, dir_fd=parent)) as file:
        file.write(data)
        file.flush()
        if old:
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):  # Changing the owner needs privileges.
                    os.fchown(file.fileno(), *owner)
            os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
        os.fsync(file.fileno())


def _check_regular(found: os.stat_result) -> None:
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EINVAL, "Is a directory" if stat.S_ISDIR(found.st_mode) else "Not a regular file")


@contextmanager
def _open_directory(parent: Path) -> Iterator[int]:
    handle = os.open(parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield handle
    finally:
        os.close(handle)
