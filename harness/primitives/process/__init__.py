"""A process that outlives the harness, runs at most once, and is found again through its job's directory.

- The claim decides whether the process starts. A supervisor that takes the claim starts it. A harness that
  takes the claim prevents it from ever starting.
- A recorded status always wins. A missing claim means "never started" only at the recorded site.
- This module never stores or signals a process id, and never writes the environment to disk.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias, cast

import trio

from harness.primitives.descriptors import EXHAUSTED, RETRY_DELAY, may_hold, with_descriptors
from harness.primitives.process.directory import (
    ALIVE,
    CLAIM,
    DISK_FULL,
    KEPT_OUTPUT,
    LEFT,
    STATUS,
    notify_supervisor,
    read_link,
    take_claim,
)
from harness.primitives.process.launcher import launch, request_for
from harness.primitives.process.output import latest_output, render_output
from harness.primitives.process.probe import working_backend
from harness.protocols import Job
from harness.records.classes import frozen
from harness.sandbox.backends import Confinement
from harness.sandbox.layout import layout_of
from harness.util.exceptions import ungrouped

Ending: TypeAlias = Literal["exited", "stopped", "expired", "unstarted", "lost"]

_LEFT_TOKENS = 50
"""Room for the note that a command left processes running."""
_SANDBOX_TOKENS = 80
"""Room for the note that the sandbox refused something."""
_SPACE_RETRY = 0.25
_WAITING = "Not started yet: the disk that holds the records of commands is full."
_POLL_INTERVAL = 1 if sys.platform == "darwin" else math.inf
"""On macOS, the death of a supervisor does not wake the FIFO's readers."""


@frozen
class ProcessResult:
    """How a process from `run_process` ended, and what it wrote."""

    ending: Ending
    """How the process ended.

    - `"exited"`: by itself or from an outside signal.
    - `"stopped"`: the job was canceled.
    - `"expired"`: the job reached its deadline.
    - `"unstarted"`: the process could not be started.
    - `"lost"`: it may have run, but left no status or was started on another host or boot.
    """
    output: str = ""
    """Standard output and error, cleaned and truncated to fit a result. If `"unstarted"`, the reason."""
    code: int = 0
    """If `"exited"`, the exit code, or the negated number of the signal that killed the process."""
    left_running: bool = False
    """If `"exited"`, whether descendants still ran, as after `cmd &`."""


async def run_process(
    job: Job,
    argv: Sequence[str],
    *,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    confined: bool = True,
) -> ProcessResult:
    """Run a program in the workspace, or re-attach to it if this operation has already started it.

    Canceling the job, or reaching its deadline, terminates the program and its descendants. A Trio
    cancellation only stops the waiting: the program keeps running, and a later call re-attaches to it.
    On a full disk, the start and the result wait for room until the deadline.

    Args:
        job: The running job. Its executor must have `"reattach"` recovery, and may run only one program.
        argv: The program and its arguments.
        stdin: The program's standard input.
        env: Variables to add to the session's environment.
        confined: Run the program in the session's sandbox, if it has one. If none works, it is not started.

    Returns:
        How the program ended, and its output.

    Raises:
        OSError: If the operation's directory cannot be read or written.
    """
    directory, session = job.directory.absolute(), job.session
    deadline = math.inf if job.operation.deadline is None else job.operation.deadline
    deadline += time.time() - session.sources.now()

    def request() -> bytes:
        variables, confinement = {**session.env, **(env or {})}, Confinement()
        if confined and (layout := layout_of(job)):
            backend = working_backend(layout)
            layout.prepare()
            variables["TMPDIR"] = str(layout.temporary)
            # Lazy, since most sandboxes leave these files in sight anyway.
            kept = (layout.operations / directory.parent.name).glob(f"*/{KEPT_OUTPUT}")
            confinement = backend(layout, kept)
        return request_for(
            directory, argv, session.workspace, variables, deadline, confinement, session.settings, stdin
        )

    while True:
        try:
            launch_error = await with_descriptors(_ensure_claimed, job, request)
            break
        except OSError as error:
            if error.errno not in DISK_FULL or job.canceled.is_set():
                raise
        if job.latest != _WAITING:
            job.progress(_WAITING)
        await trio.sleep(_SPACE_RETRY)
    job.peek = partial(with_descriptors, latest_output, directory)
    await _wait_for_supervisor(directory, job.canceled)
    tokens = session.settings.max_result_tokens - _SANDBOX_TOKENS * bool(session.sandbox)
    return await with_descriptors(_collect, directory, tokens, launch_error)


def _ensure_claimed(job: Job, request: Callable[[], bytes]) -> str:
    """Launch a supervisor if the process should start, else take the claim. Return any launch error."""
    fallback: Ending = "lost" if not job.at_site else "stopped" if job.canceled.is_set() else "unstarted"
    launch_error = ""
    for _ in range(2):  # The first attempt may find that the fork server was killed.
        if fallback == "unstarted" and read_link(job.directory / CLAIM) is None:
            try:
                launch(request())
            except OSError as error:
                if error.errno in (*EXHAUSTED, *DISK_FULL):
                    raise
                launch_error = error.strerror or str(error)
    if read_link(job.directory / CLAIM) is None:
        job.directory.mkdir(0o700, parents=True, exist_ok=True)
        take_claim(job.directory, fallback)
    return launch_error


async def _wait_for_supervisor(directory: Path, canceled: trio.Event) -> None:
    """Sleep on the `alive` FIFO or, while file descriptors are scarce, look at it from time to time."""
    pause = 0.001
    while True:
        try:
            with ExitStack() as stack:
                stack.callback(os.close, alive := os.open(directory / ALIVE, os.O_RDONLY | os.O_NONBLOCK))
                if may_hold(alive):
                    return await _watch(directory, alive, canceled)
                if not _is_running(directory, alive):
                    return None
            if canceled.is_set():
                notify_supervisor(directory, b"cancel")
        except FileNotFoundError:
            return None
        except OSError as error:
            if error.errno not in EXHAUSTED:
                raise
        await trio.sleep(pause := min(2 * pause, RETRY_DELAY))


async def _watch(directory: Path, alive: int, canceled: trio.Event) -> None:
    @trio.lowlevel.enable_ki_protection
    async def forward_cancel() -> None:
        await canceled.wait()
        notify_supervisor(directory, b"cancel")

    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(forward_cancel)
            while _is_running(directory, alive):
                with trio.move_on_after(_POLL_INTERVAL):
                    await trio.lowlevel.wait_readable(alive)
            nursery.cancel_scope.cancel()


def _is_running(directory: Path, alive: int) -> bool:
    return _has_writer(alive) and read_link(directory / STATUS) is None


def _has_writer(fifo: int) -> bool:
    try:
        return bool(os.read(fifo, 64))
    except BlockingIOError:
        return True


def _collect(directory: Path, tokens: int, launch_error: str) -> ProcessResult:
    if status := read_link(directory / STATUS):
        code, ending, written = status.split()
        left = read_link(directory / LEFT) is not None
        output = render_output(directory, tokens - _LEFT_TOKENS * left, int(written))
        return ProcessResult(cast(Ending, ending), output, int(code), left)
    match read_link(directory / CLAIM):
        case "stopped":
            return ProcessResult("stopped")
        case "unstarted":
            return ProcessResult("unstarted", launch_error or "no process could be made to supervise it")
        case _:
            return ProcessResult("lost", render_output(directory, tokens))
