"""Breaks a Host's provider, worker, MCP server, disk and process at random, each on its own schedule."""

import json
import os
import random
import secrets
import signal
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import trio

import harness
from benchmarks.outages.parts import Program, filled, forward, reserved_port
from benchmarks.outages.workload import Workload
from harness.protocols import Request
from harness.testing import ProviderServer
from harness.testing.server import HttpError

KINDS = ("local", "worker", "mcp")
AT_ONCE = 12
LONG_OUTAGE = 18
"""Seconds. A request gets six attempts in about 15 s, however short `retry_timeout` is."""
FINISH_TIMEOUT = 180


class Trial:
    def __init__(self, folder: Path, disk: Path | None, faults: int, seed: int, ports: list[int]) -> None:
        self.folder, self.disk, self.left, self.chance = folder, disk, faults, random.Random(seed)
        self.workload = Workload(folder, self.chance)
        self.store = harness.FileStore((disk or folder) / "sessions")
        self.sessions: list[str] = []
        self.done = Counter[str]()
        self.status: int | None = None
        self.host_lives = trio.Lock()
        self.port, worker, mcp = ports
        urls = {
            "provider": f"http://127.0.0.1:{self.port}/v1",
            "worker": f"ws://127.0.0.1:{worker}",
            "mcp": f"http://127.0.0.1:{mcp}/mcp",
        }
        env = os.environ | {
            "HARNESS_WORKER_TOKEN": secrets.token_hex(),
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }

        def program(name: str, *argv: object) -> Program:
            home = {"HARNESS_HOME": str((disk or folder) / name)}
            return Program([sys.executable, "-m", *map(str, argv)], folder, env | home)

        self.host = program("host", "benchmarks.outages.service", folder, self.store.path, json.dumps(urls))
        self.worker = program("worker", "harness", "worker", "--port", worker)
        self.mcp = program("mcp", "benchmarks.outages.mcp_server", mcp)

    def reply(self, request: Request) -> object:
        return HttpError(self.status) if self.status else self.workload.reply(request)

    async def run(self, server: ProviderServer) -> None:
        self.target = urlsplit(server.url).port or 0
        async with trio.open_nursery() as self.background:
            await self.open_port()
            async with trio.open_nursery() as nursery:
                for program in (self.host, self.worker, self.mcp):
                    nursery.start_soon(program.start)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.keep_busy)
                for fault in (self.break_provider, self.break_worker, self.break_mcp, self.break_host):
                    nursery.start_soon(self.repeat, fault)
                if self.disk:
                    nursery.start_soon(self.repeat, self.fill_disk)
            with trio.move_on_after(FINISH_TIMEOUT):
                while await self.unfinished():
                    await trio.sleep(0.2)
            self.background.cancel_scope.cancel()

    async def unfinished(self) -> list[str]:
        done = {info.id for info in await self.store.sessions() if info.closed == "done"}
        return [name for name in self.sessions if name not in done]

    async def keep_busy(self) -> None:
        while self.left:
            busy = Counter(name.partition("-")[0] for name in await self.unfinished())
            for kind in KINDS:
                for _ in range(AT_ONCE // len(KINDS) - busy[kind]):
                    self.sessions.append(name := f"{kind}-{len(self.sessions)}")
                    (self.folder / "orders" / name).touch()
            await trio.sleep(1)

    async def repeat(self, fault: Callable[[], Awaitable[str]]) -> None:
        while self.left:
            await trio.sleep(self.chance.uniform(0.5, 4))
            if self.left:
                self.left -= 1
                self.done.update([await fault()])

    async def open_port(self) -> None:
        async def serve(task_status: trio.TaskStatus[object]) -> None:
            with trio.CancelScope() as self.port_open:
                await forward(self.port, self.target, task_status=task_status)

        await self.background.start(serve)

    async def break_provider(self) -> str:
        if self.chance.random() < 0.06:
            async with self.host_lives:  # A new Host would start counting afresh.
                await self.provider_down(LONG_OUTAGE)
            return "provider outages past the retry budget"
        await self.provider_down(self.chance.uniform(1, 2))
        return "short provider outages"

    async def provider_down(self, seconds: float) -> None:
        if not (status := self.chance.choice([529, 429, None])):
            self.port_open.cancel()
        self.status = status
        await trio.sleep(seconds)
        self.status = None
        if not status:
            await self.open_port()

    async def break_worker(self) -> str:
        await self.restart(self.worker, signal.SIGKILL, self.chance.choice([0, 0, 0.5, 3]))
        return "worker outages"

    async def break_mcp(self) -> str:
        await self.restart(self.mcp, signal.SIGKILL, self.chance.choice([0, 0, 0.5, 3]))
        await trio.sleep(3)
        return "MCP outages"

    async def break_host(self) -> str:
        number = self.chance.choice([signal.SIGTERM, signal.SIGKILL])
        async with self.host_lives:
            await self.restart(self.host, number, 0)
        await trio.sleep(self.chance.choice([0, 3]))
        return "restarts" if number == signal.SIGTERM else "kills"

    async def fill_disk(self) -> str:
        assert self.disk
        with filled(self.disk):
            await trio.sleep(self.chance.choice([0.1, 0.3, 0.3, 1, 3]))
        return "full disks"

    async def restart(self, program: Program, number: int, seconds: float) -> None:
        await program.end(number)
        await trio.sleep(seconds)
        await program.start()


async def measure(
    folder: Path, disk: Path | None, faults: int, seed: int
) -> tuple[dict[str, int], dict[str, int]]:
    """Return what was done, and the breaches."""
    for name in ("orders", "acknowledged"):
        (folder / name).mkdir()
    with ExitStack() as stack:
        trial = Trial(folder, disk, faults, seed, [stack.enter_context(reserved_port()) for _ in range(3)])
        programs = (trial.host, trial.worker, trial.mcp)
        async with ProviderServer(trial.reply, keep=1) as server:
            try:
                await trial.run(server)
            finally:
                for program in programs:
                    await program.end(signal.SIGKILL)
    happened, breaches = await trial.workload.verdict(trial.store, trial.sessions)
    return dict(sorted(trial.done.items())) | happened, breaches | {
        "requests refused": len(server.refusals),
        "processes that died by themselves": sum(program.crashes for program in programs),
    }
