"""The httpx transport for a server that is reached without a proxy: h11 on a Trio stream.

A session talks to one server, mostly one request at a time, so it needs no pool, and it keeps its own
deadlines. The pool and timeouts of httpx's general transport would be a fifth of a turn's CPU.
"""

import ssl
from collections.abc import AsyncIterator, Callable

import h11
import httpx
import trio

MAX_HEAD_BYTES = 100 * 2**10


class DirectTransport(httpx.AsyncBaseTransport):
    """For requests to one origin, with their bodies in memory. Only the `connect` timeout applies."""

    def __init__(self, verify: ssl.SSLContext) -> None:
        self._verify = verify
        verify.set_alpn_protocols(["http/1.1"])
        self._idle: list[_Connection] = []

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        connection = self._reuse() or await self._connect(request)
        try:
            head = await connection.ask(request)
        except BaseException:
            connection.close()
            raise
        body = _Body(connection, self._idle.append)
        return httpx.Response(head.status_code, headers=head.headers.raw_items(), stream=body)

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _reuse(self) -> "_Connection | None":
        while self._idle:
            if not (connection := self._idle.pop()).was_dropped():
                return connection
            connection.close()
        return None

    async def _connect(self, request: httpx.Request) -> "_Connection":
        host, secure = request.url.raw_host.decode(), request.url.scheme == "https"
        try:
            with trio.fail_after(request.extensions["timeout"]["connect"]):
                tcp = await trio.open_tcp_stream(host, request.url.port or (443 if secure else 80))
                if not secure:
                    return _Connection(tcp, tcp)
                try:
                    tls = trio.SSLStream(tcp, self._verify, server_hostname=host, https_compatible=True)
                    await tls.do_handshake()
                except BaseException:
                    tcp.socket.close()
                    raise
                return _Connection(tcp, tls)
        except trio.TooSlowError as error:
            raise httpx.ConnectTimeout(str(error)) from error
        except (OSError, trio.BrokenResourceError) as error:
            raise httpx.ConnectError(str(error)) from error


class _Connection:
    def __init__(self, tcp: trio.SocketStream, stream: trio.abc.Stream) -> None:
        self.close = tcp.socket.close
        self.was_dropped = tcp.socket.is_readable
        """Between requests, a server has nothing to say but that it hangs up."""
        self.http = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
        self._stream = stream

    async def ask(self, request: httpx.Request) -> h11.Response:
        try:
            head = h11.Request(
                method=request.method, target=request.url.raw_path, headers=request.headers.raw
            )
            data = b"".join(
                self.http.send(each) for each in (head, h11.Data(request.content), h11.EndOfMessage())
            )
        except h11.LocalProtocolError as error:
            raise httpx.LocalProtocolError(str(error)) from error
        try:
            await self._stream.send_all(data)
        except trio.BrokenResourceError:  # A server may refuse a request without reading all of it.
            return await self._response()
        return await self._response()

    async def _response(self) -> h11.Response:
        while not isinstance(event := await self.next_event(), h11.Response):
            pass
        return event

    async def next_event(self) -> object:
        try:
            while (event := self.http.next_event()) is h11.NEED_DATA:
                data = await self._stream.receive_some()
                if not data and self.http.their_state is h11.SEND_RESPONSE:
                    raise httpx.RemoteProtocolError("the server hung up without a response")
                self.http.receive_data(bytes(data))
        except h11.RemoteProtocolError as error:
            raise httpx.RemoteProtocolError(str(error)) from error
        except trio.BrokenResourceError as error:
            raise httpx.ReadError(str(error)) from error
        return event


class _Body(httpx.AsyncByteStream):
    def __init__(self, connection: _Connection, keep: Callable[[_Connection], None]) -> None:
        self._connection, self._keep = connection, keep

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._connection.next_event(), h11.Data):
            yield bytes(event.data)

    async def aclose(self) -> None:
        http = self._connection.http
        if http.our_state is http.their_state is h11.DONE:
            http.start_next_cycle()
            self._keep(self._connection)
        else:
            self._connection.close()
