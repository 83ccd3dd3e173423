"""Calls a tool's `translate` for the core. Whatever goes wrong in it refuses one call, and no more."""

import math
from functools import partial

from attrs import evolve

from harness.core.step import Translator
from harness.errors import ToolError
from harness.hooks import translate_with
from harness.protocols import JsonObject, Tool, Work
from harness.util.containment import describe, message_of, signal_behind
from harness.util.secrets import log_traceback, mask


def translator(tool: Tool, deps: object) -> Translator:
    executor = tool.executor
    return Translator(partial(_translate, tool, deps), executor.type, executor.version, executor.recovery)


def _translate(tool: Tool, deps: object, arguments: JsonObject) -> Work:
    try:
        return _checked(translate_with(deps, tool, arguments))
    except ToolError as error:
        raise ToolError(mask(message_of(error) or describe(error))) from error
    except BaseException as error:
        if signal_behind(error):
            raise
        log_traceback("Checking a tool call failed.", error)
        raise ToolError(f"checking the call raised {mask(describe(error))}") from error


def _checked(work: Work) -> Work:
    """Return work that the log can hold, and that a replay reads as it was written."""
    if not isinstance(work, Work):
        raise TypeError(f"translate must return a Work, not {type(work).__name__}")
    if not (isinstance(work.lane, str | None) and isinstance(work.after, str | None)):
        raise TypeError("Work.lane and Work.after must be strings or None")
    timeout = work.timeout
    if timeout is not None and not (isinstance(timeout, int | float) and 0 <= timeout < math.inf):
        raise TypeError(f"Work.timeout must be a finite number of seconds or None, not {timeout!r:.80}")
    return evolve(
        work,
        timeout=float(timeout) if isinstance(timeout, bool) else timeout,
        background=bool(work.background),
        needs_approval=bool(work.needs_approval),
        light=bool(work.light),
    )
