"""Calls a tool's function: an async one in the operation's task, and a sync one in a thread."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import trio

from harness.errors import ToolError
from harness.protocols import Job
from harness.util.loops import AWAITER

ABANDONED = "Outcome unknown: its thread cannot be stopped, and may still take effect."


async def call_function(call: Callable[[], Any], job: Job) -> Any:
    """Call a sync or async function for `job`, and return its value. Cancellation abandons a thread."""
    try:
        if inspect.iscoroutinefunction(call):
            return await AWAITER.get()(call)
        if inspect.isawaitable(returned := await _in_thread(call, job)):
            return await AWAITER.get()(lambda: returned)
        return returned
    except SystemExit as error:
        raise ToolError(f"The function tried to exit the program, with {error.code!r}.") from error


async def _in_thread(call: Callable[[], Any], job: Job) -> Any:
    returned = []
    try:
        # Trio's default limiter is left to the store, so that slow functions cannot starve it.
        await trio.to_thread.run_sync(
            lambda: returned.append(call()), abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
        )
    except trio.Cancelled:
        job.latest = f"{ABANDONED}\n{job.latest}".strip()
        raise
    return returned[0]


def reporter(job: Job) -> Callable[[str], None]:
    """Return a function that reports the progress of `job` from any thread."""
    token = trio.lowlevel.current_trio_token()

    def report(text: str) -> None:
        if trio.lowlevel.in_trio_task() and trio.lowlevel.current_trio_token() is token:
            job.progress(text)
        else:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(job.progress, text)

    return report
