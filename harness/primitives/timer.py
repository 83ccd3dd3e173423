"""A wait that survives restarts."""

import trio

from harness.errors import ConfigError
from harness.protocols import Job

_MAX_SLEEP = 60
"""Trio's clock stops while the machine is suspended, so the session's clock is reread this often."""


async def timer(job: Job, seconds: float) -> bool:
    """Wait until `seconds` after the operation first started.

    The start is the logged deadline minus the logged timeout, so it is the same after a restart on any host.
    Cancellation leaves nothing behind.

    Args:
        job: The running job. It needs `"reattach"` recovery and a `Work.timeout` of at least `seconds`.
        seconds: How long to wait.

    Returns:
        `True` if the time has passed, or `False` if the job was canceled or timed out first.

    Raises:
        ConfigError: If the recovery is not `"reattach"`, or the work has no timeout.
    """
    operation = job.operation
    if operation.recovery != "reattach" or operation.timeout is None or operation.deadline is None:
        raise ConfigError('a timer needs an executor with "reattach" recovery, and `Work.timeout`')
    due = operation.deadline - operation.timeout + seconds
    while (left := due - job.session.sources.now()) > 0.001:  # Deadlines are logged to the millisecond.
        if job.canceled.is_set():
            return False
        with trio.move_on_after(min(left, _MAX_SLEEP)):
            await job.canceled.wait()
    return seconds <= operation.timeout
