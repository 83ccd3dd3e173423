"""The worker: a local operation manager behind a WebSocket.

- Nothing beyond the HTTP request is read from a peer without the token.
- All lasting state is on disk. A lost connection or a killed worker only interrupts the waiting.
- An old connection may deliver its last requests after a new connection's. All connections therefore share
  one manager per key until its release. After that, the tombstone prevents a late request from running.
"""

import hmac
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from ssl import SSLContext
from weakref import WeakValueDictionary

import trio
from attrs import evolve, field
from trio_websocket import WebSocketConnection, WebSocketRequest, wrap_server_stream

from harness.operations.directories import DiskOperationDirs
from harness.operations.local import NullSessionLink, SessionOperations
from harness.operations.remote import wire
from harness.operations.remote.wire import Request, Response
from harness.primitives import error_outcome
from harness.primitives.process.directory import CLAIM
from harness.protocols import Operation, Outcome, SessionContext, Site
from harness.records.classes import define
from harness.records.sandbox import Sandbox
from harness.tools.confined import OUTSIDE
from harness.tools.registry import workspace_tools
from harness.util.sources import SystemSources
from harness.util.variables import mask_outcome

_SCOPE = r"[A-Za-z0-9][\w.:@-]*/\w+"


@define(eq=False, kw_only=True)
class Server:
    """Serves the workspace tools to any harness that has the token."""

    workspace: Path
    env: Mapping[str, str] = field(repr=False)
    authorization: bytes = field(repr=False)
    tls: SSLContext | None = None
    sandbox: Sandbox | None = None
    """Replaces the one that a session asks for, and no approval lifts it."""
    dirs: DiskOperationDirs = field(factory=DiskOperationDirs)
    sources: SystemSources = field(factory=SystemSources, init=False)
    _managers: WeakValueDictionary[str, SessionOperations] = field(factory=WeakValueDictionary, init=False)

    async def serve(self, listeners: Sequence[trio.SocketListener]) -> None:
        """Accept connections until cancelled. Running commands are not stopped."""
        await trio.serve_listeners(self._handle_connection, list(listeners))

    def site(self) -> Site | None:
        """Return the worker's site, or `None` if its operations directory is unusable."""
        with suppress(OSError):
            return self.dirs.site()
        return None

    def manager(self, request: Request) -> SessionOperations | None:
        """Return the manager for the request's key. Only a `run` request creates one."""
        if (manager := self._managers.get(request.subject)) is None and request.verb == "run":
            scope = request.subject.rpartition("/")[0]
            session = SessionContext(
                session_id=scope.partition("/")[0],
                scope=scope,
                workspace=self.workspace,
                env={**self.env, **dict(request.env)},
                settings=request.settings,
                executors=[tool.executor for tool in workspace_tools()],
                sources=self.sources,
                link=NullSessionLink(),
                sandbox=self.sandbox or request.sandbox,
            )
            manager = self._managers[request.subject] = SessionOperations(session, self.dirs)
        return manager

    async def _handle_connection(self, plain: trio.SocketStream) -> None:
        stream = wire.WatchedStream(trio.SSLStream(plain, self.tls, server_side=True) if self.tls else plain)
        # A misbehaving peer ends only its own connection.
        with suppress(Exception), trio.move_on_after(wire.IDLE_TIMEOUT) as handshake:
            async with trio.open_nursery() as nursery:
                upgrade = await wrap_server_stream(
                    nursery, stream, max_message_size=wire.MAX_MESSAGE, receive_buffer_size=wire.READ_SIZE
                )
                if refusal := self._refusal(upgrade):
                    await upgrade.reject(refusal[0], body=refusal[1].encode())
                else:
                    socket = await upgrade.accept(subprotocol=wire.SUBPROTOCOL)
                    handshake.deadline = float("inf")
                    await _ClientConnection(self, socket).run(nursery)
                nursery.cancel_scope.cancel()

    def _refusal(self, request: WebSocketRequest) -> tuple[int, str] | None:
        headers = {name.lower(): value for name, value in request.headers}
        if b"origin" in headers:
            return 403, "Browsers are refused.\n"
        if not hmac.compare_digest(headers.get(b"authorization", b""), self.authorization):
            return 401, "The token is missing or wrong.\n"
        if wire.SUBPROTOCOL not in request.proposed_subprotocols:
            return 426, f"This worker speaks {wire.SUBPROTOCOL}.\n"
        return None


@define(eq=False)
class _ClientConnection:
    server: Server
    socket: WebSocketConnection
    held: dict[str, SessionOperations] = field(factory=dict)

    async def run(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._send_heartbeats)
        while True:
            request = wire.unpack(await self.socket.get_message(), Request)
            # Looked up here, in order of arrival, because tasks start in any order.
            manager = self.server.manager(request)
            if (
                manager
                and request.verb == "run"
                and request.operation
                and request.operation.recovery == "reattach"
            ):
                self.held[request.subject] = manager
            nursery.start_soon(self._respond, request, manager)

    async def _send_heartbeats(self) -> None:
        while True:
            await self.socket.send_message(wire.pack(Response(0, self.server.site(), confines=True)))
            await trio.sleep(wire.HEARTBEAT_INTERVAL)

    async def _respond(self, request: Request, manager: SessionOperations | None) -> None:
        try:
            outcome = await self._execute(request, manager)
        except Exception as error:
            outcome = error_outcome(error)
        site, outcome = self.server.site(), mask_outcome(outcome, self.server.env, dict(request.env))
        try:
            data = wire.pack(Response.of(request.id, site, outcome))
        except wire.MessageTooLarge as error:
            outcome = Outcome.of(outcome.status, f"Its result cannot be sent: {error}.")
            data = wire.pack(Response(request.id, site, outcome))
        await self.socket.send_message(data)

    async def _execute(self, request: Request, manager: SessionOperations | None) -> Outcome:
        if not re.fullmatch(_SCOPE if request.verb == "sweep" else rf"{_SCOPE}/\w+", request.subject):
            raise ValueError(f"{request.subject!r:.200} is not a valid operation key or session scope")
        match request:
            case Request("run", operation=Operation() as operation) if manager:
                started = (self.server.dirs.directory(request.subject) / CLAIM).is_symlink
                if self.server.sandbox and (operation.state or {}).get(OUTSIDE) and not started():
                    return Outcome.of("failed", "Not run: this worker runs no command outside its sandbox.")
                skew = self.server.sources.now() - request.now
                deadline = None if operation.deadline is None else operation.deadline + skew
                return await manager.run(evolve(operation, key=request.subject, deadline=deadline))
            case Request("peek", operation=Operation() as operation):
                return Outcome.of("completed", await manager.peek(operation) if manager else "")
            case Request("release"):
                await self.server.dirs.release(request.subject, tombstone=request.tombstone)
                self.held.pop(request.subject, None)
            case Request("sweep"):
                if request.remove:
                    await self.server.dirs.remove(request.subject)
                else:
                    await self.server.dirs.sweep(request.subject, request.settings)
                for key in [key for key in self.held if key.startswith(f"{request.subject}/")]:
                    del self.held[key]
            case _:
                raise ValueError(f"{request.verb} needs an operation")
        return Outcome("completed")
