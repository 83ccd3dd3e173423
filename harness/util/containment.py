"""Tells the failures of a program's own code from the exceptions that must pass through it.

A tool or a callback may raise anything, even `KeyboardInterrupt` or another run's `trio.Cancelled`. Only two
things are not its failure: a cancellation that is really in force, and an exception from a signal handler.
"""

import dis
import inspect
import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from harness.util.exceptions import unwrap_group
from harness.util.loops import AWAITER


def leaves(error: BaseException) -> Iterator[BaseException]:
    """Yield the exceptions in a group, however it nests, or else `error` itself."""
    pending = [error]
    while pending:
        if isinstance(each := pending.pop(), BaseExceptionGroup):
            pending.extend(reversed(each.exceptions))
        else:
            yield each


def message_of(error: BaseException) -> str:
    """Return `str(error)`, or "" if the exception's own `__str__` fails."""
    with suppress(BaseException):
        return str(error)
    return ""


def describe(error: BaseException) -> str:
    """Return the exception's type and message. Never raises."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return f"{type(error).__name__}: {message_of(error)}".removesuffix(": ")


def is_cancellation(error: BaseException) -> bool:
    """Whether `error` is only the cancellation of the current Trio task."""
    only_cancelled = all(isinstance(each, trio.Cancelled) for each in leaves(error))
    return only_cancelled and trio.current_effective_deadline() == -math.inf


def signal_behind(error: BaseException) -> signal.Signals | None:
    """Return the signal whose handler raised `error`, or a member of it, in the code that it interrupted."""
    if threading.current_thread() is not threading.main_thread():
        return None
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    exits = (each for each in leaves(error) if isinstance(each, KeyboardInterrupt | SystemExit))
    return next((number for each in exits for number in numbers if _raised_by(number, each)), None)


def must_pass(error: BaseException) -> bool:
    """Whether `error` is a real cancellation or comes from a signal, and so is nobody's failure."""
    return is_cancellation(error) or signal_behind(error) is not None


def _raised_by(number: signal.Signals, error: BaseException) -> bool:
    handler = signal.getsignal(number)
    code = getattr(handler.func if isinstance(handler, partial) else handler, "__code__", None)
    trace = error.__traceback__
    while trace and trace.tb_next and trace.tb_frame.f_code is not code:
        trace = trace.tb_next
    if trace and handler is signal.default_int_handler:
        # This handler has no frame, so its exception appears where the code has no `raise`.
        instruction = dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]]
        return isinstance(error, KeyboardInterrupt) and instruction != "RAISE_VARARGS"
    return trace is not None and trace.tb_frame.f_code is code


async def call_for_program(function: Callable[[Any], object], argument: object) -> object:
    """Call one of the program's functions, sync or async, on the loop that its async tools run on."""

    async def call() -> object:
        return await made if inspect.isawaitable(made := function(argument)) else made

    try:
        return await AWAITER.get()(call)
    except BaseException as error:
        if isinstance(error, Exception) or must_pass(error):
            raise
        raise as_exception(error) from error


def as_exception(error: BaseException) -> Exception:
    """An error that callers can be given. A `SystemExit` or a stray cancellation would end them too."""
    if isinstance(error, Exception):
        return unwrap_group(error)
    wrapped = RuntimeError(f"the program's code raised {describe(error)}")
    wrapped.__cause__ = error
    return wrapped
