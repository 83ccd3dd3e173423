"""The real worker and the real link to it, over the simulated network, serving the simulated command."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import trio

from harness.operations.local import LocalOperations
from harness.operations.remote import proxy, server, wire
from harness.testing.checkers.observations import FaultInjected
from harness.testing.simulator.network import Port, Socket
from harness.testing.simulator.outside import Machine, SimulatedTool
from harness.testing.simulator.plan import Life
from harness.testing.simulator.process import Scheduler, replaced
from harness.testing.simulator.world import WORKER, World

PATIENCE = 5
SKEW = 7200
"""The two machines' clocks need not agree."""
_TOKEN = "simulated"


class SimulatedWorker:
    def __init__(self, world: World, scheduler: Scheduler, machine: Machine) -> None:
        self._world, self._scheduler, self._machine = world, scheduler, machine
        self._port: Port
        world.skews[WORKER] = SKEW

    @contextmanager
    def serving(self) -> Iterator[None]:
        tools = [SimulatedTool(self._machine, "command")]
        with (
            replaced(trio, "open_tcp_stream", self._connect),
            replaced(proxy, "workspace_tools", lambda: tools),
            replaced(proxy, "LocalOperations", partial(LocalOperations, self._machine)),
            replaced(server, "workspace_tools", lambda: tools),
        ):
            self._start()
            yield

    def client(self) -> proxy.Worker:
        return proxy.Worker("ws://worker.invalid", token=_TOKEN, patience=PATIENCE)

    def crash(self, *, power: bool, downtime: float) -> None:
        world = self._world
        if not self._port.process.dead:
            world.see(FaultInjected, kind="power (worker)" if power else "kill (worker)", point="a time")
            world.kill(self._port.process, power=power)
            world.at(world.time + downtime, None, self.restart)

    def restart(self) -> None:
        if self._port.process.dead:
            self._start()

    def _start(self) -> None:
        process = self._world.begin(Life(), unlisted=WORKER)
        self._port = Port(self._world, process)
        stand_ins: Any = self._machine, [self._port]
        worker = server.Server(
            workspace=Path("/"), env={}, authorization=wire.authorization(_TOKEN), dirs=stand_ins[0]
        )
        self._scheduler.start(process, partial(worker.serve, stand_ins[1]), lasting=True)

    async def _connect(self, host: str, port: int) -> Socket:
        world = self._world
        await trio.sleep(world.back_at("worker") - world.time)
        world.alive()
        return self._port.connect()
