"""Calls a tool's function: an async one in a task of its own, and a sync one in a thread.

Neither can hold up a timeout or a session's close. A cancellation abandons a thread at once, and a task that
outlasts `CANCEL_GRACE`. Abandoned work may still take effect, so its outcome is unknown.
"""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from typing import Any

import trio

from harness.errors import ToolError
from harness.protocols import Job
from harness.util.containment import signal_behind
from harness.util.exceptions import ungrouped
from harness.util.loops import AWAITER

CANCEL_GRACE = 2.0
"""Seconds that an async function has to end after it is cancelled."""


async def call_function(call: Callable[[], Any], job: Job | None = None) -> Any:
    """Call a sync or async function, for `job` if it is a tool's, and return its value."""
    try:
        if inspect.iscoroutinefunction(call):
            return await _in_task(call, job)
        if inspect.isawaitable(returned := await _in_thread(call, job)):
            return await _in_task(lambda: returned, job)
        return returned
    except SystemExit as error:
        if signal_behind(error):
            raise
        raise ToolError(f"The function tried to exit the program, with {error.code!r}.") from error


async def _in_task(call: Callable[[], Awaitable[Any]], job: Job | None) -> Any:
    """A nursery would wait for a function that shields itself, so this uses a system task."""
    scope, ended = trio.CancelScope(), trio.Event()
    returned: list[Any] = []
    raised: list[BaseException] = []

    @trio.lowlevel.enable_ki_protection
    async def attempt() -> None:
        returned.append(await AWAITER.get()(call))

    async def contain() -> None:
        try:
            # In a child, a cancel scope or nursery that the function leaves open reaches nothing else.
            with ungrouped(), scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(attempt)
        except BaseException as error:  # Anything that left a system task would end the whole run.
            raised.append(error)
        ended.set()

    trio.lowlevel.spawn_system_task(contain, name=job and job.operation.key, context=copy_context())
    try:
        await ended.wait()
    except trio.Cancelled:
        scope.cancel()
        with trio.move_on_after(CANCEL_GRACE, shield=True):
            await ended.wait()
        if not ended.is_set():
            _abandon(job, "it went on after it was cancelled")
        if not (returned or raised):
            raise
    if raised:
        raise raised.pop()
    if not returned:
        raise ToolError("The function raised Cancelled, although its call was not cancelled.")
    return returned[0]


async def _in_thread(call: Callable[[], Any], job: Job | None) -> Any:
    returned: list[Any] = []
    raised: list[BaseException] = []

    def attempt() -> None:
        try:
            returned.append(call())
        except BaseException as error:
            raised.append(error)

    await trio.lowlevel.checkpoint_if_cancelled()
    try:
        # Trio's default limiter is left to the store, so that slow functions cannot starve it.
        await trio.to_thread.run_sync(attempt, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))
    except trio.Cancelled:
        _abandon(job, "its thread cannot be stopped")
        raise
    if raised:
        raise raised.pop()
    return returned[0]


def _abandon(job: Job | None, why: str) -> None:
    if job:
        job.abandoned = f"Outcome unknown: {why}, and may still take effect."


def reporter(job: Job) -> Callable[[str], None]:
    """Return a function that reports the progress of `job` from any thread."""
    token = trio.lowlevel.current_trio_token()

    def tell(text: str) -> None:
        if not job.abandoned:
            job.progress(text)

    def report(text: str) -> None:
        if trio.lowlevel.in_trio_task() and trio.lowlevel.current_trio_token() is token:
            tell(text)
        else:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(tell, text)

    return report
