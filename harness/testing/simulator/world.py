"""The state that outlives a simulated process: time, the disk, the machines and the observations.

One process runs at a time, and `World` speaks of that one. Once it is dead, each of its effects raises
`Crashed` and nothing more of it is observed.
"""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

import trio
from attrs import define, field

from harness.protocols import Owner
from harness.testing.checkers.hosts import ClockSet
from harness.testing.checkers.observations import (
    Acquired,
    FaultInjected,
    Observation,
    Released,
    Remark,
    Stuck,
)
from harness.testing.disk import Crashed, DiskCall, Fate, SimulatedDisk
from harness.testing.disk import Fault as DiskFault
from harness.testing.simulator.plan import Fault, Life, Outage, Part, Plan

EPOCH = 1_700_000_000
ROOT = Path("/sessions")
MAX_POINTS, MORE_POINTS = 1000, 100
"""A process that reaches more crash points is spinning. Each step, answer and call allows it some more."""
POLLS = 50
"""In a service, so does each second."""
WORKER, WATCHER = -1, -2
"""The `life` and the machine of the two processes that no plan lists."""

SESSION: ContextVar[str] = ContextVar("session", default="")
"""Set when a session is acquired, and so inherited by all its tasks."""

_LAST = re.compile(rb'"last":(\d+),[^\n]*\]\}\n?\Z')


@define(eq=False)
class Process:
    life: int
    machine: int = 0
    faults: tuple[Fault, ...] = ()
    dead: bool = False
    died: trio.Event = field(factory=trio.Event)
    lost_power: bool = False
    store_failed: bool = False
    full_until: float = 0
    points: list[str] = field(factory=list)
    """The crash points that it has reached."""
    counts: Counter[int] = field(factory=Counter)
    written: dict[Path, bytes] = field(factory=dict)
    handles: dict[int, Any] = field(factory=dict)
    sessions: list[tuple[str, int]] = field(factory=list)
    """The sessions that it holds, each with its owner's token."""
    lost: set[tuple[str, int]] = field(factory=set)
    """Those that were taken from it, and that it still has open."""
    callbacks: list[Callable[[], object]] = field(factory=list)
    """To be called inside its Trio run."""
    on_death: list[Callable[[], object]] = field(factory=list)


class _SharedDisk(SimulatedDisk):
    """Each process has handles of its own, and dies alone."""

    def use(self, process: Process) -> None:
        self._handles, self.crashed = process.handles, process.dead


class World:
    """The simulated environment. Also the agents' `Sources`, except in a service."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.time = 0.0
        self.disk = _SharedDisk(seed=plan.seed, hook=self._on_disk_call, latency=plan.latency)
        self.observations: list[Observation] = []
        self.blobs: dict[str, bytes] = {}
        self.boots: Counter[int] = Counter()
        """How often each machine has lost power."""
        self.skews: defaultdict[int, float] = defaultdict(float)
        """How far each machine's wall clock is ahead."""
        self.outages = list(plan.outages)
        self.processes: list[Process] = []
        self.process = Process(WATCHER, WATCHER)
        self.recovering = False
        self.promised: dict[str, int] | None = None
        """How far the store says that each log is durable, for stores whose files we cannot read."""
        self.lapsed: set[int] = set()
        """The tokens of owners that were away, and whose leases have been taken."""
        parts = sum(len(life.steps) for life in plan.lives) + sum(1 + len(a.calls) for a in plan.answers)
        self._most_points = MAX_POINTS + MORE_POINTS * parts
        self._polls = POLLS * plan.is_service
        self._timers: list[tuple[float, int, Process | None, Callable[[], object]]] = []
        self._lives, self._order, self.ids = count(), count(), count(1)
        self.random = Random(plan.seed).random

    def now(self) -> float:
        return EPOCH + self.time + self.skews[self.process.machine]

    def new_id(self) -> str:
        return f"i{next(self.ids)}"

    @property
    def life(self) -> int:
        return self.process.life

    @property
    def dead(self) -> bool:
        return self.process.dead

    # Time

    def at(self, time: float, process: Process | None, callback: Callable[[], object]) -> None:
        """Call back inside `process` once it runs or, without one, between two turns."""
        heapq.heappush(self._timers, (time, next(self._order), process, callback))

    def step_clock(self, machine: int, by: float) -> None:
        self.skews[machine] += by
        for process in self.processes:
            for session, _ in (
                (*process.sessions, *sorted(process.lost)) if by and process.machine == machine else ()
            ):
                lead, at = EPOCH + self.skews[machine], round(self.time, 3)
                self.observations.append(ClockSet(at=at, life=process.life, session=session, lead=lead))

    def pass_time(self, until: float) -> None:
        """Move on to `until`, or to a timer that comes first."""
        self.time = min(until, self._timers[0][0] if self._timers else math.inf)
        assert self.time < math.inf, "every process waits for ever"
        while self._timers and self._timers[0][0] <= self.time:
            _, _, process, callback = heapq.heappop(self._timers)
            if not process:
                callback()
            elif not process.dead:
                process.callbacks.append(callback)

    def back_at(self, part: Part, process: Process | None = None) -> float:
        """When a process, by default this one, next has `part`. That is now, unless there is an outage."""
        life, time = (process or self.process).life, self.time
        if self.outages and life >= 0 and not self.recovering:
            for each in sorted(self.outages, key=lambda each: each.at):
                if each.of == part and each.life in (None, life) and each.at <= time:
                    time = max(time, each.at + each.lasts)
        return time

    def is_down(self, part: Part) -> bool:
        if down := self.back_at(part) > self.time:
            self.process.store_failed |= part == "store"
        return down

    def may_fail_to_store(self) -> bool:
        """Whether a fault explains a `StorageError` here. In a service, it may be another process's."""
        if not self.plan.is_service:
            return self.process.store_failed
        silent = (each.at <= self.time for each in self.outages if each.of in ("process", "store", "relay"))
        return any(silent) or any(each.store_failed for each in self.processes)

    # Processes

    def begin(self, life: Life, *, unlisted: int | None = None) -> Process:
        if unlisted is None:
            process = Process(next(self._lives), life.machine, life.faults)
            self.step_clock(life.machine, life.skew)
        else:
            process = Process(unlisted, unlisted)
        self.processes.append(process)
        return process

    def enter(self, process: Process) -> None:
        self.process = process
        self.disk.use(process)

    def end(self, *, power: bool = False, fate: Fate = "lost") -> None:
        """End this process. A caller that runs inside the process must then raise `Crashed`."""
        self._mark_dead(power)
        self.disk.fate = fate
        self.disk.crash(power=power and not self.process.machine)

    def kill(self, process: Process, *, power: bool = False) -> None:
        current = self.process
        self.enter(process)
        self.end(power=power)
        self.enter(current)

    def give_up(self, why: str) -> None:
        self.see(Stuck, why=why)
        self.end()

    def alive(self) -> None:
        if self.dead:
            raise Crashed

    def _mark_dead(self, power: bool) -> None:
        process = self.process
        if not process.dead:
            for session, token in list(process.sessions):
                self.release(process, session, token)
            process.dead, process.lost_power = True, power
            process.callbacks[:] = [process.died.set]
            for callback in process.on_death:
                callback()
        if power:
            self.boots[process.machine] += 1
            for other in self.processes:
                if other.machine == process.machine and not other.dead:
                    self.kill(other)

    # Observations

    def see(self, kind: type[Observation], session: str = "", /, **facts: Any) -> None:
        if not self.dead:
            self.observations.append(kind(at=round(self.time, 3), life=self.life, session=session, **facts))

    def remark(self, session: str, text: str) -> None:
        self.see(Remark, session, text=text)

    def hold(self, owner: Owner) -> None:
        self.process.sessions.append((owner.session_id, owner.token))
        self.see(Acquired, owner.session_id, last_seq=owner.last_seq)
        self.see(ClockSet, owner.session_id, lead=EPOCH + self.skews[self.process.machine])

    def release(self, holder: Process, session: str, token: int) -> None:
        if (session, token) in holder.sessions:
            holder.sessions.remove((session, token))
            self.observations.append(Released(at=round(self.time, 3), life=holder.life, session=session))

    def note_missed_faults(self) -> None:
        """A misspelt word or too high an `nth` must not pass for a crash that was survived."""
        for index, fault in enumerate(self.process.faults):
            if (count := self.process.counts[index]) < fault.nth:
                text = f"no {fault.kind} at {fault.at}: reached {count} times, and nth is {fault.nth}"
                self.observations.append(
                    Remark(at=round(self.time, 3), life=self.life, session="", text=text)
                )

    def on_disk(self, session: str) -> int:
        """The last record that would outlast a power loss now, read with none of the store's code."""
        if self.promised is not None:
            return self.promised.get(session, 0)
        log = self.disk.durable(ROOT / f"{session}.jsonl") or b""
        for line in reversed(log.rsplit(b"\n", 2)):
            if found := _LAST.search(line):
                return int(found[1])
        return 0

    # Crash points

    def point(self, name: str, line: bytes = b"", *, in_store: bool = False) -> bool:
        """A crash point outside the disk. Returns whether the store's call is to fail."""
        self.alive()
        fault = self._reach(name, line, in_store=in_store)
        if fault and fault.kind in ("kill", "power"):
            self.end(power=fault.kind == "power", fate=fault.fate)
        self.alive()
        return in_store and (bool(fault) or self._is_full(name))

    def _on_disk_call(self, call: DiskCall) -> DiskFault | None:
        written = self.process.written
        if call.name == "write":
            written[call.path] = call.data
        line = written.pop(call.path, b"") if call.name == "sync" else call.data
        if not (fault := self._reach(call.name, line, in_store=True)):
            return "full" if self._is_full(call.name) else "error" if self.is_down("store") else None
        if fault.kind in ("kill", "power"):
            self._mark_dead(fault.kind == "power")
            self.disk.fate = fault.fate
        assert fault.kind not in ("pause", "cut")
        return fault.kind

    def _is_full(self, point: str) -> bool:
        return point == "write" and self.time < self.process.full_until

    def _reach(self, name: str, line: bytes, *, in_store: bool) -> Fault | None:
        """Count a crash point, and return the fault that is left for the caller to carry out."""
        process = self.process
        process.points.append(name)
        if len(process.points) > (most := self._most_points + int(self._polls * self.time)):
            self.give_up(f"process {self.life} spins: it made {most:,} calls to the world")
            return None
        struck = None
        for index, fault in enumerate(process.faults):
            point, _, word = fault.at.partition(":")
            if point == "any" or (point == name and (not word or f'"{word}"'.encode() in line)):
                process.counts[index] += 1
                if process.counts[index] == fault.nth and (in_store or fault.kind not in ("error", "full")):
                    struck = struck or fault
        if not struck:
            return None
        kind = f"power ({struck.fate})" if struck.kind == "power" else struck.kind
        self.see(FaultInjected, kind=kind, point=name)
        if struck.kind in ("pause", "cut"):
            parts: tuple[Part, ...] = ("process",) if struck.kind == "pause" else ("store", "worker")
            self.outages += (Outage(part, self.time, struck.lasts, self.life) for part in parts)
            return None
        process.store_failed |= struck.kind in ("error", "full")
        if struck.kind == "full":
            process.full_until = self.time + (struck.lasts or math.inf)
        return struck
