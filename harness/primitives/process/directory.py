"""The files by which a harness and a supervisor agree on one process. Everything here blocks.

claim       a link, made once and exclusively; it points at who took it. Only its maker may start the process
alive       a FIFO, held open for writing by every supervisor that has the claim or may yet take it
control     a FIFO that the supervisor reads for as long as anything that it started lives
input       the process's standard input
output      what the process wrote: all of it, or its head, a notice and its tail
status      a link, made last; it points at "exit code, reason, bytes written"
output.txt  the output again, if the model was told of it

Links are used because making one is atomic and exclusive, content included, and works on a full disk.
"""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

CLAIM, ALIVE, CONTROL, OUTPUT, STATUS, KEPT = "claim", "alive", "control", "output", "status", "output.txt"


def take_claim(directory: Path, who: str) -> bool:
    """Say whether this call was the first to claim the directory."""
    try:
        os.symlink(who, directory / CLAIM)
    except FileExistsError:
        return False
    return True


def read_link(path: Path) -> str | None:
    try:
        return os.readlink(path)
    except FileNotFoundError:
        return None


def tell_supervisor(directory: Path, message: bytes) -> bool:
    """Say whether a supervisor lives. Any message but the empty one makes it end all that it started."""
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


def tidy(directory: Path, *, tombstone: bool) -> None:
    """Delete all but the kept output, a live supervisor's control and, as a tombstone, the claim."""
    with suppress(OSError):  # The result is safe already, and the next sweep tries again.
        for entry in list(os.scandir(directory)):
            if entry.name == KEPT or (entry.name == CLAIM and tombstone):
                continue
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry)
            elif entry.name != CONTROL or not tell_supervisor(directory, b""):
                os.unlink(entry)
        directory.rmdir()
