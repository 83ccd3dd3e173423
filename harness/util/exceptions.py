"""Keeps exception groups away from callers."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from harness.errors import HarnessError


@contextmanager
def ungrouped() -> Iterator[None]:
    """Unwrap the group that a nursery puts around a single exception, which several tasks may have raised.

    One outage can also fail several tasks at once. Of the harness's own errors, the first is raised.
    """
    try:
        yield
    except BaseExceptionGroup as group:
        # A cancellation that raced the error is not lost: the next checkpoint raises it again.
        errors = [each for each in group.exceptions if not isinstance(each, trio.Cancelled)]
        ours = all(isinstance(each, HarnessError) for each in errors)
        if not ours and any(each is not errors[0] for each in errors):
            raise
        error = (errors or group.exceptions)[0]
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context


def unwrap_group(error: Exception) -> Exception:
    """Return the first failure in a group. Later ones are usually its consequences."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error
