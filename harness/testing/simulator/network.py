"""What carries messages between simulated processes: the relay's transport, and TCP to the worker."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import trio

from harness.errors import StorageError
from harness.testing.simulator.world import Process, World

DELAYS = (0, 0.002, 0.002, 0.1, 0.25)
"""How long a letter may wait for its listener's next poll."""
LOST = REPEATED = 0.03


class SimulatedRelay:
    """A `Relay` that, as the protocol allows, loses and repeats a letter now and then."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._listeners: dict[str, list[tuple[Process, trio.MemorySendChannel[bytes]]]] = {}
        self._arrivals: dict[str, float] = {}

    @contextmanager
    def listen(self, address: str) -> Iterator[trio.abc.ReceiveChannel[bytes]]:
        send, receive = trio.open_memory_channel[bytes](math.inf)
        self._listeners.setdefault(address, []).append(listener := (self._world.process, send))
        try:
            yield receive
        finally:
            self._listeners[address].remove(listener)

    async def post(self, address: str, message: bytes) -> None:
        world = self._world
        await trio.lowlevel.checkpoint()
        world.point("post")
        if world.is_down("store"):
            raise StorageError("cannot post a letter: the store is away")
        luck, delay = world.random(), DELAYS[int(world.random() * len(DELAYS))]
        self._arrivals[address] = arrival = max(self._arrivals.get(address, 0), world.time + delay)
        for _ in range(0 if luck < LOST or world.is_down("relay") else 1 + (luck > 1 - REPEATED)):
            world.at(arrival, None, partial(self._collect, address, message))

    def _collect(self, address: str, message: bytes) -> None:
        """An owner that has lost its lease may still listen, and then either may get the letter."""
        world = self._world
        if polling := [
            (process, send)
            for process, send in self._listeners.get(address, ())
            if not process.dead and world.back_at("store", process) <= world.time
        ]:
            process, send = polling[int(world.random() * len(polling))]
            process.callbacks.append(partial(send.send_nowait, message))


class Socket(trio.abc.Stream):
    """One end of a TCP connection. A partition holds bytes back until it ends, even if their sender dies."""

    def __init__(self, world: World, process: Process, client: Process) -> None:
        self._world, self._process, self._client = world, process, client
        self._arrive, self._arrived = trio.open_memory_channel[bytes](math.inf)
        self._closed = False
        self.peer = self
        process.on_death.append(lambda: None if process.lost_power else self._close())

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await trio.lowlevel.checkpoint()
        if self._closed:
            raise trio.ClosedResourceError
        self._world.alive()
        self._transmit(bytes(data))

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return await self._arrived.receive()

    async def aclose(self) -> None:
        if not self._world.dead:
            self._close()
        self._arrive.send_nowait(b"")
        await trio.lowlevel.checkpoint()

    def expect(self, data: bytes, time: float) -> None:
        self._world.at(time, self._process, partial(self._arrive.send_nowait, data))

    def _close(self) -> None:
        if not self._closed:
            self._closed = True
            self._transmit(b"")

    def _transmit(self, data: bytes) -> None:
        self.peer.expect(data, self._world.back_at("worker", self._client))


class Port(trio.abc.Listener[Socket]):
    """The port that one process listens on."""

    def __init__(self, world: World, process: Process) -> None:
        self._world, self.process = world, process
        self._knock, self._knocks = trio.open_memory_channel[Socket](math.inf)

    def connect(self) -> Socket:
        world, client = self._world, self._world.process
        if self.process.dead:
            raise ConnectionRefusedError
        near, far = Socket(world, client, client), Socket(world, self.process, client)
        near.peer, far.peer = far, near
        world.at(world.time, self.process, partial(self._knock.send_nowait, far))
        return near

    async def accept(self) -> Socket:
        return await self._knocks.receive()

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()
