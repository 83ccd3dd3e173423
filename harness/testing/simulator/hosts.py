"""The programs that run a `Host`, and the watcher that holds them to `progress`."""

from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any, cast

import trio
from attrs import define, evolve, field

from harness import errors
from harness.agent import Agent
from harness.core.results import Result, result_of
from harness.core.state import State
from harness.host import Host
from harness.logs.queries import replay
from harness.methods import SessionMethods, Submission
from harness.protocols import SessionInfo, Store
from harness.records.events import Event
from harness.session import Session
from harness.testing.checkers.hosts import Hosting, Prepared, Requested
from harness.testing.checkers.observations import Followed, Rested
from harness.testing.simulator.agents import DEFAULTS
from harness.testing.simulator.callers import Callers
from harness.testing.simulator.plan import Life, Step
from harness.testing.simulator.process import SERVICE_HORIZON
from harness.testing.simulator.world import EPOCH, Process, World
from harness.util.exceptions import ungrouped

LEAVING = 600
"""Seconds in which a host that was told to leave must have left, and answered its callers."""
STALLED = 400
"""Seconds, on top of a call's timeout, for which a session with work may write nothing: a host's longest
back-off, and some scans."""
_AT_REST = ("done", "stopped", "failed", "limit_reached", "needs_approval", "waiting", "copied")


@define
class _Addressed(SessionMethods):
    """One session of a host, with as much of `Session` as the steps use."""

    host: Host[Any]
    id: str
    state: State

    @property
    def snapshot(self) -> Result:
        return result_of(self.id, self.state, "working")

    async def submit(self, submission: Submission) -> bool:
        return await self.host.submit(self.id, submission)


@define(eq=False)
class HostProgram:
    callers: Callers
    life: Life
    process: Process
    leaving: trio.Event = field(factory=trio.Event)
    steps_left: int = 0
    detached: bool = False
    """A host does not resume a session that it was told to detach."""

    def __attrs_post_init__(self) -> None:
        self.steps_left = len(self.life.steps)

    @property
    def helps(self) -> bool:
        return not (self.process.dead or self.leaving.is_set() or self.detached)

    async def run(self, store: Store) -> None:
        world, agent = self.callers.world, self.callers.agents.of(self.life, store)

        def agent_for(session: str) -> Agent[Any]:
            if world.is_down("program"):
                raise errors.ConfigError(PROGRAM_FAILS)
            return agent

        def deps_for(session: str) -> None:
            holds = any(name == session for name, _ in self.process.sessions)
            world.see(Prepared, session, locked=holds or bool(world.lapsed))

        world.see(Hosting)
        host = Host(store, agent_for, deps_for=deps_for, detach_timeout=self.life.detach_timeout)
        with self.callers.expecting(self.life.session), ungrouped():
            async with trio.open_nursery() as tasks, host:
                if self.life.followed:
                    tasks.start_soon(self._follow, host)
                for step in self.life.steps:
                    tasks.start_soon(self._take, step, host)
                await self.leaving.wait()
                world.remark("", "the host leaves")
                world.at(world.time + LEAVING, self.process, lambda: world.give_up("a host cannot leave"))

    async def _take(self, step: Step, host: Host[Any]) -> None:
        callers, name = self.callers, self.life.session
        with trio.move_on_after(step.at):
            await self.leaving.wait()
        if not self.leaving.is_set():
            callers.world.remark(name, f"the caller does: {step.do}")
            try:
                with callers.expecting(name, errors.InputError, errors.SessionNotFound, errors.SessionClosed):
                    await self._do(step, host)
            except errors.HarnessError as error:
                if not self._is_explained(error, step):
                    raise
                callers.world.remark(name, f"{type(error).__name__}: {error}")
        self.steps_left -= 1

    def _is_explained(self, error: errors.HarnessError, step: Step) -> bool:
        match error:
            case errors.ModelError() | errors.ServiceUnavailable():
                return step.do in ("wait", "rival")  # An outage never costs an input.
            case errors.ConfigError():
                return str(error) == PROGRAM_FAILS
            case errors.SessionBusy():
                return step.do == "rival" or self.callers.world.may_fail_to_store()
        # A host that leaves cannot wait to hear what became of an input that it has passed on.
        return type(error) is errors.StorageError and (self.leaving.is_set() or self.detached)

    async def _do(self, step: Step, host: Host[Any]) -> None:
        callers, world, name = self.callers, self.callers.world, self.life.session
        if step.do in ("stop", "stop_when_idle", "resume"):
            world.see(Requested, name, what=step.do.partition("_")[0])
        match step.do:
            case "leave" | "abandon":
                self.leaving.set()
            case "stop" | "stop_when_idle":
                await host.stop(name)
            case "detach":
                self.detached = True
                await host.detach(name)
            case "read":
                async with aclosing(host.events(name)) as events:
                    with suppress(StopAsyncIteration):  # The host has left.
                        await callers.read(events, world.on_disk(name))
            case "wait":
                result = await host.wait(name)
                if result.seq <= world.on_disk(name):  # A reader may see a line that a power cut then takes.
                    world.see(Rested, name, result=result)
            case "configure" if step.model or step.refused:  # A host takes no model object.
                await self._do(evolve(step, model=None, refused=False), host)
            case "rival":
                async with callers.agents.of(self.life, host.store).open(name, create=False, resume=False):
                    pass
            case _:
                knows = step.do in ("cancel", "approve", "edit", "deny", "complete")
                state = await replay(host.store, name) if knows else State()
                await callers.act(step, cast(Session, _Addressed(host, name, state)), state, host.store)

    async def _follow(self, host: Host[Any]) -> None:
        world, name = self.callers.world, self.life.session
        events: list[Event] = []
        with suppress(errors.StorageError):
            async with aclosing(host.events(name)) as stream:
                async for event in stream:
                    events.append(event)
        if not any(each.store_failed for each in world.processes):
            durable = [each for each in events if (each.seq or 0) <= world.on_disk(name)]
            world.see(Followed, name, events=durable, started=[])


PROGRAM_FAILS = "agent_for fails, as planned"


async def watch(world: World, store: Store, hosts: list[HostProgram], deploy: Callable[[], None]) -> None:
    """Return once every caller has its answer and every session rests. Only a host may bring that about.

    If none is left, `deploy` starts one that takes no step.
    """
    plan = world.plan
    steps = [step for life in plan.lives for step in life.steps]
    patience = STALLED + (DEFAULTS | plan.settings)["operation_timeout"]
    began, planned = world.time, world.time + max((step.at for step in steps), default=0)
    changed_at, before = began, None
    while True:
        listed = await store.sessions()
        busy = [info for info in listed if info.id in ("main", "fork") and not _rests(info)]
        asking = [each for each in hosts if each.steps_left and not each.process.dead]
        paused = any(world.back_at("process", each.process) > world.time for each in hosts)
        if not (busy or asking or paused):
            return None
        if busy and not any(each.helps for each in hosts):
            deploy()
        if listed != before:
            changed_at, before = world.time, listed
        calm = max(planned, *(each.at + each.lasts for each in world.outages), began)
        due = max((info.wake_at - EPOCH + plan.skew for info in busy if info.wake_at), default=0)
        if world.time > min(max(calm, due, changed_at) + patience, max(calm, due) + SERVICE_HORIZON):
            what = f"session {busy[0].id} never rests" if busy else "a caller never gets an answer"
            return world.give_up(f"with only hosts to help, {what}")
        await trio.sleep(max(2, (world.time - changed_at) / 4))


def _rests(info: SessionInfo) -> bool:
    return info.closed in _AT_REST and info.wake_at is None
