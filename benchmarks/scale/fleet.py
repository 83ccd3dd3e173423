"""Worker processes that simulate machines. Each has its own home, so none sees another's commands."""

import asyncio
import os
import secrets
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TypeVar

import temporalio.client
from attrs import define, field

import harness.temporal
from harness import aio
from harness.aio.bridge import entered
from harness.protocols import Store
from harness.records.events import Event

T = TypeVar("T")

TIMEOUT = 240


@define
class Fleet:
    folder: Path
    url: str
    address: str
    lease: float
    """The lease in seconds, which is also the heartbeat timeout."""
    temporal: temporalio.client.Client
    store: Store
    client: harness.temporal.Client
    queue: str
    sandbox: str = ""
    machines: dict[str, Process] = field(factory=dict)
    _processes: list[Process] = field(factory=list)
    _numbers: "count[int]" = field(factory=lambda: count(1))
    _token: str = field(factory=secrets.token_hex)

    async def start_sandbox(self) -> None:
        """Start a sandbox, in which machines started later run their commands."""
        argv = ["harness", "worker", "--port", "0", "-C", str(self.folder)]
        _, self.sandbox = await self._start("sandbox", *argv)

    async def start_machine(self) -> str:
        name = f"machine{next(self._numbers)}"
        argv = [name, self.address, self.queue, self.url, str(self.lease), self.sandbox, str(self.folder)]
        self.machines[name], _ = await self._start(name, "benchmarks.scale.machine", *argv)
        return name

    async def kill(self, name: str) -> None:
        process = self.machines.pop(name)
        process.kill()
        await process.wait()

    async def pause(self, name: str) -> None:
        """Pause a machine. Its connections stay open, as they appear to after a power loss."""
        self.machines[name].send_signal(signal.SIGSTOP)

    def wake(self, name: str) -> None:
        self.machines[name].send_signal(signal.SIGCONT)

    async def retire(self, name: str) -> None:
        """Stop a machine gracefully, so that it hands over its sessions."""
        process = self.machines.pop(name)
        await process.communicate(b"")
        if process.returncode:
            raise RuntimeError(f"{name} exited with {process.returncode}: {self.errors(name)}")

    def errors(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    async def close(self) -> None:
        for process in self._processes:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate(b"")

    async def _start(self, name: str, *argv: str) -> tuple[Process, str]:
        env = os.environ | {"HARNESS_HOME": str(self.folder / name), "HARNESS_WORKER_TOKEN": self._token}
        with open(self.folder / f"{name}.log", "w") as log:
            process = await asyncio.create_subprocess_exec(
                sys.executable,
                "-m",
                *argv,
                env=env,
                cwd=Path(__file__).parents[2],
                stdin=PIPE,
                stdout=PIPE,
                stderr=log,
            )
        self._processes.append(process)
        if not (process.stdout and (line := await process.stdout.readline())):
            raise RuntimeError(f"{name} did not start: {self.errors(name)}")
        return process, line.decode().strip()


@asynccontextmanager
async def fleet(folder: Path, url: str, address: str, *, lease: float) -> AsyncIterator[Fleet]:
    """Yield an empty fleet with its own task queue."""
    temporal, queue = await temporalio.client.Client.connect(address), secrets.token_hex(4)
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(entered(harness.PostgresStore(url).connect()))
        client = harness.temporal.Client(temporal, store, task_queue=queue, heartbeat_timeout=lease)
        made = Fleet(
            folder, url, address, lease, temporal, store, await stack.enter_async_context(client), queue
        )
        stack.push_async_callback(made.close)
        yield made


async def read(store: Store, session: str, after: int = 0) -> list[Event]:
    async def collect() -> list[Event]:
        return [event async for event in harness.read_events(store, session, after=after)]

    return await aio.call(collect)


async def until(look: Callable[[], Awaitable[T | None]], pause: float = 0.05) -> T:
    """Poll `look`, and return its first truthy result. Raises `TimeoutError`."""
    async with asyncio.timeout(TIMEOUT):
        while not (found := await look()):
            await asyncio.sleep(pause)
    return found
