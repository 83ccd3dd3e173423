"""Runs one plan: its lives, then a final recovery, then a power loss, and judges what the store holds."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from attrs import evolve

from harness.errors import SessionNotFound
from harness.protocols import Commit, Disk, Store
from harness.stores.file import FileStore
from harness.testing.checkers import Breach, Checker, judge, lost_blobs, read_log
from harness.testing.checkers.evidence import Evidence
from harness.testing.checkers.observations import Configured, Stuck
from harness.testing.simulator.agents import Agents
from harness.testing.simulator.callers import Callers
from harness.testing.simulator.database import LEASE, Connection, LeasedStore, Tables
from harness.testing.simulator.hosts import HostProgram, watch
from harness.testing.simulator.model import Script
from harness.testing.simulator.network import SimulatedRelay
from harness.testing.simulator.outside import Machine, SimulatedTool
from harness.testing.simulator.own_tools import OwnTools, watching
from harness.testing.simulator.plan import Life, Plan
from harness.testing.simulator.process import Scheduler
from harness.testing.simulator.store import WatchedLeases, WatchedStore
from harness.testing.simulator.trace import Trace
from harness.testing.simulator.worker import SimulatedWorker
from harness.testing.simulator.world import ROOT, WATCHER, Process, World


def run_plan(
    plan: Plan,
    parts: dict[str, Any],
    own_store: Callable[[Disk], Store] | None,
    checkers: Sequence[Checker],
    tools: OwnTools | None,
) -> Trace:
    run = _Run(plan, parts, own_store)
    world, worker = run.world, run.agents.worker
    with (
        run.scheduler.running(),
        worker.serving() if worker else nullcontext(),
        watching(tools, world) as own,
    ):
        run.agents.own_tools = own
        run.live()
        calm_from = run.recover()
        run.cut_power()

    run.note_conditions()
    stuck = [each for each in world.observations if isinstance(each, Stuck)]
    main = run.evidence.setdefault("main", Evidence("main", ()))
    main.observations = [*main.observations, *stuck]
    breaches = run.breaches + [breach for each in run.evidence.values() for breach in judge(each, checkers)]
    points = [each.points for each in world.processes if 0 <= each.life < len(plan.lives)]
    return Trace(plan, breaches, run.evidence, world.observations, points, calm_from)


class _Run:
    def __init__(self, plan: Plan, parts: dict[str, Any], own_store: Callable[[Disk], Store] | None) -> None:
        self.world = world = World(plan)
        self.scheduler, machine = Scheduler(world), Machine(world)
        worker = SimulatedWorker(world, self.scheduler, machine) if plan.worker else None
        self.agents = Agents(world, parts, Script(world), machine, worker)
        self.callers = Callers(world, self.agents)
        self.evidence: dict[str, Evidence] = {}
        self.breaches: list[Breach] = []
        self._own_store = own_store
        self._tables = Tables() if plan.store == "postgres" and not own_store else None
        self._relay = SimulatedRelay(world) if plan.is_service else None
        self._hosts: list[HostProgram] = []
        self._last = Life(instructions=plan.lives[-1].instructions if plan.lives else "")
        world.promised = {} if own_store or self._tables else None

    def live(self) -> None:
        world, scheduler = self.world, self.scheduler
        for life in world.plan.lives:
            scheduler.sleep(life.downtime)
            if life.host:
                self._deploy(life)
            else:
                scheduler.start(process := world.begin(life), partial(self._live, life))
                scheduler.finish(process)
        if self._hosts:
            scheduler.start(watcher := world.begin(Life(), unlisted=WATCHER), self._watch, lasting=True)
            scheduler.finish(watcher)
            for host in self._hosts:
                world.at(world.time, host.process, host.leaving.set)
            scheduler.finish(*(host.process for host in self._hosts))

    def recover(self) -> int:
        world = self.world
        world.recovering = True
        if self._tables:
            self.scheduler.sleep(LEASE + 1)
        if self.agents.worker:
            self.agents.worker.restart()
        process = world.begin(self._last)
        self.scheduler.start(process, lambda: self.callers.recover(self._last, self._watched()))
        self.scheduler.finish(process)
        return process.life

    def cut_power(self) -> None:
        world = self.world
        world.kill(Process(WATCHER, machine=0), power=True)
        self.scheduler.start(process := world.begin(Life()), self._collect)
        self.scheduler.finish(process)

    def note_conditions(self) -> None:
        """Add to each process's agent what only the plan says about it."""
        plan, observations = self.world.plan, self.world.observations
        behind_a_server = {"lookup": SimulatedTool(self.agents.machine, "lookup")}
        hindered = any(
            each.of != "provider" for each in plan.outages
        )  # A provider that is down says so at once.
        for index, each in enumerate(observations):
            if isinstance(each, Configured):
                observations[index] = evolve(
                    each,
                    tools={**behind_a_server, **each.tools},
                    resumes=each.life >= len(plan.lives) or plan.lives[each.life].resume,
                    alone=not plan.is_service,
                    steady=not (plan.latency or plan.is_service or plan.skew or hindered),
                )

    async def _live(self, life: Life) -> None:
        await self.callers.live(life, self._watched())

    def _deploy(self, life: Life) -> None:
        self._hosts.append(host := HostProgram(self.callers, life, self.world.begin(life)))
        self.scheduler.start(host.process, lambda: host.run(self._watched()), lasting=True)

    async def _watch(self) -> None:
        world, spare = self.world, Life(instructions=self._last.instructions, host=True)
        await watch(
            world,
            self._store(),
            self._hosts,
            lambda: world.at(world.time, None, partial(self._deploy, spare)),
        )

    def _store(self) -> Store:
        if self._tables:
            return LeasedStore(Connection(self.world, self._tables))
        return self._own_store(self.world.disk) if self._own_store else FileStore(ROOT, disk=self.world.disk)

    def _watched(self) -> Store:
        return (WatchedLeases if self._tables else WatchedStore)(self.world, self._store(), self._relay)

    async def _collect(self) -> None:
        world, stored = self.world, self._store()
        for session in dict.fromkeys(
            ["main", *(each.session for each in world.observations if each.session)]
        ):
            commits: list[Commit] = []
            try:
                commits, damage = await read_log(stored, session)
                self.breaches += [Breach("append_only", session, str(damage))] if damage else []
            except SessionNotFound:
                pass
            self.evidence[session] = Evidence(
                session,
                commits,
                [each for each in world.observations if each.session == session],
                self.agents.parts.get("context_builder"),
                world.blobs,
                await lost_blobs(stored, session, commits),
                unfinished=False,
                others=self.evidence,
                surroundings=world.observations,
            )
