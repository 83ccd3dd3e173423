"""Checks and retries that the client and the worker share."""

import asyncio
import random
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

from temporalio.client import Client, RPCTimeoutOrCancelledError
from temporalio.service import RPCError, RPCStatusCode

from harness.errors import ConfigError

T = TypeVar("T")

_TRANSIENT = (
    RPCStatusCode.ABORTED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.FAILED_PRECONDITION,  # While a workflow task that timed out is being tried again.
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.UNAVAILABLE,
)


def check_connection(temporal: object, task_queue: object) -> None:
    if not isinstance(temporal, Client):
        given = type(temporal).__name__
        raise ConfigError(f"temporal must be a connected temporalio.client.Client, not {given}")
    if not (isinstance(task_queue, str) and re.fullmatch(r"[\w.:@-]{1,100}", task_queue)):
        raise ConfigError(f"task_queue must be 1 to 100 letters, digits and ._-:@, not {task_queue!r:.80}")


async def retry_rpc(temporal: Client, call: Callable[[], Awaitable[T | None]]) -> T:
    """Repeat `call` until it has an answer. Raises `RPCError` if Temporal refuses, or is out of reach."""
    while True:
        try:
            if (answer := await call()) is not None:
                return answer
        except (RPCError, RPCTimeoutOrCancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None  # The SDK has turned it into an error of its own.
            if isinstance(error, RPCError) and error.status not in _TRANSIENT:
                raise
            # A busy server that drops an update gives the same statuses as one that is gone.
            await temporal.service_client.check_health(retry=True)
        await asyncio.sleep(random.uniform(0.05, 0.5))
