"""Runs a Python function: an async one in the operation's task, a sync one in a thread of its own."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from attrs import field, frozen

from harness.errors import ToolError
from harness.protocols import Image, Job, JsonObject, Outcome, Part, Recovery, Text
from harness.util.loops import AWAITER

ABANDONED = "Outcome unknown: its thread cannot be stopped, and may still take effect."


@frozen
class ToolContext:
    """A function that declares a parameter of this type gets one. The model does not see it."""

    key: str = ""
    """The same in every run of this call, and in no other call: an idempotency key."""
    deps: Any = None
    """What the caller gave to `run` or `open`."""
    session_id: str = ""
    _report: Callable[[str], None] = field(default=lambda text: None, repr=False)

    def progress(self, text: str) -> None:
        """Tell readers of events, and the model if it looks. Any thread may call this."""
        self._report(str(text))


@frozen
class FunctionExecutor:
    type: str
    recovery: Recovery
    bind: Callable[[JsonObject, ToolContext], partial[Any]]
    version: int = 1

    async def run(self, job: Job) -> Outcome:
        context = ToolContext(job.operation.key, job.session.deps, job.session.session_id, _reporter(job))
        call = self.bind(job.state, context)
        try:
            if inspect.iscoroutinefunction(call):
                value = await AWAITER.get()(call)
            elif inspect.isawaitable(made := await _in_thread(call, job)):
                value = await AWAITER.get()(lambda: made)
            else:
                value = made
        except SystemExit as error:
            raise ToolError(f"The function tried to exit the program, with {error.code!r}.") from error
        return Outcome("completed", _content(value))


async def _in_thread(call: Callable[[], Any], job: Job) -> Any:
    made = []
    try:
        # Trio's shared limiter is left to the store, which slow functions must not starve.
        await trio.to_thread.run_sync(
            lambda: made.append(call()), abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
        )
    except trio.Cancelled:
        job.latest = f"{ABANDONED}\n{job.latest}".strip()
        raise
    return made[0]


def _reporter(job: Job) -> Callable[[str], None]:
    token = trio.lowlevel.current_trio_token()

    def report(text: str) -> None:
        if trio.lowlevel.in_trio_task() and trio.lowlevel.current_trio_token() is token:
            job.progress(text)
        else:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(job.progress, text)

    return report


def _content(value: object) -> tuple[Part, ...]:
    match value:
        case None:
            return ()
        case str():
            return (Text(value),)
        case Image():
            return (value,)
        case list() | tuple() if any(isinstance(each, Image) for each in value):
            return tuple(part for each in value for part in _content(each))
    import msgspec

    try:
        return (Text(msgspec.json.encode(value, enc_hook=str).decode()),)
    except (TypeError, ValueError, RecursionError):
        # The function has had its effect, so the model must not be told that it failed.
        return (Text(repr(value)),)
