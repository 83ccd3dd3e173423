"""The server side of one HTTP/1.1 connection."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import h11
import trio

MAX_BODY_BYTES = 32 * 2**20


class HttpExchange:
    """One request and its response. The connection is closed if the response is left unfinished."""

    def __init__(
        self, stream: trio.SocketStream, http: h11.Connection, head: h11.Request, body: bytes
    ) -> None:
        self.method = head.method.decode()
        self.path = head.target.decode().partition("?")[0]
        self.headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        self.body = body
        """Truncated to one byte more than `MAX_BODY_BYTES`."""
        self._stream = stream
        self._http = http
        self._unsent = b""

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        self._unsent = self._http.send(h11.Response(status_code=status, headers=list(headers.items())))

    async def send(self, *chunks: bytes, end: bool = False) -> None:
        framed = [self._http.send(h11.Data(chunk)) for chunk in chunks if chunk]
        if end:
            framed.append(self._http.send(h11.EndOfMessage()))
        data, self._unsent = b"".join([self._unsent, *framed]), b""
        await self._stream.send_all(data)

    async def stays_connected(self, seconds: float) -> bool:
        """Wait up to `seconds`, and return whether the client is still connected."""
        with trio.move_on_after(seconds) as wait:
            await self._stream.receive_some()
        return wait.cancelled_caught


async def serve_connection(
    handler: Callable[[HttpExchange], Awaitable[None]], stream: trio.SocketStream
) -> None:
    http = h11.Connection(h11.SERVER)
    with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
        while isinstance(head := await _next_event(stream, http), h11.Request):
            body = bytearray()
            while isinstance(event := await _next_event(stream, http), h11.Data):
                body += event.data[: MAX_BODY_BYTES + 1 - len(body)]
            await handler(HttpExchange(stream, http, head, bytes(body)))
            if http.our_state is not h11.DONE:
                return
            http.start_next_cycle()


async def _next_event(stream: trio.SocketStream, http: h11.Connection) -> object:
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(await stream.receive_some(2**18))
    return event
