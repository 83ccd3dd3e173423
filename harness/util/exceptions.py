"""Keeps exception groups away from callers."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio


@contextmanager
def ungrouped() -> Iterator[None]:
    """Unwrap the group that a nursery puts around a single exception, which several tasks may have raised."""
    try:
        yield
    except BaseExceptionGroup as group:
        # A cancellation that raced the error is not lost: the next checkpoint raises it again.
        errors = [each for each in group.exceptions if not isinstance(each, trio.Cancelled)]
        if any(each is not errors[0] for each in errors):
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
