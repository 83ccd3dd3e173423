"""Carries OpenTelemetry's context between tasks. It imports nothing unless the program has done so."""

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias, TypeVar

if TYPE_CHECKING:
    from opentelemetry.context import Context

T = TypeVar("T")
Trace: TypeAlias = "Context | None"


def current_trace() -> Trace:
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import context

    return context.get_current()


@contextmanager
def in_trace(trace: Trace) -> Iterator[None]:
    if trace is None:
        yield
        return
    from opentelemetry import context

    token = context.attach(trace)
    try:
        yield
    finally:
        context.detach(token)


def keep_trace(function: Callable[[], Awaitable[T]]) -> Callable[[], Awaitable[T]]:
    """Make `function` run under the span that is current now, whichever task awaits it."""
    trace = current_trace()

    async def traced() -> T:
        with in_trace(trace):
            return await function()

    return traced
