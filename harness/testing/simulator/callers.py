"""The programs that use the harness in a simulation: one for each life, and a final recovery."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import trio
from attrs import define, evolve, field, frozen

from harness import errors
from harness.actors.runtime import OpenOptions, open_runtime
from harness.agent import Agent
from harness.core.approvals import waiting_calls
from harness.core.calls import operations
from harness.core.state import State
from harness.logs import fork
from harness.logs.events import EventStream
from harness.logs.locking import append_offline, lock_log
from harness.logs.queries import replay
from harness.methods import Submission, completion
from harness.output import Output
from harness.protocols import Document, Image, Store
from harness.records.inputs import Approval, HardStop, Note
from harness.session import Session, open_session
from harness.testing.checkers.observations import (
    Acknowledged,
    Detaching,
    Effect,
    Exported,
    FaultInjected,
    Followed,
    Left,
    Rested,
    Shown,
)
from harness.testing.simulator.agents import REFUSED, Agents
from harness.testing.simulator.hooks import SECRET, edited
from harness.testing.simulator.model import SimulatedModel, UnpricedModel
from harness.testing.simulator.outside import (
    MARKS,
    padded,
    paper,
    past,
    picture,
)
from harness.testing.simulator.plan import Life, Step
from harness.testing.simulator.world import WORKER, World
from harness.util.exceptions import ungrouped

_MOST_TIMEOUTS = 100
_FORKED_AT_A_WRONG_ANSWER = "the stored answer of session fork does not fit the output type"
"""A fork may copy a reply without the notice that sent it back. `exact_decisions` judges later ones."""


@frozen
class Pair:
    """A type that no answer has."""

    first: str
    second: str


@define
class Callers:
    world: World
    agents: Agents
    sent: dict[tuple[str, int], Step] = field(factory=dict)
    """The first step that sent each message, so that a redelivery is the same."""

    async def live(self, life: Life, store: Store) -> None:
        with self.expecting(
            life.session,
            errors.ModelError,
            errors.ServiceUnavailable,
            errors.SessionClosed,
            errors.SessionNotFound,
            *[errors.SessionBusy] * self.world.plan.is_service,
        ):
            await (self._run_command(life, store) if life.errand else self._run_steps(life, store))

    async def _run_steps(self, life: Life, store: Store) -> None:
        agent = self.agents.of(life, store)
        with ungrouped():
            async with trio.open_nursery() as readers:
                with trio.CancelScope() as caller:
                    async with agent.open(
                        life.session, create=life.session == "main", resume=life.resume
                    ) as session:
                        readers.start_soon(self._watch, session)
                        if life.followed:
                            readers.start_soon(self._follow, session)
                        with ungrouped():
                            async with trio.open_nursery() as nursery:
                                for step in life.steps:
                                    nursery.start_soon(self._take, step, agent, session, store, caller)
                        self.world.see(Rested, session.id, result=await session.wait())
        if not session.runtime.error and session.snapshot.seq == session.runtime.state.seq:
            self.world.see(Left, life.session, state=session.runtime.state)

    async def _run_command(self, life: Life, store: Store) -> None:
        name = life.session
        self.world.remark(name, f"the process only does: {life.errand}")
        if life.errand == "stop":
            config, options = self.agents.of(life, store).config, OpenOptions(stop=HardStop())
            async with lock_log(store, name, create=False) as log, open_runtime(config, log, options):
                pass
        elif life.errand == "retype":
            await self._retype(life, store)
        else:
            for call in waiting_calls(await replay(store, name)):
                with self.expecting(name, errors.InputError):
                    await append_offline(store, name, Approval(call, life.errand == "approve"), self.world)

    async def _retype(self, life: Life, store: Store) -> None:
        config = evolve(self.agents.of(life, store).config, output=Output.of(Pair))
        async with lock_log(store, life.session, create=False) as log:
            if log.state.closed == "done" and log.state.answer.message_id and not log.owner.torn_bytes:
                with self.expecting(life.session, errors.ConfigError):
                    async with open_session(config, log, OpenOptions()) as session:
                        await session.wait()
                    self.world.give_up("a stored answer is taken for one of another type")

    async def recover(self, life: Life, store: Store) -> None:
        """Faults have stopped. Every message is sent again, every call approved, and every wait sat out."""
        agent = self.agents.of(life, store)
        lives = self.world.plan.lives
        forked = any(step.do == "fork" for each in lives for step in each.steps)
        forked |= any(each.host and each.session == "fork" for each in lives)  # A host's message creates it.
        for name in ("main", "fork") if forked else ("main",):
            with suppress(errors.SessionNotFound):
                # The first opening may only finish a hard stop, or reject the answer that it finds.
                status = "failed"
                try:
                    status = await self._finish(agent, name)
                except errors.ModelError as error:
                    if "it is wrong" not in str(error):
                        raise
                except errors.ConfigError as error:
                    if _FORKED_AT_A_WRONG_ANSWER not in str(error):
                        raise
                    status = "done"
                if status != "done" and await self._finish(agent, name) != "done":
                    self.world.give_up(f"session {name} does not finish")

    async def _finish(self, agent: Agent, name: str) -> str:
        async with agent.open(name, create=name == "main") as session:
            for (target, _), step in list(self.sent.items()):
                if target == name:
                    with suppress(errors.InputError):
                        await self._send(step, session)
            while (result := await session.wait()).status in ("needs_approval", "waiting"):
                if result.approvals:
                    await session.approve(result.approvals[0].id)
                else:
                    await trio.sleep(
                        max(0, min(each.until for each in result.waiting) - self.world.now()) + 1
                    )
            self.world.see(Rested, name, result=result)
            await self._look_back(session)
        self.world.see(Left, name, state=session.runtime.state)
        return result.status

    async def _watch(self, session: Session) -> None:
        while True:
            self.world.see(Shown, session.id, result=session.snapshot)
            if session.runtime.ended.is_set():
                return
            await session.runtime.changed()

    async def _look_back(self, session: Session) -> None:
        """Ask for the conversation, and for the answer to each message."""
        world, seq = self.world, session.snapshot.seq
        for input_id in [f"m{n}" for target, n in self.sent if target == session.id]:
            with suppress(errors.InputError, errors.SessionClosed):
                world.see(Shown, session.id, result=await session.wait(input_id=input_id), input_id=input_id)
        messages = await session.messages()
        if session.snapshot.seq == seq:
            world.see(Exported, session.id, messages=messages, seq=seq)

    async def _take(
        self, step: Step, agent: Agent, session: Session, store: Store, caller: trio.CancelScope
    ) -> None:
        await trio.sleep(step.at)
        world = self.world
        world.remark(session.id, f"the caller does: {step.do}")
        with self.expecting(session.id, errors.InputError, errors.SessionClosed):
            match step.do:
                case "abandon" | "leave":
                    caller.cancel()
                case "rival":
                    with self.expecting(
                        session.id, errors.SessionBusy, errors.ModelError, errors.ServiceUnavailable
                    ):
                        async with agent.open(session.id, resume=world.plan.lives[world.process.life].resume):
                            pass
                case "read" | "wait":
                    await self.read(session.events(), session.snapshot.seq)
                case _:
                    await self.act(step, session, session.runtime.state, store)

    async def act(self, step: Step, session: Session, state: State, store: Store) -> None:
        """Take a step that is the same with a host and without."""
        world = self.world
        match step.do:
            case "kill" | "power":
                world.see(FaultInjected, kind=step.do, point="a time")
                world.end(power=step.do == "power")
            case "kill_worker" | "power_worker":
                if self.agents.worker:
                    self.agents.worker.crash(power=step.do == "power_worker", downtime=step.size)
            case "clock":
                world.see(
                    FaultInjected, kind=f"clock ({'forwards' if step.by > 0 else 'back'})", point="a time"
                )
                world.step_clock(world.process.machine, step.by)
            case "fork":
                refusals = (
                    errors.ConfigError,
                    errors.SessionExists,
                    errors.SessionBusy,
                    errors.SessionNotFound,
                )
                with self.expecting("fork", *refusals):
                    await fork(store, session.id, turn=step.n, session="fork", sources=world)
            case "complete":
                await self._complete(step, session, state)
            case _:
                await self._steer(step, session)

    async def _steer(self, step: Step, session: Session) -> None:
        standing = session.snapshot
        calls = standing.running + standing.approvals if step.do == "cancel" else standing.approvals
        ids = [each.id for each in calls] + [each.id for each in standing.waiting if step.do == "cancel"]
        call = ids[step.n % len(ids)] if ids else "c1"
        match step.do:
            case "send" if step.refused:
                await session.send("A message that is not welcome.", input_id=REFUSED)
            case "send":
                await self._send(step, session)
            case "configure" if step.refused:
                if session.runtime.config.settings.max_cost is not None:
                    with self.expecting(session.id, errors.ConfigError):
                        await session.configure(model=UnpricedModel(self.world, session.runtime.state.model))
            case "cancel" | "approve" | "deny":
                await self._submit(session, lambda id_: getattr(session, step.do)(call, input_id=id_))
            case "edit":
                edit = edited(calls[step.n % len(calls)].arguments, valid=step.n < 3) if calls else {}
                await self._submit(session, lambda id_: session.approve(call, arguments=edit, input_id=id_))
            case "compact":
                await self._submit(session, lambda id_: session.compact(input_id=id_))
            case "note":
                await self._submit(
                    session, lambda id_: session.submit(Submission(Note("[harness] A note."), id_))
                )
            case "resume":
                await self._submit(session, lambda id_: session.resume(input_id=id_), needless=True)
            case "configure":
                model = step.model and SimulatedModel(self.agents.script, step.model)
                effort = None if model else "high" if step.n % 2 else "low"
                await self._submit(
                    session, lambda id_: session.configure(model=model, effort=effort, input_id=id_)
                )
            case "stop" | "stop_when_idle":
                await session.stop(when_idle=step.do == "stop_when_idle")
            case "detach":
                if not session.runtime.ended.is_set():  # A rival may have it by now.
                    self.world.see(Detaching, session.id, timeout=step.size)
                await session.detach(step.size)

    async def _complete(self, step: Step, session: Session, state: State) -> None:
        world, started = self.world, operations(state)
        if keys := [op.key for _, op in started if "waits" in (op.state or {})]:
            text = padded(f"outside result {step.size}", 0) + SECRET * world.plan.hooks
            submission = completion(keys[step.n % len(keys)], text, failed=step.size % 2 == 1)
            sent_at, new = world.time, await session.submit(submission)
            acknowledged = {"input_id": submission.input_id, "new": new, "sent_at": sent_at}
            world.see(Acknowledged, session.id, **acknowledged, on_disk=world.on_disk(session.id))
            world.point("ack")

    async def _send(self, step: Step, session: Session) -> None:
        first, name = self.sent.setdefault((session.id, step.n), step), f"m{step.n}"
        content: list[str | Image | Document] = [padded(f"message {name}", first.size) + MARKS * first.marks]
        content += [picture(self.world, name)] if first.image else []
        content += [paper(self.world, name, first.document)] if first.document else []
        send = partial(
            session.send, content, interrupt=first.interrupt, history=past(self.world.plan.history)
        )
        await self._submit(session, lambda id_: send(input_id=id_), name)

    async def _submit(
        self,
        session: Session,
        send: Callable[[str], Awaitable[bool]],
        name: str = "",
        *,
        needless: bool = False,
    ) -> None:
        """A host does not log an input that is `needless`, and answers `False`."""
        world = self.world
        input_id, sent_at = name or world.new_id(), world.time
        if not (new := await send(input_id)) and needless:
            return
        on_disk = world.on_disk(session.id)
        world.see(Acknowledged, session.id, input_id=input_id, new=new, sent_at=sent_at, on_disk=on_disk)
        world.point("ack")

    async def read(self, events: EventStream, until: int) -> None:
        """A reader that catches up from the log, in steps that time out before the store can answer."""
        world, last, timeouts = self.world, 0, 0
        while last < until:
            with trio.move_on_after(0.75 * world.plan.latency or math.inf) as step:
                if (seq := (await anext(events)).seq) is not None:
                    if seq != last + 1:
                        world.give_up(f"a reader got record {seq} after record {last}")
                    last, timeouts = seq, 0
            if world.is_down("store"):
                return
            if (timeouts := timeouts + step.cancelled_caught) > _MOST_TIMEOUTS:
                if world.may_fail_to_store():  # The owner does not show a commit while it stores it again.
                    return
                world.give_up(f"a reader that times out never gets past record {last}")

    async def _follow(self, session: Session) -> None:
        world, before = self.world, len(self.world.observations)
        with self.expecting(session.id):
            events = [event async for event in session.events()]
            effects = [each for each in world.observations[before:] if isinstance(each, Effect)]
            effects = [each for each in effects if each.life != WORKER]  # The link carries no progress.
            started = [e.operation.id for e in effects if (e.what, e.session) == ("started", session.id)]
            world.see(Followed, session.id, events=events, started=started)

    @contextmanager
    def expecting(self, session: str, *kinds: type[Exception]) -> Iterator[None]:
        """A storage error is expected only once the store has failed, and a damaged log never is."""
        try:
            yield
        except errors.HarnessError as error:
            explained = type(error) is errors.StorageError and self.world.may_fail_to_store()
            explained |= _FORKED_AT_A_WRONG_ANSWER in str(error)
            if not (explained or isinstance(error, kinds)):
                raise
            self.world.remark(session, f"{type(error).__name__}: {error}")
