"""Runs one plan: its lives, then a final recovery, then a power loss, and judges what is left on the disk."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from harness.errors import SessionNotFound
from harness.protocols import Commit, Disk, Store
from harness.stores.file import FileStore
from harness.testing.checkers import Breach, Checker, judge, lost_blobs, read_log
from harness.testing.checkers.evidence import Evidence
from harness.testing.checkers.observations import Stuck
from harness.testing.simulator.callers import Callers
from harness.testing.simulator.model import Script
from harness.testing.simulator.outside import Machine
from harness.testing.simulator.plan import Life, Plan
from harness.testing.simulator.process import run_process
from harness.testing.simulator.store import WatchedStore
from harness.testing.simulator.trace import Trace
from harness.testing.simulator.world import ROOT, World


def run_plan(
    plan: Plan, parts: dict[str, Any], own_store: Callable[[Disk], Store] | None, checkers: Sequence[Checker]
) -> Trace:
    world = World(plan)
    world.promised = {} if own_store else None
    callers = Callers(world, parts, Script(world), Machine(world))
    evidence: dict[str, Evidence] = {}
    breaches: list[Breach] = []

    def store() -> Store:
        return own_store(world.disk) if own_store else FileStore(ROOT, disk=world.disk)

    async def live(life: Life) -> None:
        await callers.live(life, WatchedStore(world, store()))

    async def recover() -> None:
        await callers.recover(last, WatchedStore(world, store()))

    async def collect() -> None:
        stored = store()
        for session in dict.fromkeys(
            ["main", *(each.session for each in world.observations if each.session)]
        ):
            commits: list[Commit] = []
            try:
                commits, damage = await read_log(stored, session)
                breaches.extend([Breach("append_only", session, str(damage))] if damage else [])
            except SessionNotFound:
                pass
            evidence[session] = Evidence(
                session,
                commits,
                [each for each in world.observations if each.session == session],
                parts.get("context_builder"),
                world.blobs,
                await lost_blobs(stored, session, commits),
                unfinished=False,
                others=evidence,
                surroundings=world.observations,
            )

    for life in plan.lives:
        world.begin(life)
        run_process(world, partial(live, life))
        world.note_missed_faults()
    world.recovering = True
    world.begin(last := Life(instructions=plan.lives[-1].instructions if plan.lives else ""))
    run_process(world, recover)
    world.end(power=True)
    world.begin(Life())
    run_process(world, collect)

    stuck = [each for each in world.observations if isinstance(each, Stuck)]
    main = evidence.setdefault("main", Evidence("main", ()))
    main.observations = [*main.observations, *stuck]
    for each in evidence.values():
        breaches += judge(each, checkers)
    return Trace(plan, breaches, evidence, world.observations, world.points[: len(plan.lives)])
