"""The state that outlives a simulated process: time, the disk and the observations.

Once the process is dead, each of its effects raises `Crashed` and nothing more is observed.
"""

import re
from collections import Counter
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

import trio

from harness.testing.checkers.observations import FaultInjected, Observation, Remark, Stuck
from harness.testing.disk import Crashed, DiskCall, Fate, SimulatedDisk
from harness.testing.disk import Fault as DiskFault
from harness.testing.simulator.plan import Fault, Life, Plan

EPOCH = 1_700_000_000
ROOT = Path("/sessions")
MAX_POINTS, MORE_POINTS = 1000, 100
"""A process that reaches more crash points is spinning. Each step, answer and call allows it some more."""

SESSION: ContextVar[str] = ContextVar("session", default="")
"""Set when a session is acquired, and so inherited by all its tasks."""

_LAST = re.compile(rb'"last":(\d+),[^\n]*\]\}\n?\Z')


class World:
    """The simulated environment. Also the agents' `Sources`."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.disk = SimulatedDisk(seed=plan.seed, hook=self._on_disk_call, latency=plan.latency)
        self.observations: list[Observation] = []
        self.blobs: dict[str, bytes] = {}
        self.boots: list[float] = [0]
        """When the machine started, each time."""
        self.points: list[list[str]] = []
        """The crash points that each process reached."""
        self.life = -1
        self.recovering = False
        self.dead = False
        self.died = trio.Event()
        self.disk_failed = False
        """In this process."""
        self.promised: dict[str, int] | None = None
        """How far the store says that each log is durable, for stores whose files we cannot read."""
        parts = sum(len(life.steps) for life in plan.lives) + sum(1 + len(a.calls) for a in plan.answers)
        self._most_points = MAX_POINTS + MORE_POINTS * parts
        self._began = 0.0
        self._faults: tuple[Fault, ...] = ()
        self._counts: Counter[int] = Counter()
        self._full = False
        self._written: dict[Path, bytes] = {}
        self._ids = count(1)
        self.random = Random(plan.seed).random

    def now(self) -> float:
        return EPOCH + self.time

    def new_id(self) -> str:
        return f"i{next(self._ids)}"

    @property
    def time(self) -> float:
        return self._began + (0 if self.dead else trio.current_time())

    def begin(self, life: Life) -> None:
        self.life += 1
        self.points.append([])
        self._began += life.downtime
        self._faults, self._counts, self._written = life.faults, Counter(), {}
        self.dead = self.disk_failed = self._full = False
        self.died = trio.Event()
        self.disk.restart()

    def end(self, *, power: bool = False, fate: Fate = "lost") -> None:
        """End the process. A caller that runs inside the process must then raise `Crashed`."""
        self._mark_dead(power)
        self.disk.fate = fate
        self.disk.crash(power=power)

    def note_missed_faults(self) -> None:
        """A misspelt word or too high an `nth` must not pass for a crash that was survived."""
        for index, fault in enumerate(self._faults):
            if (count := self._counts[index]) < fault.nth:
                text = f"no {fault.kind} at {fault.at}: reached {count} times, and nth is {fault.nth}"
                self.observations.append(
                    Remark(at=round(self.time, 3), life=self.life, session="", text=text)
                )

    def see(self, kind: type[Observation], session: str = "", /, **facts: Any) -> None:
        if not self.dead:
            self.observations.append(kind(at=round(self.time, 3), life=self.life, session=session, **facts))

    def remark(self, session: str, text: str) -> None:
        self.see(Remark, session, text=text)

    def give_up(self, why: str) -> None:
        self.see(Stuck, why=why)
        self.end()

    def alive(self) -> None:
        if self.dead:
            raise Crashed

    def point(self, name: str) -> None:
        """A crash point outside the disk."""
        self.alive()
        if fault := self._reach(name, b"", on_disk=False):
            self.end(power=fault.kind == "power", fate=fault.fate)
        self.alive()

    def on_disk(self, session: str) -> int:
        """The last record that would outlast a power loss now, read with none of the store's code."""
        if self.promised is not None:
            return self.promised.get(session, 0)
        log = self.disk.durable(ROOT / f"{session}.jsonl") or b""
        for line in reversed(log.rsplit(b"\n", 2)):
            if found := _LAST.search(line):
                return int(found[1])
        return 0

    def _on_disk_call(self, call: DiskCall) -> DiskFault | None:
        if call.name == "write":
            self._written[call.path] = call.data
        line = self._written.pop(call.path, b"") if call.name == "sync" else call.data
        if not (fault := self._reach(call.name, line, on_disk=True)):
            return "full" if self._full and call.name == "write" else None
        if fault.kind in ("kill", "power"):
            self._mark_dead(fault.kind == "power")
            self.disk.fate = fault.fate
        else:
            self.disk_failed = True
            self._full |= fault.kind == "full"
        return fault.kind

    def _reach(self, name: str, line: bytes, *, on_disk: bool) -> Fault | None:
        reached = self.points[-1]
        reached.append(name)
        if len(reached) > self._most_points:
            self.give_up(f"process {self.life} spins: it made {self._most_points:,} calls to the world")
            return None
        struck = None
        for index, fault in enumerate(self._faults):
            point, _, word = fault.at.partition(":")
            if point == "any" or (point == name and (not word or f'"{word}"'.encode() in line)):
                self._counts[index] += 1
                if self._counts[index] == fault.nth and (on_disk or fault.kind in ("kill", "power")):
                    struck = struck or fault
        if struck:
            kind = f"power ({struck.fate})" if struck.kind == "power" else struck.kind
            self.see(FaultInjected, kind=kind, point=name)
        return struck

    def _mark_dead(self, power: bool) -> None:
        if not self.dead:
            self._began, self.dead = self.time, True
            self.died.set()
        if power:
            self.boots.append(self._began)
