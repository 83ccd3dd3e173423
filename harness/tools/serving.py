"""Runs a command as a server: its call returns once it is ready, and a second operation watches it.

The process keeps its records in the directory of that second operation, which outlives the call's.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import evolve

from harness.primitives.descriptors import with_descriptors
from harness.primitives.process.directory import CLAIM, OUTPUT, read_link
from harness.primitives.process.output import clean, latest_output
from harness.protocols import Job, Outcome, Text
from harness.records.operations import SERVER_SUFFIX
from harness.util.exceptions import ungrouped

LIFETIME = 24 * 3600
"""Seconds after which a server is ended, in case nobody comes back for it."""
READY_TIMEOUT = 60
MAX_READY = 200
_SETTLE = 1
"""Seconds that a server without a `ready` text gets, in which to fail at once."""
_POLL_INTERVAL = 0.05
_CHUNK, _OVERLAP = 2**20, 2**12

RunCommand: TypeAlias = Callable[[Job], Awaitable[Outcome]]


async def start_server(job: Job, run: RunCommand, ready: str, timeout: float | None) -> Outcome:
    """Start the job's command, or re-attach to it. The outcome is `completed` only if it still runs."""
    command = str(job.state["command"])
    if command.rstrip().endswith("&"):  # The shell must last as long as the server.
        command += "\nwait $!"
    directory = job.directory.with_name(job.directory.name + SERVER_SUFFIX)
    inner = evolve(
        job, directory=directory, operation=evolve(job.operation, state={**job.state, "command": command})
    )
    job.peek = lambda: with_descriptors(latest_output, directory)
    ended: list[Outcome] = []
    seen, seconds = False, (timeout or READY_TIMEOUT) if ready else _SETTLE

    async def supervise() -> None:
        ended.append(await run(inner))
        nursery.cancel_scope.cancel()

    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(supervise)
            while read_link(directory / CLAIM) is None:
                await trio.sleep(_POLL_INTERVAL / 10)
            with trio.move_on_after(seconds):
                await (_printed(directory / OUTPUT, ready) if ready else trio.sleep_forever())
                seen = True
            await trio.sleep(_POLL_INTERVAL)  # "Address already in use" holds "ready", and an exit follows.
            if not job.canceled.is_set():
                nursery.cancel_scope.cancel()
    if ended and ended[0].status == "canceled":
        return ended[0]
    if ended:
        return evolve(ended[0], status="failed", content=(Text("The server has ended."), *ended[0].content))
    state = (
        "is ready" if seen else f"runs, but has not printed {ready!r} in {seconds:g} s" if ready else "runs"
    )
    head = f"The server {state}. It stays up as call {job.operation.id}."
    return Outcome.of("completed", f"{head}\n{await job.peek()}".strip())


async def watch_server(job: Job, run: RunCommand) -> Outcome:
    """Wait for a server to end. Away from its site, a command is never started."""
    job.peek = lambda: with_descriptors(latest_output, job.directory)
    return await run(evolve(job, at_site=False, operation=evolve(job.operation, state={"command": ""})))


async def _printed(output: Path, text: str) -> None:
    offset = 0
    while True:
        start = max(0, offset - _OVERLAP)
        data = await with_descriptors(_read_from, output, start)
        # The raw output too, since a line that was redrawn was still printed.
        if any(text.casefold() in each.casefold() for each in (clean(data), data.decode(errors="replace"))):
            return
        offset = start + len(data)
        if len(data) < _CHUNK:
            await trio.sleep(_POLL_INTERVAL)


def _read_from(path: Path, offset: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        return file.read(_CHUNK)
    return b""
