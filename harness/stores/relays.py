"""The relays of the memory and file stores, and the polling that PostgreSQL's relay shares."""

import math
import os
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import trio

from harness.errors import StorageError
from harness.stores.threads import in_thread

EXPIRY = 10
"""Seconds after which a message that nobody has collected may be dropped."""
SHORTEST_POLL, FIRST_POLL, LONGEST_POLL = 0.002, 0.1, 0.25
"""Seconds between polls. Within these bounds, a pause is a quarter of the time since the last message."""


class MemoryRelay:
    """A `Relay` within one Trio run."""

    def __init__(self) -> None:
        self._listeners: dict[str, trio.MemorySendChannel[bytes]] = {}

    @contextmanager
    def listen(self, address: str) -> Iterator[trio.abc.ReceiveChannel[bytes]]:
        send, receive = trio.open_memory_channel[bytes](math.inf)
        self._listeners[address] = send
        try:
            yield receive
        finally:
            if self._listeners.get(address) is send:
                del self._listeners[address]

    async def post(self, address: str, message: bytes) -> None:
        await trio.lowlevel.checkpoint()
        if address in self._listeners:
            self._listeners[address].send_nowait(message)


class PollingRelay(ABC):
    """One thread collects the messages for every listener of the process, for as long as there is one.

    So listening costs an entry in a dictionary, and the event loop wakes only for a message. Polls come
    quickly after a message in either direction, as another is then likely.
    """

    def __init__(self) -> None:
        self._listeners: dict[str, tuple[trio.lowlevel.TrioToken, trio.MemorySendChannel[bytes]]] = {}
        self._lock = threading.RLock()  # The garbage collector may finalise a listener at any point.
        self._thread: threading.Thread | None = None
        self._posted = threading.Event()

    @contextmanager
    def listen(self, address: str) -> Iterator[trio.abc.ReceiveChannel[bytes]]:
        send, receive = trio.open_memory_channel[bytes](math.inf)
        with self._lock:
            self._listeners[address] = listener = trio.lowlevel.current_trio_token(), send
            if not (self._thread and self._thread.is_alive()):  # A fork leaves it dead.
                self._thread = threading.Thread(target=self._poll, name="harness relay", daemon=True)
                self._thread.start()
        try:
            yield receive
        finally:
            with self._lock:
                if self._listeners.get(address) is listener:
                    del self._listeners[address]

    async def post(self, address: str, message: bytes) -> None:
        await self._store(address, message)
        self._posted.set()

    @abstractmethod
    async def _store(self, address: str, message: bytes) -> None: ...

    @abstractmethod
    def _collect(self, addresses: Collection[str]) -> list[tuple[str, bytes]]:
        """Remove and return the messages for `addresses`, oldest first, and drop all expired ones."""

    def _pause(self, seconds: float) -> None:
        self._posted.wait(seconds)

    def _rest(self) -> None:  # noqa: B027
        """Free what the thread holds, as it ends."""

    def _poll(self) -> None:
        pause = FIRST_POLL
        while True:
            self._pause(pause)
            with self._lock:
                if not self._listeners:
                    self._rest()
                    self._thread = None
                    return
            if posted := self._posted.is_set():
                self._posted.clear()
            messages = self._collect(self._listeners)
            for address, message in messages:
                with suppress(KeyError, trio.RunFinishedError):
                    token, send = self._listeners[address]
                    token.run_sync_soon(_deliver, send, message)
            pause = SHORTEST_POLL if messages or posted else min(1.25 * pause, LONGEST_POLL)


def _deliver(send: trio.MemorySendChannel[bytes], message: bytes) -> None:
    with suppress(trio.BrokenResourceError):
        send.send_nowait(message)


class FileRelay(PollingRelay):
    """A `Relay` that keeps each message as a file in `folder`, named by its time and its address.

    Sending takes the right to create a file beside the logs. A socket or a FIFO would be quicker, but a
    sandbox that makes the store read-only leaves those open, and a command could then approve itself.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    async def _store(self, address: str, message: bytes) -> None:
        try:
            await in_thread(partial(self._write, address, message))
        except OSError as error:
            raise StorageError(f"cannot write to {self._folder}: {error.strerror or error}") from error

    def _write(self, address: str, message: bytes) -> None:
        self._folder.parent.mkdir(0o700, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        draft = self._folder / f"{time.time_ns():020}-{secrets.token_hex(4)}.new"
        with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(message)
        with suppress(FileNotFoundError):  # It expired while this process was paused.
            draft.rename(draft.with_suffix(f".{address}"))

    def _collect(self, addresses: Collection[str]) -> list[tuple[str, bytes]]:
        try:
            names = sorted(os.listdir(self._folder))
        except OSError:
            return []
        found, expired = [], f"{time.time_ns() - EXPIRY * 10**9:020}"
        for name in names:
            address = name.rpartition(".")[2]
            with suppress(OSError):
                if ours := address in addresses:
                    found.append((address, (self._folder / name).read_bytes()))
                if ours or name < expired:
                    (self._folder / name).unlink()
        return found
