"""The harness's end of the link: it stays connected, and repeats each ask until it is answered."""

import itertools
import ssl
from collections.abc import Callable
from contextlib import suppress

import trio
from attrs import evolve, field, frozen
from trio_websocket import ConnectionClosed, ConnectionRejected, WebSocketConnection, wrap_client_stream

from harness.errors import ConfigError
from harness.operations.remote import wire
from harness.operations.remote.wire import Answer, Ask
from harness.protocols import Outcome, Site
from harness.util.exceptions import unwrap_group

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0

_REFUSALS = {
    401: f"it refused the token; {wire.TOKEN_VARIABLE} must be the same on both sides",
    426: f"it does not speak {wire.SUBPROTOCOL}; install the same release on both sides",
}


class Lost(Exception):
    """The worker has been out of reach for longer than the link's patience."""


@frozen
class Address:
    host: str
    port: int
    path: str
    tls: ssl.SSLContext | None
    authorization: bytes = field(repr=False)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Link:
    def __init__(self, address: Address, patience: float) -> None:
        self.address, self.patience = address, patience
        self.site: Site | None = None
        self.epoch = 0
        """Counts the times that the link has come up or gone down."""
        self._line: _Line | None = None
        self._came_up = trio.Event()
        self._lost_at = float("inf")
        self._trouble = ""

    @property
    def up(self) -> bool:
        return self._line is not None

    async def keep(self, task_status: trio.TaskStatus[None]) -> None:
        """Raises `ConfigError` if the first attempt fails. After that it never gives up."""
        pause = _FIRST_PAUSE
        while True:
            try:
                await self._hold(task_status)
            except Exception as error:
                self._trouble = _explain(unwrap_group(error))
            finally:
                if self._line:
                    self._line.close()
                    self._line, self._came_up, pause = None, trio.Event(), _FIRST_PAUSE
                    self._lost_at = trio.current_time() + self.patience
                    self.epoch += 1
            if not self.epoch:
                raise ConfigError(f"cannot use the worker at {self.address}: {self._trouble}")
            await trio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def call(self, ask: Callable[[], Ask], *, for_ever: bool = False) -> Outcome:
        """`ask` is called for each attempt. Raises `Lost` or `TooLarge`."""
        while True:
            with trio.move_on_at(float("inf") if for_ever or self._line else self._lost_at):
                await self._came_up.wait()
            if self._line:
                with suppress(trio.BrokenResourceError, trio.EndOfChannel):
                    return await self._line.exchange(ask())
            elif not for_ever and trio.current_time() >= self._lost_at:
                raise Lost(f"the worker has been out of reach for {self.patience:g} s ({self._trouble})")

    async def _hold(self, task_status: trio.TaskStatus[None]) -> None:
        with trio.fail_after(wire.SILENCE) as handshake:
            async with await self._dial() as stream, trio.open_nursery() as nursery:
                socket = await wrap_client_stream(
                    nursery,
                    stream,  # type: ignore[arg-type]  # It needs no more than any stream has.
                    str(self.address),
                    self.address.path,
                    subprotocols=[wire.SUBPROTOCOL],
                    extra_headers=[(b"Authorization", self.address.authorization)],
                    max_message_size=wire.MAX_MESSAGE,
                    receive_buffer_size=wire.READ_SIZE,
                )
                if socket.subprotocol != wire.SUBPROTOCOL:
                    raise ConnectionError("what answers there is not a worker")
                self.site = wire.unpack(await socket.get_message(), Answer).site
                handshake.deadline = float("inf")
                self._line = line = _Line(socket)
                self._came_up.set()
                self.epoch += 1
                if self.epoch == 1:
                    task_status.started()
                nursery.start_soon(line.write)
                while True:
                    answer = wire.unpack(await socket.get_message(), Answer)
                    self.site = answer.site
                    line.deliver(answer)

    async def _dial(self) -> wire.Watched:
        address = self.address
        stream = await trio.open_tcp_stream(address.host, address.port)
        if address.tls is None:
            return wire.Watched(stream)
        secured = trio.SSLStream(stream, address.tls, server_hostname=address.host)
        try:
            await secured.do_handshake()
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise
        return wire.Watched(secured)


class _Line:
    """One connection. One task writes, since a caller cancelled in mid-message would break the stream."""

    def __init__(self, socket: WebSocketConnection) -> None:
        self._socket = socket
        self._to_writer, self._outbox = trio.open_memory_channel[bytes](0)
        self._waiting: dict[int, trio.MemorySendChannel[Outcome]] = {}
        self._ids = itertools.count(1)

    async def exchange(self, ask: Ask) -> Outcome:
        number = next(self._ids)
        self._waiting[number], answer = trio.open_memory_channel[Outcome](1)
        try:
            await self._to_writer.send(wire.pack(evolve(ask, id=number)))
            return await answer.receive()
        finally:
            self._waiting.pop(number, None)

    async def write(self) -> None:
        while True:
            data = None
            with trio.move_on_after(wire.BEAT):
                data = await self._outbox.receive()
            await (self._socket.send_message(data) if data else self._socket.pong())

    def deliver(self, answer: Answer) -> None:
        outcome = answer.whole()
        if waiter := self._waiting.pop(answer.id, None):
            waiter.send_nowait(outcome)

    def close(self) -> None:
        self._outbox.close()
        for waiter in self._waiting.values():
            waiter.close()


def _explain(error: BaseException) -> str:
    match error:
        case ConnectionRejected(status_code=status):
            return _REFUSALS.get(status, f"it answered with HTTP status {status}")
        case trio.TooSlowError():
            return f"it did not answer within {wire.SILENCE:g} s"
        case ssl.SSLCertVerificationError():
            return f"its certificate is not trusted: {error.verify_message}"
        case ssl.SSLError() | trio.BrokenResourceError(__cause__=None):
            return "the TLS handshake failed; wss:// needs a worker with --cert"
        case (
            OSError(__cause__=Exception() as cause) | trio.BrokenResourceError(__cause__=Exception() as cause)
        ):
            return _explain(unwrap_group(cause))
        case ConnectionRefusedError():
            return "nothing listens there"
        case ConnectionClosed():
            return "the connection was closed"
        case OSError():
            return error.strerror or str(error)
    return f"it broke the protocol ({str(error)!r:.200})"
