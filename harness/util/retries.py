"""Retries an action through a transient failure."""

import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from itertools import count
from typing import TypeVar

import trio

from harness.core.retry import backoff, is_transient

T = TypeVar("T")

logger = logging.getLogger("harness")

SESSION_ID: ContextVar[str | None] = ContextVar("session id", default=None)
"""Set by a session's task, and inherited by its actors and calls."""


def log_for_session(level: int, text: str, *, retry: bool = False) -> None:
    session_id = SESSION_ID.get()
    prefix = f"session {session_id}: " if session_id else ""
    logger.log(level, "%s%s", prefix, text, extra={"session_id": session_id, "retry": retry})


def announce_retry(problem: object, delay: float) -> str:
    text = f"{str(problem).removesuffix('.')}; trying again in {delay:.1f} s"
    log_for_session(logging.WARNING, text, retry=True)
    return text


async def retrying(
    action: Callable[[], Awaitable[T]],
    seconds: float,
    *,
    when: Callable[[Exception], bool] = is_transient,
    until: trio.Event | None = None,
    tell: Callable[[str], None] = lambda text: None,
) -> T:
    """Repeat `action` with a back-off for about `seconds`, or `until` is set. Then raise its last error."""
    deadline, until = trio.current_time() + seconds, trio.Event() if until is None else until
    for attempt in count(1):
        try:
            return await action()
        except Exception as error:
            if not when(error) or until.is_set() or trio.current_time() >= deadline:
                raise
            tell(announce_retry(error, backoff(attempt)))
        with trio.move_on_after(backoff(attempt)):
            await until.wait()
    raise AssertionError("unreachable")
