"""A process that outlives the harness, runs at most once, and can be found again by its job's directory.

- Whoever takes the claim decides: a supervisor starts the process, and a harness keeps it from ever starting.
- A status always wins. A missing claim means "never started" only at the recorded site.
- No process id is stored or signalled here, and the environment is never written down.
"""

import errno
import marshal
import math
import os
import sys
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias, cast

import trio
from attrs import frozen

from harness.primitives.process.directory import ALIVE, CLAIM, STATUS, read_link, take_claim, tell_supervisor
from harness.primitives.process.launcher import launch
from harness.primitives.process.output import latest_output, render_output
from harness.protocols import Job
from harness.util.exceptions import ungrouped

Ending: TypeAlias = Literal["exited", "stopped", "expired", "unstarted", "lost"]

_RETRY = 0.1
_RECHECK = 1 if sys.platform == "darwin" else math.inf
"""On macOS a supervisor that is killed wakes nobody."""


@frozen
class ProcessResult:
    ending: Ending
    """`stopped` by a cancel, `expired` at the deadline, `unstarted` after an error, or `lost`: unknown."""
    output: str = ""
    """Standard output and error, cleaned and cut to fit a result. If `unstarted`, the reason."""
    code: int = 0
    """If it `exited`: the exit code, or minus the signal that killed it."""


async def run_process(
    job: Job, argv: Sequence[str], *, stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> ProcessResult:
    """Run a program in the workspace, or re-attach to it: once for each job, whose recovery is `reattach`.

    It gets the session's environment and `env`. The job's cancel and deadline end all that it started.
    """
    directory, session = job.directory.absolute(), job.session
    job.peek = partial(trio.to_thread.run_sync, latest_output, directory)
    deadline = math.inf if job.operation.deadline is None else job.operation.deadline
    request = (
        os.fsencode(directory),
        session.settings.max_output_bytes,
        session.settings.kill_grace,
        [os.fsencode(argument) for argument in argv],
        os.fsencode(session.workspace.absolute()),
        {os.fsencode(name): os.fsencode(value) for name, value in {**session.env, **(env or {})}.items()},
        stdin,
        time.time() + deadline - session.sources.now(),
    )
    complaint = await trio.to_thread.run_sync(_settle_claim, job, marshal.dumps(request))
    tokens = session.settings.max_result_tokens
    while True:
        try:
            await _supervisor_done(directory, job.canceled)
            return await trio.to_thread.run_sync(_collect, directory, tokens, complaint)
        except OSError as error:
            # The process may be running, so a passing lack of file handles must not become its result.
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
        await trio.sleep(_RETRY)


def _settle_claim(job: Job, request: bytes) -> str:
    verdict: Ending = "lost" if not job.at_site else "stopped" if job.canceled.is_set() else "unstarted"
    complaint = ""
    for _ in range(2):  # The first may find that the fork server has been killed.
        if verdict == "unstarted" and read_link(job.directory / CLAIM) is None:
            complaint = launch(request)
    if read_link(job.directory / CLAIM) is None:
        job.directory.mkdir(0o700, parents=True, exist_ok=True)
        take_claim(job.directory, verdict)
    return complaint


async def _supervisor_done(directory: Path, canceled: trio.Event) -> None:
    async def pass_on_cancel() -> None:
        await canceled.wait()
        tell_supervisor(directory, b"cancel")

    try:
        alive = os.open(directory / ALIVE, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return
    try:
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pass_on_cancel)
                while _has_writer(alive) and read_link(directory / STATUS) is None:
                    with trio.move_on_after(_RECHECK):
                        await trio.lowlevel.wait_readable(alive)
                nursery.cancel_scope.cancel()
    finally:
        os.close(alive)


def _has_writer(fifo: int) -> bool:
    try:
        return bool(os.read(fifo, 64))
    except BlockingIOError:
        return True


def _collect(directory: Path, tokens: int, complaint: str) -> ProcessResult:
    if status := read_link(directory / STATUS):
        code, ending, written = status.split()
        return ProcessResult(cast(Ending, ending), render_output(directory, tokens, int(written)), int(code))
    match read_link(directory / CLAIM):
        case "stopped":
            return ProcessResult("stopped")
        case "unstarted":
            return ProcessResult("unstarted", complaint or "no process could be made to supervise it")
        case _:
            return ProcessResult("lost", render_output(directory, tokens))
