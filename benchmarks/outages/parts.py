"""The things that the benchmark breaks: processes, the provider's port and a disk."""

import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import trio
from attrs import define, field

TIMEOUT = 120


@contextmanager
def reserved_port() -> Iterator[int]:
    """A loopback port that refuses connections, and that no other program gets, while its server is down."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@define
class Program:
    """A process that prints a line when it is ready."""

    argv: Sequence[str]
    folder: Path
    env: Mapping[str, str]
    crashes: int = 0
    """How often it had ended by itself."""
    _process: trio.Process | None = field(default=None, init=False)

    async def start(self) -> None:
        with open(self.folder / "errors", "ab") as errors:
            self._process = await trio.lowlevel.open_process(
                self.argv, stdout=subprocess.PIPE, stderr=errors, cwd=self.folder, env=self.env
            )
        assert self._process.stdout
        with trio.fail_after(TIMEOUT):
            await self._process.stdout.receive_some()

    async def end(self, number: int) -> None:
        if process := self._process:
            self.crashes += process.poll() is not None
            process.send_signal(number)
            with trio.fail_after(TIMEOUT, shield=True):
                await process.wait()
                assert process.stdout
                await process.stdout.aclose()
            self._process = None


async def forward(port: int, target: int, *, task_status: trio.TaskStatus[object]) -> None:
    """Pass connections on to `target`. Cancelling this cuts them all, and closes the port."""

    async def pump(source: trio.SocketStream, sink: trio.SocketStream, both: trio.CancelScope) -> None:
        with suppress(trio.BrokenResourceError):
            async for data in source:
                await sink.send_all(data)
        both.cancel()

    async def connect(client: trio.SocketStream) -> None:
        async with await trio.open_tcp_stream("127.0.0.1", target) as server, trio.open_nursery() as nursery:
            nursery.start_soon(pump, client, server, nursery.cancel_scope)
            nursery.start_soon(pump, server, client, nursery.cancel_scope)

    await trio.serve_tcp(connect, port, host="127.0.0.1", task_status=task_status)


@contextmanager
def filled(disk: Path) -> Iterator[None]:
    """Take every free byte of `disk`."""
    filler = disk / "filler"
    try:
        with suppress(OSError), open(filler, "wb", buffering=0) as file:
            while file.write(bytes(2**20)):
                pass
        yield
    finally:
        filler.unlink(missing_ok=True)
