"""A wait that is counted from the operation's first start."""

import trio

from harness.errors import ConfigError
from harness.protocols import Job

_LONGEST_NAP = 60
"""Trio's clock stands still while the machine sleeps, so the session's is read again this often."""


async def timer(job: Job, seconds: float) -> bool:
    """Wait until `seconds` after the operation first started. Returns `False` if it was canceled before.

    The start is the logged deadline less the logged timeout, so it is the same after a restart on any host.
    """
    operation = job.operation
    if operation.recovery != "reattach" or operation.timeout is None or operation.deadline is None:
        raise ConfigError('a timer needs an executor with "reattach" recovery, and `Work.timeout`')
    due = operation.deadline - operation.timeout + seconds
    while (left := due - job.session.sources.now()) > 0.001:  # Deadlines are logged to the millisecond.
        if job.canceled.is_set():
            return False
        with trio.move_on_after(min(left, _LONGEST_NAP)):
            await job.canceled.wait()
    return seconds <= operation.timeout
