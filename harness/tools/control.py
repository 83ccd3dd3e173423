"""The `Peek` and `Cancel` tools, which inspect or cancel another call in the same session."""

import re
from contextlib import suppress

import trio

from harness.errors import InputError, ToolError
from harness.protocols import Job, JsonObject, Outcome, Tool, Work
from harness.tools.simple import SimpleExecutor, SimpleTool

_POLL_INTERVAL = 0.05
_CANCEL_TIMEOUT = 3
"""Seconds, in addition to `kill_grace`, that `Cancel` waits for the other call to end."""


def peek() -> Tool:
    """Make the `Peek` tool, which lets the model read the latest output of one of its running calls."""
    description = "Read the latest output of a running call or server, by its id, such as c3."
    executor = SimpleExecutor("peek", "repeat", _run_peek)
    return SimpleTool("Peek", description, {"call": str}, executor, _plan)


def cancel() -> Tool:
    """Make the `Cancel` tool, which lets the model cancel one of its running calls."""
    executor = SimpleExecutor("cancel", "repeat", _run_cancel)
    return SimpleTool("Cancel", "End a running call or server, by its id.", {"call": str}, executor, _plan)


def _plan(arguments: JsonObject) -> Work:
    if not re.fullmatch(r"c[0-9]{1,12}", str(arguments["call"])):
        raise ToolError("call must be the id that you were told is still running, such as c3.")
    return Work(arguments, light=True)


async def _run_peek(job: Job) -> Outcome:
    """Return another call's latest output."""
    try:
        return Outcome.of("completed", await job.session.link.peek(_other_call(job)) or "No output yet.")
    except InputError as error:
        raise ToolError(str(error)) from error


async def _run_cancel(job: Job) -> Outcome:
    """Cancel another call and wait for it to end."""
    call, link = _other_call(job), job.session.link
    try:
        await link.cancel(call, "at your request", job.operation.key)
    except InputError as error:
        if not job.operation.resumed:  # If resumed, the first run may already have ended the call.
            raise ToolError(str(error)) from error
    # Finishing first would wake the model twice: for this result, and then for the other call's.
    with trio.move_on_after(job.session.settings.kill_grace + _CANCEL_TIMEOUT), suppress(InputError):
        while True:
            await link.peek(call)
            await trio.sleep(_POLL_INTERVAL)
    return Outcome.of("completed", f"Done: see the result of call {call}.")


def _other_call(job: Job) -> str:
    if (call := str(job.state["call"])) == job.operation.id:
        raise ToolError(f"{call} is this very call.")
    return call
