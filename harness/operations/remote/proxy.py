"""The operation manager that sends the workspace's operations to a worker.

It is the local manager twice over: once as it is, and once with executors and folders that forward each
step over the link. So deadlines, cancels and "one outcome for one key" are the same code in both places.
"""

import math
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import trio
from attrs import evolve, frozen

from harness.errors import ConfigError
from harness.operations.local import LocalOperations, SessionOperations
from harness.operations.remote import wire
from harness.operations.remote.forwarding import Forwarded, Remote
from harness.operations.remote.link import Address, Link
from harness.protocols import (
    Operation,
    OperationManager,
    Operations,
    Outcome,
    SessionContext,
    Site,
)
from harness.tools.registry import workspace_tools
from harness.util.exceptions import ungrouped


class Worker:
    """For `Agent(operations=)`: commands and file tools run at `url`, and all else runs here.

    `token` is `$HARNESS_WORKER_TOKEN` by default. `tls` checks the certificate of a `wss://` worker, in place
    of the system's authorities. An operation fails once the worker has been out of reach for `patience`
    seconds.
    """

    def __init__(
        self, url: str, *, token: str | None = None, tls: ssl.SSLContext | None = None, patience: float = 60
    ) -> None:
        if not (isinstance(patience, int | float) and 0 <= patience < math.inf):
            raise ConfigError(f"patience must be a number of seconds, not {patience!r:.80}")
        self._address, self._patience = _address(url, token, tls), patience

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[OperationManager]:
        """Raises `ConfigError` if the worker is not there, or refuses."""
        link = Link(self._address, self._patience)
        with ungrouped():
            async with trio.open_nursery() as nursery:
                await nursery.start(link.keep)
                yield _Proxy(link, nursery)
                nursery.cancel_scope.cancel()


def _address(url: str, token: str | None, tls: ssl.SSLContext | None) -> Address:
    problem = ConfigError("a worker's URL is ws://HOST:PORT or wss://HOST:PORT, with no token in it")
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
class _Proxy:
    link: Link
    errands: trio.Nursery

    @asynccontextmanager
    async def open(self, session: SessionContext) -> AsyncIterator[Operations]:
        # Never what the worker says it serves: a command must not fall back to running here.
        types = frozenset(tool.executor.type for tool in workspace_tools())
        remote = Remote(self.link, self.errands, session)
        forwarded = [
            Forwarded(each.type, each.version, each.recovery, remote)
            for each in session.executors
            if each.type in types
        ]
        kept = [each for each in session.executors if each.type not in types]
        async with LocalOperations().open(evolve(session, executors=kept)) as here:
            yield _Routed(types, here, SessionOperations(evolve(session, executors=forwarded), remote))


@frozen
class _Routed:
    types: frozenset[str]
    here: Operations
    there: Operations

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
        await self.here.sweep()
        await self.there.sweep()

    def _for(self, operation_type: str) -> Operations:
        return self.there if operation_type in self.types else self.here
