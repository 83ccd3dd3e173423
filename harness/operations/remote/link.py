"""The harness's end of the worker link. It reconnects, and resends each request until a response arrives."""

import itertools
import logging
import ssl
from collections.abc import Callable
from contextlib import suppress

import trio
from attrs import evolve, field
from trio_websocket import ConnectionClosed, ConnectionRejected, WebSocketConnection, wrap_client_stream

from harness.errors import ConfigError, ServiceUnavailable
from harness.operations.remote import wire
from harness.operations.remote.wire import Request, Response
from harness.protocols import Outcome, Site
from harness.records.classes import frozen
from harness.util.retries import log_for_session

_MIN_DELAY, MAX_DELAY = 0.05, 1.0

_REFUSALS = {
    401: f"it refused the token; {wire.TOKEN_VARIABLE} must be the same on both sides",
    426: f"it does not speak {wire.SUBPROTOCOL}; install the same release on both sides",
}


@frozen
class Address:
    """Where a worker listens, and the credentials for it."""

    host: str
    port: int
    path: str
    tls: ssl.SSLContext | None
    authorization: bytes = field(repr=False)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Link:
    """A connection to a worker that is re-established whenever it breaks."""

    def __init__(self, address: Address, reconnect_timeout: float) -> None:
        self.address, self.reconnect_timeout = address, reconnect_timeout
        self.site: Site | None = None
        self.confines = False
        self.epoch = 0
        """The number of times that the link has connected or disconnected."""
        self._connection: _Connection | None = None
        self._connected = trio.Event()
        self._give_up_at = float("inf")
        self._last_error = ""

    @property
    def connected(self) -> bool:
        return self._connection is not None

    async def maintain(self, task_status: trio.TaskStatus[None]) -> None:
        """Keep the link connected until cancelled. The task counts as started once it first connects.

        Raises:
            ConfigError: If the first attempt fails. It is a `ServiceUnavailable` if the cause may pass.
                Later failures are retried forever.
        """
        delay = _MIN_DELAY
        while True:
            try:
                await self._run_connection(task_status)
            except Exception as error:
                self._last_error = _explain(cause := _root_cause(error))
                if not self.epoch:
                    kind = ServiceUnavailable if _is_outage(cause) else ConfigError
                    raise kind(f"cannot use the worker at {self.address}: {self._last_error}") from None
                if self._connection and self.reconnect_timeout:
                    lost = f"lost the worker at {self.address} ({self._last_error})"
                    log_for_session(
                        logging.WARNING,
                        f"{lost}; waiting up to {self.reconnect_timeout:g} s for it",
                        retry=True,
                    )
            finally:
                if self._connection:
                    self._connection.close()
                    self._connection, self._connected, delay = None, trio.Event(), _MIN_DELAY
                    self._give_up_at = trio.current_time() + self.reconnect_timeout
                    self.epoch += 1
            await trio.sleep(delay)
            delay = min(2 * delay, MAX_DELAY)

    async def call(self, request: Callable[[], Request]) -> Outcome:
        """Send a request and wait for its outcome. Cancellation does not withdraw a request that was sent.

        Args:
            request: Builds the request. It is called again for each attempt.

        Raises:
            ServiceUnavailable: If the link stays down for `reconnect_timeout` seconds.
            MessageTooLarge: If the request exceeds the size limit.
        """
        # The worker may be back already, so even after a long outage the next attempt to connect is awaited.
        earliest = trio.current_time() + min(self.reconnect_timeout, 2 * MAX_DELAY)
        while True:
            with trio.move_on_at(float("inf") if self._connection else max(self._give_up_at, earliest)):
                await self._connected.wait()
            if self._connection:
                with suppress(trio.BrokenResourceError, trio.EndOfChannel):
                    return await self._connection.exchange(request())
            elif trio.current_time() >= self._give_up_at:
                raise ServiceUnavailable(
                    f"the worker has been out of reach for {self.reconnect_timeout:g} s ({self._last_error})"
                )

    async def _run_connection(self, task_status: trio.TaskStatus[None]) -> None:
        with trio.fail_after(wire.IDLE_TIMEOUT) as handshake:
            async with await self._open_stream() as stream, trio.open_nursery() as nursery:
                socket = await wrap_client_stream(
                    nursery,
                    stream,  # type: ignore[arg-type]  # Only the `Stream` interface is used.
                    str(self.address),
                    self.address.path,
                    subprotocols=[wire.SUBPROTOCOL],
                    extra_headers=[(b"Authorization", self.address.authorization)],
                    max_message_size=wire.MAX_MESSAGE,
                    receive_buffer_size=wire.READ_SIZE,
                )
                if socket.subprotocol != wire.SUBPROTOCOL:
                    raise ValueError("what answers there is not a worker")
                greeting = wire.unpack(await socket.get_message(), Response)
                self.site, self.confines = greeting.site, greeting.confines
                handshake.deadline = float("inf")
                self._connection = connection = _Connection(socket)
                self._connected.set()
                self.epoch += 1
                if self.epoch == 1:
                    task_status.started()
                nursery.start_soon(connection.write)
                while True:
                    response = wire.unpack(await socket.get_message(), Response)
                    self.site = response.site
                    connection.deliver(response)

    async def _open_stream(self) -> wire.WatchedStream:
        address = self.address
        stream = await trio.open_tcp_stream(address.host, address.port)
        if address.tls is None:
            return wire.WatchedStream(stream)
        secured = trio.SSLStream(stream, address.tls, server_hostname=address.host)
        try:
            await secured.do_handshake()
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise
        return wire.WatchedStream(secured)


class _Connection:
    """One WebSocket. A single task writes, since a caller cancelled mid-message would corrupt the stream."""

    def __init__(self, socket: WebSocketConnection) -> None:
        self._socket = socket
        self._to_writer, self._outbox = trio.open_memory_channel[bytes](0)
        self._waiting: dict[int, trio.MemorySendChannel[Outcome]] = {}
        self._ids = itertools.count(1)

    async def exchange(self, request: Request) -> Outcome:
        number = next(self._ids)
        self._waiting[number], response = trio.open_memory_channel[Outcome](1)
        try:
            await self._to_writer.send(wire.pack(evolve(request, id=number)))
            return await response.receive()
        finally:
            self._waiting.pop(number, None)

    async def write(self) -> None:
        while True:
            data = None
            with trio.move_on_after(wire.HEARTBEAT_INTERVAL):
                data = await self._outbox.receive()
            await (self._socket.send_message(data) if data else self._socket.pong())

    def deliver(self, response: Response) -> None:
        outcome = response.outcome_with_images()
        if waiter := self._waiting.pop(response.id, None):
            waiter.send_nowait(outcome)

    def close(self) -> None:
        self._outbox.close()
        for waiter in self._waiting.values():
            waiter.close()


def _root_cause(error: BaseException) -> BaseException:
    match error:
        case BaseExceptionGroup():
            return _root_cause(error.exceptions[0])
        case ssl.SSLError():
            return error
        case (
            OSError(__cause__=Exception() as cause) | trio.BrokenResourceError(__cause__=Exception() as cause)
        ):
            return _root_cause(cause)
    return error


def _is_outage(error: BaseException) -> bool:
    match error:
        case ConnectionRejected(status_code=status):
            return status >= 500 or status in (408, 429)
        case ssl.SSLError():
            return isinstance(error, ssl.SSLEOFError | ssl.SSLSyscallError)
    return isinstance(error, OSError | trio.TooSlowError | trio.BrokenResourceError | ConnectionClosed)


def _explain(error: BaseException) -> str:
    match error:
        case ConnectionRejected(status_code=status):
            return _REFUSALS.get(status, f"it answered with HTTP status {status}")
        case trio.TooSlowError():
            return f"it did not answer within {wire.IDLE_TIMEOUT:g} s"
        case ssl.SSLCertVerificationError():
            return f"its certificate is not trusted: {error.verify_message}"
        case ssl.SSLError() | trio.BrokenResourceError(__cause__=None):
            return "the TLS handshake failed; wss:// needs a worker with --cert"
        case ConnectionRefusedError():
            return "nothing listens there"
        case ConnectionClosed():
            return "the connection was closed"
        case OSError():
            return error.strerror or str(error)
    return f"it broke the protocol ({str(error)!r:.200})"
