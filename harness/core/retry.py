"""Tells transient failures from permanent ones, and says when to try again.

Providers, workers, MCP servers, stores and the program's own callbacks all go by these rules.
"""

from harness.errors import LogError, ModelError, ServiceUnavailable, SessionBusy, StorageError
from harness.records.requests import Failure
from harness.records.settings import Settings

FIRST_DELAY = 0.5
MAX_DELAY = 30.0
QUICK_ATTEMPTS = 6
"""About 15 seconds' worth. A server that has never answered gets no more, as its address may be wrong. Nor
does a request whose attempts are billed."""
MAX_RETRY_AFTER = 600.0
"""A provider that asks for a longer wait has failed for now, and the session parks."""
FALLBACK_ATTEMPTS = 3
FALLBACK_PATIENCE = 10.0
"""While another model could answer, a request gets this many attempts, and no retry after these seconds."""


def is_transient(error: BaseException) -> bool:
    """Whether the same action may succeed later, with nothing changed."""
    if isinstance(error, ModelError):
        return error.transient
    transient = ServiceUnavailable | SessionBusy | StorageError | ConnectionError | TimeoutError
    return isinstance(error, transient) and not isinstance(error, LogError)


def backoff(attempt: int, first: float = FIRST_DELAY, longest: float = MAX_DELAY) -> float:
    """Seconds to wait after attempt number `attempt`, counted from 1."""
    return min(first * 2.0 ** min(attempt - 1, 32), longest)


def retry_delay(
    failure: Failure,
    settings: Settings,
    *,
    attempt: int,
    billed: int,
    elapsed: float,
    reached: bool,
    jitter: float,
    has_fallback: bool = False,
) -> float | None:
    """Seconds to wait before a request is tried again, or `None` to give up.

    `billed` counts the attempts that the provider may charge for. `reached` says that it has ever answered.
    """
    if settings.max_attempts is not None:
        exhausted = attempt >= settings.max_attempts
    else:
        out_of_time = elapsed >= settings.retry_timeout or not reached
        exhausted = billed >= QUICK_ATTEMPTS or (attempt >= QUICK_ATTEMPTS and out_of_time)
    if has_fallback:
        exhausted |= attempt >= FALLBACK_ATTEMPTS or elapsed + (failure.retry_after or 0) > FALLBACK_PATIENCE
    if exhausted or failure.kind != "retryable":
        return None
    if failure.retry_after is None:
        return backoff(attempt) * (1 - jitter / 4)
    return (
        max(failure.retry_after, backoff(attempt) * (attempt >= QUICK_ATTEMPTS))
        if failure.retry_after <= MAX_RETRY_AFTER
        else None
    )
