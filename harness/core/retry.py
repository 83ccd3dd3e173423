"""When to try a request again. One policy serves every model."""

from harness.records.requests import Failure

FIRST_DELAY = 0.5
MAX_DELAY = 30.0
MAX_RETRY_AFTER = 600.0
"""A provider that asks for a longer wait has failed for now, and the session can be resumed later."""


def retry_delay(failure: Failure, attempt: int, max_attempts: int, jitter: float) -> float | None:
    """Seconds to wait after attempt number `attempt`, or `None` to give up."""
    if failure.kind != "retryable" or attempt >= max_attempts:
        return None
    if failure.retry_after is None:
        return min(FIRST_DELAY * 2.0 ** min(attempt - 1, 16), MAX_DELAY) * (1 - jitter / 4)
    return failure.retry_after if failure.retry_after <= MAX_RETRY_AFTER else None
