"""The operation manager that sends workspace operations to a worker, and runs the others locally."""

import math
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import trio
from attrs import evolve

from harness.errors import ConfigError, ServiceUnavailable
from harness.operations.local import LocalOperations
from harness.operations.remote import wire
from harness.operations.remote.forwarding import RemoteOperations
from harness.operations.remote.link import Address, Link
from harness.operations.remote.undelivered import Undelivered
from harness.protocols import Operation, OperationManager, Operations, Outcome, SessionContext, Site
from harness.records.classes import frozen
from harness.tools.registry import workspace_tools
from harness.util.exceptions import ungrouped


class Worker:
    """An operation manager that runs commands and file tools on a `harness worker`.

    Pass it as `Agent(operations=...)`. All other tools still run in this process.

    Args:
        url: The worker's address, `ws://HOST:PORT` or `wss://HOST:PORT`.
        token: The secret shared with the worker. The default is `$HARNESS_WORKER_TOKEN`.
        tls: Verifies a `wss://` worker's certificate. The default trusts the system's authorities.
        patience: Seconds that the worker may be unreachable before a session that needs it parks.

    Raises:
        ConfigError: If an argument is invalid, or there is no token.
    """

    def __init__(
        self, url: str, *, token: str | None = None, tls: ssl.SSLContext | None = None, patience: float = 60
    ) -> None:
        if not (isinstance(patience, int | float) and 0 <= patience < math.inf):
            raise ConfigError(f"patience must be a number of seconds, not {patience!r:.80}")
        self._address, self._reconnect_timeout = _address(url, token, tls), patience
        self._undelivered = Undelivered(self._address)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[OperationManager]:
        """Connect to the worker, and reconnect as needed until the context exits.

        Leaving the context, or being cancelled, closes the connection. Commands keep running on the worker.

        Yields:
            An operation manager that any number of sessions can share.

        Raises:
            ServiceUnavailable: If the worker cannot be reached.
            ConfigError: If it refuses the token or the protocol, or its certificate is not trusted.
        """
        link = Link(self._address, self._reconnect_timeout)
        with ungrouped():
            async with trio.open_nursery() as nursery:
                await nursery.start(link.maintain)
                yield _WorkerManager(link, self._undelivered)
                nursery.cancel_scope.cancel()


def _address(url: str, token: str | None, tls: ssl.SSLContext | None) -> Address:
    problem = ConfigError("a worker's URL must be ws://HOST:PORT or wss://HOST:PORT, with no token in it")
    try:
        parts = urlsplit(str(url).strip())
        secure = parts.scheme == "wss"
        port = (443 if secure else 80) if parts.port is None else parts.port
    except ValueError:
        raise problem from None
    if (
        parts.scheme not in ("ws", "wss")
        or not (parts.hostname and port)
        or "@" in parts.netloc
        or parts.query
    ):
        raise problem
    if tls and not secure:
        raise ConfigError("tls needs a wss:// URL")
    tls = tls or (ssl.create_default_context() if secure else None)
    return Address(parts.hostname, port, parts.path or "/", tls, wire.authorization(token))


@frozen
class _WorkerManager:
    link: Link
    undelivered: Undelivered

    @asynccontextmanager
    async def open(self, session: SessionContext) -> AsyncIterator[Operations]:
        # The worker is not asked what it serves, so a command can never fall back to running locally.
        types = frozenset(tool.executor.type for tool in workspace_tools())
        forwarded = [each for each in session.executors if each.type in types]
        if forwarded and session.sandbox and not self.link.confines:
            raise ConfigError("the worker is too old to have a sandbox: upgrade it, or give --sandbox off")
        remote = RemoteOperations(self.link, self.undelivered, evolve(session, executors=forwarded))
        kept = [each for each in session.executors if each.type not in types]
        async with LocalOperations().open(evolve(session, executors=kept)) as local:
            yield _RoutedOperations(types, local, remote)

    async def remove(self, scope: str) -> None:
        """End the processes of a session that is being deleted, and delete its files on the worker."""
        outcome = await self.link.call(lambda: wire.Request("sweep", scope, remove=True))
        if outcome.status != "completed":
            raise ServiceUnavailable(f"the worker at {self.link.address} cannot delete the files of {scope}")


@frozen
class _RoutedOperations:
    types: frozenset[str]
    local: Operations
    remote: Operations

    def site(self, operation_type: str) -> Site | None:
        return self._for(operation_type).site(operation_type)

    async def run(self, operation: Operation) -> Outcome:
        return await self._for(operation.type).run(operation)

    async def cancel(self, operation: Operation) -> None:
        await self._for(operation.type).cancel(operation)

    async def peek(self, operation: Operation) -> str:
        return await self._for(operation.type).peek(operation)

    async def release(self, operation: Operation) -> None:
        await self._for(operation.type).release(operation)

    async def sweep(self) -> None:
        await self.local.sweep()
        await self.remote.sweep()

    def _for(self, operation_type: str) -> Operations:
        return self.remote if operation_type in self.types else self.local
