"""A TCP relay on loopback that simulates a failing network."""

from contextlib import suppress

import trio


class Relay:
    def __init__(self) -> None:
        self.port = 0
        self.target: int | None = None
        """The port that new connections are passed to. With `None` they are closed at once."""
        self.mute: set[str] = set()
        """`up` and `down`: directions in which bytes vanish."""
        self.swallowed = bytearray()
        self._connections: set[trio.CancelScope] = set()

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.port = listeners[0].socket.getsockname()[1]
        task_status.started()
        await trio.serve_listeners(self._relay, listeners)

    def cut(self) -> int:
        """Drop every connection, resume relaying, and return the number of connections dropped."""
        for scope in self._connections:
            scope.cancel()
        self.mute.clear()
        return len(self._connections)

    async def _relay(self, near: trio.SocketStream) -> None:
        if self.target is None:
            return
        with suppress(OSError):
            async with await trio.open_tcp_stream("127.0.0.1", self.target) as far:
                async with trio.open_nursery() as nursery:
                    self._connections.add(nursery.cancel_scope)
                    nursery.start_soon(self._copy, near, far, "up", nursery.cancel_scope)
                    nursery.start_soon(self._copy, far, near, "down", nursery.cancel_scope)
                self._connections.discard(nursery.cancel_scope)

    async def _copy(
        self, source: trio.SocketStream, sink: trio.SocketStream, direction: str, scope: trio.CancelScope
    ) -> None:
        with suppress(trio.BrokenResourceError):
            async for data in source:
                if direction in self.mute:
                    self.swallowed += data
                else:
                    await sink.send_all(data)
        scope.cancel()
