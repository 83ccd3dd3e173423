"""Takes a session's lock, replays its log, and runs its actors until it closes or breaks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path

import trio
from attrs import frozen

from harness.actors.coordinator import Coordinator, clock
from harness.actors.events import Feed
from harness.actors.inbox import InboxActor
from harness.actors.messages import QUEUE, Board, Leave, Mail
from harness.actors.model import Requester
from harness.actors.models import Models
from harness.actors.operation import Runner
from harness.actors.post import Post
from harness.core.fold import apply_commit
from harness.core.machine import Machine
from harness.core.results import result_of
from harness.core.state import State
from harness.core.step import Rules, Translator
from harness.errors import LogError
from harness.protocols import (
    ContextBuilder,
    Executor,
    Inbox,
    Leasing,
    Model,
    OperationManager,
    Owner,
    SessionContext,
    Sources,
    Store,
    Tool,
    WakePolicy,
)
from harness.records.inputs import Configure, HardStop, Input
from harness.records.log import Setup
from harness.records.settings import Settings
from harness.util.exceptions import unwrap_group


@frozen(kw_only=True)
class Blueprint:
    """All that one session is made of, connected and ready."""

    session_id: str
    create: bool
    stop: HardStop | None
    """Open it only to stop it: the logged setup stands, and nothing starts."""
    setup: Setup
    settings: Settings
    store: Store
    manager: OperationManager
    tools: Sequence[Tool]
    executors: Sequence[Executor]
    resolve_model: Callable[[str], Model]
    inbox: Callable[[Iterable[str]], Inbox]
    wake_policy: WakePolicy
    builder: ContextBuilder
    sources: Sources
    check_answer: Callable[[str], str | None] | None
    workspace: Path
    env: Mapping[str, str]
    deps: object
    depth: int
    parent: str
    known: State | None
    """What the caller has replayed already, without the lock."""


async def replay(store: Store, session_id: str, known: State | None = None) -> State:
    state = known or State()
    async with aclosing(store.read(session_id, after=state.seq)) as commits:
        async for commit in commits:
            try:
                apply_commit(state, commit)
            except (LookupError, ValueError) as error:
                where = f"record {state.seq} of session {session_id}"
                raise LogError(f"{where} does not follow from those before it: {error}") from error
    return state


@trio.lowlevel.enable_ki_protection
async def serve(plan: Blueprint, opener: trio.MemorySendChannel[Post]) -> None:
    """Once it has opened, no outer cancellation reaches it, and what breaks it goes to the board.

    Its tasks are protected from Ctrl-C, which so reaches the caller, and stops the session in good order.
    """
    owner = await plan.store.acquire(plan.session_id, create=plan.create)
    assembly = None
    try:
        with trio.CancelScope() as scope:
            state = await replay(plan.store, plan.session_id, plan.known) if owner.last_seq else State()
            assembly = _Assembly(plan, owner, state)
            await assembly.run(scope, opener)
    except Exception as error:
        if assembly is None or not assembly.opened:
            raise unwrap_group(error) from unwrap_group(error).__cause__
        assembly.post.board.error = unwrap_group(error)
    finally:
        with trio.CancelScope(shield=True):
            await plan.store.release(owner)
        if assembly:
            assembly.end()


class _Assembly:
    def __init__(self, plan: Blueprint, owner: Owner, state: State) -> None:
        self.plan, self.owner, self.state = plan, owner, state
        self.opened = False
        to_inbox, self.letters = trio.open_memory_channel[Mail](QUEUE)
        self.to_coordinator, self.mail = trio.open_memory_channel[Mail](QUEUE)
        self.post = Post(
            state=state,
            board=Board(result_of(plan.session_id, state, "working")),
            feed=Feed(plan.session_id, state.seq, plan.store, plan.sources),
            models=Models(plan.resolve_model, plan.settings),
            sources=plan.sources,
            store=plan.store,
            inbox=to_inbox,
        )

    async def run(self, scope: trio.CancelScope, opener: trio.MemorySendChannel[Post]) -> None:
        plan, post = self.plan, self.post

        def opened() -> None:
            self.opened = True
            try:
                opener.send_nowait(post)
            except trio.WouldBlock:  # It was cancelled, so nobody would ever close the session.
                post.inbox.send_nowait(Leave(detach_within=0))

        machine = await self._machine()
        async with plan.manager.open(self._context(machine)) as post.operations:
            async with trio.open_nursery() as releases, trio.open_nursery() as actors:
                coordinator = self._start(machine, releases, actors)
                # The first commit may start operations, so from here on only an orderly close will do.
                scope.shield = True
                reason = await coordinator.run(opened)
                actors.cancel_scope.cancel()
            if reason != "detached":
                await post.operations.sweep()

    def end(self) -> None:
        self.letters.close()
        self.post.feed.end()
        self.post.board.end()

    async def _machine(self) -> Machine:
        plan, state, models = self.plan, self.state, self.post.models
        rules = Rules(
            session_id=plan.session_id,
            settings=plan.settings,
            tools={tool.spec.name: _translator(tool) for tool in plan.tools},
            wake_policy=plan.wake_policy,
            builder=plan.builder,
            model_info=models.info,
            site=lambda kind: self.post.operations.site(kind),
            new_id=plan.sources.new_id,
            check_answer=plan.check_answer,
        )
        if self.owner.last_seq and not plan.stop:
            # Loading the prices must not use up the time in which a resumed session settles.
            await models.describe(plan.setup.model)
        machine = Machine(state, rules, clock(plan.sources))
        machine.open(
            None if plan.stop else plan.setup, plan.sources.new_id(), self.owner.torn_bytes, plan.parent
        )
        if plan.stop:
            machine.accept(Input(plan.sources.new_id(), plan.stop))
            return machine
        if state.private_model and state.model != plan.setup.model:
            # By its name alone, the conversation could go to a server that was never meant to see it.
            machine.accept(Input(plan.sources.new_id(), Configure(plan.setup.model)))
        models.get(state.model)
        if self.owner.last_seq or plan.settings.max_cost is not None:
            await models.prepare(state.model)
        return machine

    def _context(self, machine: Machine) -> SessionContext:
        plan = self.plan
        return SessionContext(
            session_id=plan.session_id,
            scope=f"{plan.session_id}/{self.state.nonce}",
            workspace=plan.workspace,
            env=plan.env,
            settings=plan.settings,
            executors=plan.executors,
            sources=plan.sources,
            link=self.post,
            deps=plan.deps,
            store=plan.store,
            depth=plan.depth,
            patience=lambda: machine.patience(plan.sources.now()),
        )

    def _start(self, machine: Machine, releases: trio.Nursery, actors: trio.Nursery) -> Coordinator:
        plan, post = self.plan, self.post
        inbox = InboxActor(
            session_id=plan.session_id,
            state=self.state,
            policy=plan.inbox(self.state.input_ids),
            models=post.models,
            store=plan.store,
            letters=self.letters,
            coordinator=self.to_coordinator,
        )
        requester = Requester(
            session_id=plan.session_id,
            models=post.models,
            settings=plan.settings,
            sources=plan.sources,
            store=plan.store,
            feed=post.feed,
            coordinator=self.to_coordinator,
        )
        runner = Runner(
            session_id=plan.session_id,
            operations=post.operations,
            store=plan.store,
            coordinator=self.to_coordinator,
            waits=actors,
            releases=releases,
        )
        actors.start_soon(inbox.run)
        actors.start_soon(requester.run)
        if isinstance(plan.store, Leasing):
            actors.start_soon(plan.store.guard, self.owner)
        return Coordinator(
            machine=machine,
            store=plan.store,
            owner=self.owner,
            sources=plan.sources,
            mail=self.mail,
            requester=requester,
            runner=runner,
            feed=post.feed,
            board=post.board,
        )


def _translator(tool: Tool) -> Translator:
    executor = tool.executor
    return Translator(tool.translate, executor.type, executor.version, executor.recovery)
