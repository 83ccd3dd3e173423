"""The worker: a local operation manager behind a WebSocket.

- Nothing past the HTTP request is read from a peer that lacks the token.
- What matters is on disk. A lost connection, or a killed worker, only stops the waiting.
- An old connection may deliver its last asks after a new one's. So all connections share one manager per key,
  until its release, and from then on the harness's tombstone keeps a late ask from running.
"""

import hmac
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from ssl import SSLContext
from weakref import WeakValueDictionary

import trio
from attrs import define, evolve, field
from trio_websocket import WebSocketConnection, WebSocketRequest, wrap_server_stream

from harness.operations.directories import DiskOperationDirs
from harness.operations.local import NoLink, SessionOperations
from harness.operations.remote import wire
from harness.operations.remote.wire import Answer, Ask
from harness.primitives.outcomes import failure
from harness.protocols import Operation, Outcome, SessionContext, Site
from harness.tools.registry import workspace_tools
from harness.util.sources import SystemSources

_SCOPE = r"[A-Za-z0-9][\w.:@-]*/\w+"


@define(eq=False, kw_only=True)
class Server:
    workspace: Path
    env: Mapping[str, str] = field(repr=False)
    authorization: bytes = field(repr=False)
    tls: SSLContext | None = None
    folders: DiskOperationDirs = field(factory=DiskOperationDirs)
    sources: SystemSources = field(factory=SystemSources, init=False)
    _managers: WeakValueDictionary[str, SessionOperations] = field(factory=WeakValueDictionary, init=False)

    async def serve(self, listeners: Sequence[trio.SocketListener]) -> None:
        await trio.serve_listeners(self._connection, list(listeners))

    def site(self) -> Site | None:
        with suppress(OSError):
            return self.folders.site()
        return None

    def manager(self, ask: Ask) -> SessionOperations | None:
        if (manager := self._managers.get(ask.subject)) is None and ask.verb == "run":
            scope = ask.subject.rpartition("/")[0]
            session = SessionContext(
                session_id=scope.partition("/")[0],
                scope=scope,
                workspace=self.workspace,
                env={**self.env, **dict(ask.env)},
                settings=ask.settings,
                executors=[tool.executor for tool in workspace_tools()],
                sources=self.sources,
                link=NoLink(),
            )
            manager = self._managers[ask.subject] = SessionOperations(session, self.folders)
        return manager

    async def _connection(self, plain: trio.SocketStream) -> None:
        stream = wire.Watched(trio.SSLStream(plain, self.tls, server_side=True) if self.tls else plain)
        # Whatever one peer does, it ends only its own connection.
        with suppress(Exception), trio.move_on_after(wire.SILENCE) as handshake:
            async with trio.open_nursery() as nursery:
                request = await wrap_server_stream(
                    nursery, stream, max_message_size=wire.MAX_MESSAGE, receive_buffer_size=wire.READ_SIZE
                )
                if refusal := self._refusal(request):
                    await request.reject(refusal[0], body=refusal[1].encode())
                else:
                    socket = await request.accept(subprotocol=wire.SUBPROTOCOL)
                    handshake.deadline = float("inf")
                    await _Conversation(self, socket).run(nursery)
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
class _Conversation:
    server: Server
    socket: WebSocketConnection
    held: dict[str, SessionOperations] = field(factory=dict)

    async def run(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._beat)
        while True:
            ask = wire.unpack(await self.socket.get_message(), Ask)
            # Taken here, in the order of arrival: tasks start in any order.
            manager = self.server.manager(ask)
            if manager and ask.verb == "run" and ask.operation and ask.operation.recovery == "reattach":
                self.held[ask.subject] = manager
            nursery.start_soon(self._answer, ask, manager)

    async def _beat(self) -> None:
        while True:
            await self.socket.send_message(wire.pack(Answer(0, self.server.site())))
            await trio.sleep(wire.BEAT)

    async def _answer(self, ask: Ask, manager: SessionOperations | None) -> None:
        try:
            outcome = await self._do(ask, manager)
        except Exception as error:
            outcome = failure(error)
        site = self.server.site()
        try:
            data = wire.pack(Answer.of(ask.id, site, outcome))
        except wire.TooLarge as error:
            outcome = Outcome.of(outcome.status, f"Its result cannot be sent: {error}.")
            data = wire.pack(Answer(ask.id, site, outcome))
        await self.socket.send_message(data)

    async def _do(self, ask: Ask, manager: SessionOperations | None) -> Outcome:
        if not re.fullmatch(_SCOPE if ask.verb == "sweep" else rf"{_SCOPE}/\w+", ask.subject):
            raise ValueError(f"{ask.subject!r:.200} names nothing of a session's")
        match ask:
            case Ask("run", operation=Operation() as operation) if manager:
                skew = self.server.sources.now() - ask.now
                deadline = None if operation.deadline is None else operation.deadline + skew
                return await manager.run(evolve(operation, key=ask.subject, deadline=deadline))
            case Ask("peek", operation=Operation() as operation):
                return Outcome.of("completed", await manager.peek(operation) if manager else "")
            case Ask("release"):
                await self.server.folders.release(ask.subject, tombstone=ask.tombstone)
                self.held.pop(ask.subject, None)
            case Ask("sweep"):
                await self.server.folders.sweep(ask.subject, ask.settings)
                for key in [key for key in self.held if key.startswith(f"{ask.subject}/")]:
                    del self.held[key]
            case _:
                raise ValueError(f"{ask.verb} needs an operation")
        return Outcome("completed")
