"""The files through which a harness and a supervisor share one process. Every function here blocks.

- `claim`: a symlink, created once, that names its creator. Only the creator may start the process.
- `alive`: a FIFO, held open for writing by every supervisor that has the claim or may still take it.
- `control`: a FIFO that the supervisor reads for as long as the process or a descendant is alive.
- `input`: the process's standard input.
- `output`: the process's whole output, or its head, a notice and its tail.
- `status`: a symlink, created last, whose target is the exit code, the reason and the bytes written.
- `left`: a symlink, created before `status` if the process exited and descendants still run.
- `output.txt`: a hard link to the output, made if the model was given its path.

Symlinks are used because creating one is atomic and exclusive, includes its content, and works on a full
disk. This layout is a stored format: commands that an earlier release started must stay readable.
"""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

CLAIM, ALIVE, CONTROL, OUTPUT, STATUS, KEPT_OUTPUT = (
    "claim",
    "alive",
    "control",
    "output",
    "status",
    "output.txt",
)
LEFT = "left"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def take_claim(directory: Path, who: str) -> None:
    """Claim the directory in the name of `who`, unless it is already claimed."""
    with suppress(FileExistsError):
        os.symlink(who, directory / CLAIM)


def read_link(path: Path) -> str | None:
    """Return a symlink's target, or `None` if the symlink does not exist."""
    try:
        return os.readlink(path)
    except FileNotFoundError:
        return None


def notify_supervisor(directory: Path, message: bytes) -> bool:
    """Return whether a supervisor is alive. A non-empty message makes it terminate its processes."""
    try:
        control = os.open(directory / CONTROL, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise
        return False
    with suppress(BrokenPipeError, BlockingIOError):
        os.write(control, message)
    os.close(control)
    return True


def cleanup(directory: Path, *, tombstone: bool) -> None:
    """Delete all but the kept output, a live supervisor's `control` and, if `tombstone`, the claim."""
    with suppress(OSError):  # The result is already logged, and the next sweep retries.
        for entry in list(os.scandir(directory)):
            if entry.name == KEPT_OUTPUT or (entry.name == CLAIM and tombstone):
                continue
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry)
            elif entry.name != CONTROL or not notify_supervisor(directory, b""):
                os.unlink(entry)
        directory.rmdir()
