"""One open session. `Session`, `Host`, subagents, the command and Temporal all drive it through this API.

- Once its first commit may have started operations, no outer cancellation reaches the runtime's task. It ends
  only by closing, or by an error, which is stored for callers instead of raised.
- The lock is released before anyone learns that the session has ended.
- Nobody waits on a session that has ended.
"""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import cast

import trio
from attrs import field

from harness.actors.coordinator import Coordinator
from harness.actors.hooks import HookActor
from harness.actors.inbox import InboxActor, SeenIds
from harness.actors.listening import listen
from harness.actors.messages import (
    QUEUE,
    CloseRequested,
    CompletionSubmitted,
    CoordinatorMessage,
    InboxMessage,
    InputSubmitted,
    UsageReported,
)
from harness.actors.model import ModelActor
from harness.actors.operation import OperationActor
from harness.actors.registry import ModelRegistry
from harness.actors.translation import translator
from harness.config import AgentConfig
from harness.core import calls
from harness.core.machine import Machine
from harness.core.results import Result, result_of
from harness.core.step import MachineConfig
from harness.errors import HarnessError, InputError, SessionClosed
from harness.logs.abilities import relay_of
from harness.logs.edits import check_edit
from harness.logs.events import EventBroadcaster, EventStream
from harness.logs.locking import LockedLog
from harness.logs.queries import failure_error
from harness.logs.recall import RecallExecutor
from harness.methods import DETACH_TIMEOUT, Submission
from harness.protocols import Bill, Leasing, OperationManager, Operations, SessionContext, Tool
from harness.records.classes import frozen
from harness.records.inputs import Cancel, Completion, HardStop, Input
from harness.records.metadata import Metadata, check_same_metadata
from harness.telemetry import observer_for
from harness.util.environment import inherited_environment
from harness.util.exceptions import ungrouped, unwrap_group
from harness.util.future import Future
from harness.util.retries import SESSION_ID
from harness.util.sources import SessionSources, SystemSources, log_time

_NO_OPERATIONS = nullcontext(cast(Operations, None))
"""An offline session takes no action, so it never uses its operations."""


@frozen(kw_only=True)
class OpenOptions:
    deps: object = None
    resume: bool = False
    """Lift a stop, failure or limit that the session was closed with."""
    stop: HardStop | None = None
    """Open the session only to stop it: the logged setup stands, and no model is needed."""
    reset_model: bool = False
    """Use the agent's model, even if an input had chosen another."""
    detach_timeout: Callable[[], float] | None = None
    """If given, an exception in the block detaches the session instead of stopping it."""
    offline: bool = False
    """Only log inputs, because the tools or the worker cannot be reached. The next owner acts on them."""
    single_message: bool = False
    """The session is unlikely to get a second message."""
    parent: str = ""
    metadata: Metadata = field(factory=dict)
    """For a new session. One that exists must have these entries already."""
    depth: int = 0
    events: EventBroadcaster | None = None
    """For readers that outlive this opening."""


@asynccontextmanager
async def open_runtime(
    config: AgentConfig, log: LockedLog, options: OpenOptions
) -> AsyncIterator["SessionRuntime"]:
    """Connect the tools and run the session. Leaving the block closes it once it rests."""
    if log.state.seq:
        check_same_metadata(log.state.metadata, options.metadata)
    async with AsyncExitStack() as stack:
        tools = config.local_tools
        to_stop = {op.type for _, op in calls.operations(log.state) if op.recovery == "reattach"}
        if not options.offline and (not options.stop or to_stop - {tool.executor.type for tool in tools}):
            tools = await config.connect_tools(stack)
        tools = await config.confine(tools, log.store, probe=not (options.stop or options.offline))
        manager = None if options.offline else await config.operations.enter(stack)
        runtime = SessionRuntime(config, log, options)
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(runtime.run, manager, tools)
                try:
                    await runtime.opened.get()
                    yield runtime
                    await runtime.close()
                except BaseException as error:
                    # The caller's error matters more than a failure to record it.
                    with trio.CancelScope(shield=True), suppress(HarnessError):
                        await runtime.abandon(error)
                    raise


class SessionRuntime:
    """Also the `SessionLink` of the session's operations."""

    def __init__(self, config: AgentConfig, log: LockedLog, options: OpenOptions) -> None:
        self.id, self.config, self.store = log.id, config, log.store
        self.sources = SessionSources() if type(config.sources) is SystemSources else config.sources
        self.state = log.state
        """Ahead of the log while a commit is being stored."""
        self.found_seq = log.state.seq
        self.result = result_of(log.id, log.state, "working")
        """With `bill` and `turns`, which count subagents: only what is durable."""
        self.bill, self.turns = Bill(), 0
        self.error: Exception | None = None
        self.opened = Future[None]()
        self.ended = trio.Event()
        self._log, self._options = log, options
        self._models = ModelRegistry(config.resolve_model, config.settings)
        self._events = options.events or EventBroadcaster()
        self._observer = observer_for(log.id, config, log.state)
        self._inbox, self._submitted = trio.open_memory_channel[InboxMessage](QUEUE)
        self._pending: set[Future[bool]] = set()
        self._watchers = trio.lowlevel.ParkingLot()
        self._operations: Operations
        self._operation_actor: OperationActor
        self._machine: Machine
        self.leaving = trio.Event()
        """Set once a caller stops or detaches the session."""
        self._detach_by = math.inf
        """When subagents must have closed. Those of a session that parks may finish their functions."""
        self._stops: list[Future[bool]] = []
        self._received = 0
        """The inputs of other processes that are on their way."""
        self._closing_at_rest = False

    @property
    def working(self) -> bool:
        return self.result.status == "working" or self._received > 0

    @property
    def stopping(self) -> bool:
        """Whether a stop is logged or on its way. One that was a repeat does not count."""
        return any(not stop.resolved or stop.outcome is True for stop in self._stops)

    @property
    def takes_inputs(self) -> bool:
        """If not, the session is about to close, and another process had better wait for its lock."""
        return not (self.stopping or self._closing_at_rest or self.leaving.is_set())

    async def submit(self, submission: Submission) -> bool:
        """Return once the input is durable, and say whether it was new."""
        item = Input(submission.input_id or self.sources.new_id(), submission.payload)
        with self._observer.submitting(item.id, submission.trace):
            if isinstance(completion := item.payload, Completion):
                if item.id not in self.state.input_ids:
                    hooks = self._operation_actor.hooks
                    completion = await hooks.redact_completion(completion, self.sources.now())
                return await self._deliver(
                    CompletionSubmitted(Input(item.id, completion), completion, Future())
                )
            message = InputSubmitted(item, Future(), submission.model)
            if is_stop := isinstance(item.payload, HardStop):
                await trio.lowlevel.checkpoint_if_cancelled()
                self._stops.append(message.committed)
            return await self._deliver(message, surely=is_stop)

    async def receive(self, submission: Submission) -> bool:
        """`submit`, for another process."""
        self._received += 1
        try:
            return await self.submit(submission)
        finally:
            self._received -= 1
            self._watchers.unpark_all()

    async def close(self, detach_timeout: float | None = None) -> None:
        """Close once the session rests or, with a timeout, detach. Raises the error that broke it, if any."""
        self._closing_at_rest |= not self.working
        if detach_timeout is not None:
            self._leave_within(detach_timeout)
        with suppress(trio.BrokenResourceError):  # Through the Inbox, so that it overtakes no input.
            await self._inbox.send(CloseRequested(detach_timeout))
        await self.ended.wait()
        if self.error:
            raise self.error

    async def stop(self, submission: Submission) -> None:
        if isinstance(submission.payload, HardStop):
            await trio.lowlevel.checkpoint_if_cancelled()
            self._leave_within(0)
        with suppress(SessionClosed):
            await self.submit(submission)
        await self.close()

    async def abandon(self, error: BaseException) -> None:
        """Close because `error` has ended the owner's block."""
        if self._options.detach_timeout:
            while not self.ended.is_set():  # The owner's own time can get shorter meanwhile.
                with trio.move_on_after(1):
                    await self.close(self._options.detach_timeout())
        elif not self.opened.resolved:
            await self.close(0)
        elif self.result.status == "failed" and isinstance(error, Exception):
            await self.close()
        elif isinstance(error, HarnessError):  # Such as a refused input, which must not cost running work.
            await self.close(DETACH_TIMEOUT)
        else:
            await self.stop(Submission(HardStop(abandoned=True)))

    async def changed(self) -> None:
        """Wait until `result` is replaced, or the session ends."""
        await self._watchers.park()

    async def rest(self) -> Result:
        await trio.lowlevel.checkpoint()
        while self.result.status == "working" and not self.ended.is_set():
            await self.changed()
        if self.error or self.result.status in ("working", "detached"):
            raise self._why_ended()
        return self.result

    def failure(self) -> Exception:
        """The error to raise for a result whose status is `failed`."""
        return self._machine.error or failure_error(self.result, self.state)

    def events(self, after: int) -> EventStream:
        return EventStream(self.store, self.id, after, self._events)

    # The session's link

    def progress(self, call: str, text: str) -> None:
        self._operation_actor.hooks.progress(call, text)

    async def spend(self, call: str, total: Bill, turns: int = 0) -> None:
        await self._deliver(UsageReported(call, total, turns, Future()))

    async def peek(self, call: str) -> str:
        found = self.state.call_or_server(call)
        if not (found and found.operation and found.started):
            raise InputError(f"there is no running call {call!r:.80}")
        return await self._operation_actor.peek(found.operation)

    async def cancel(self, call: str, reason: str, input_id: str) -> None:
        await self.submit(Submission(Cancel(call, reason), input_id))

    # The session's task

    @trio.lowlevel.enable_ki_protection
    async def run(self, manager: OperationManager | None, tools: Sequence[Tool]) -> None:
        """Protected from Ctrl-C, so that it reaches the caller, who stops the session in good order."""
        SESSION_ID.set(self.id)
        self._events.attach(self.found_seq, self.state.nonce, self.sources)
        try:
            with trio.CancelScope() as scope:
                self._machine = machine = await self._open_machine(tools)
                context = self._context(tools)
                async with manager.open(context) if manager else _NO_OPERATIONS as self._operations:
                    async with trio.open_nursery() as releases, trio.open_nursery() as tasks:
                        scope.shield = True
                        await self._start_actors(machine, tasks, releases).run()
                        tasks.cancel_scope.cancel()
                    # Only the log says so: an opening that took no input has finished nothing.
                    finished = self.state.closed not in (None, "detached", "parked", "failed")
                    if manager and finished and not self.state.servers:
                        await self._operations.sweep()
        except Exception as error:
            self.error = unwrap_group(error)
        finally:
            await self._log.release()
            self._end()

    async def _open_machine(self, tools: Sequence[Tool]) -> Machine:
        config, options, models = self.config, self._options, self._models
        if self.found_seq and not options.stop:
            # Loading the prices must not use up the time in which a resumed session settles.
            await models.describe(config.model)
        keeps_setup = options.stop or (options.offline and self.found_seq)
        setup = None if keeps_setup else await config.setup(tools, options.deps)
        for name in () if options.stop else config.fallbacks:
            await models.prepare(name)
        machine_config = MachineConfig(
            session_id=self.id,
            settings=config.settings,
            tools={tool.spec.name: translator(tool, options.deps) for tool in tools},
            wake_policy=config.wake_policy,
            context_builder=config.context_builder,
            models=models.described,
            fallbacks=config.fallbacks,
            checks_calls=bool(config.hooks.before),
            check_answer=config.output.problem if config.output else None,
            single_message=options.single_message or bool(options.parent),
        )
        machine = Machine(self.state, machine_config, log_time(self.sources.now()), offline=options.offline)
        machine.open(
            setup,
            self.sources.new_id(),
            torn_bytes=self._log.owner.torn_bytes,
            parent=options.parent,
            metadata=options.metadata,
            resume=options.resume,
            reset_model=options.reset_model,
        )
        if options.stop:
            machine.accept(Input(self.sources.new_id(), options.stop))
        elif self.found_seq or config.settings.max_cost is not None:
            await models.prepare(self.state.first_model)
        return machine

    def _context(self, tools: Sequence[Tool]) -> SessionContext:
        config = self.config
        return SessionContext(
            session_id=self.id,
            scope=f"{self.id}/{self.state.nonce}",
            workspace=config.workspace,
            env=inherited_environment() | dict(config.env),
            settings=config.settings,
            executors=[*(tool.executor for tool in tools), RecallExecutor()],
            sources=self.sources,
            link=self,
            deps=self._options.deps,
            store=self.store,
            depth=self._options.depth,
            sandbox=config.sandbox,
            detach_time_left=lambda: max(0, self._detach_by - trio.current_time()),
        )

    def _start_actors(self, machine: Machine, tasks: trio.Nursery, releases: trio.Nursery) -> Coordinator:
        config, log, models, events = self.config, self._log, self._models, self._events
        send, receive = trio.open_memory_channel[CoordinatorMessage](QUEUE)
        policy = (config.inbox or SeenIds)(self.state.input_ids)
        deps = self._options.deps
        edits = partial(check_edit, log.store, log.state, tools=config.local_tools, deps=deps)
        inbox = InboxActor(
            log=log,
            check_edit=edits,
            policy=policy,
            models=models,
            messages=self._submitted,
            coordinator=send,
        )
        model = ModelActor(
            config=config, log=log, models=models, events=events, observer=self._observer, coordinator=send
        )
        tasks.start_soon(inbox.run)
        tasks.start_soon(model.run)
        if isinstance(log.store, Leasing):
            tasks.start_soon(log.store.guard, log.owner)
        options = self._options
        if not (options.parent or options.offline or options.stop) and (relay := relay_of(log.store)):
            tasks.start_soon(listen, self, relay, events)
        hooks = HookActor(config=config, deps=deps, log=log, coordinator=send, events=events, tasks=tasks)
        self._operation_actor = OperationActor(
            log=log,
            operations=self._operations,
            hooks=hooks,
            coordinator=send,
            retry_timeout=config.settings.retry_timeout,
            tasks=tasks,
            releases=releases,
        )
        return Coordinator(
            machine=machine,
            log=log,
            sources=self.sources,
            messages=receive,
            model=model,
            operations=self._operation_actor,
            events=events,
            observer=self._observer,
            show=self._show,
            retry_timeout=config.settings.retry_timeout,
            leaving=self.leaving,
        )

    def _show(self, result: Result) -> None:
        budget = self.state.budget
        self.result, self.bill, self.turns = result, budget.bill, budget.turns + budget.subagent_turns
        self._observer.shown(result)
        self.opened.resolve(None)
        self._watchers.unpark_all()

    def _leave_within(self, seconds: float) -> None:
        self._detach_by = min(self._detach_by, trio.current_time() + seconds)
        if seconds < math.inf:
            self.leaving.set()

    def _end(self) -> None:
        self._submitted.close()
        self._events.detach()
        if not self._options.events:
            self._events.end()
        self.ended.set()
        self._watchers.unpark_all()
        self.opened.resolve(self._why_ended())
        for future in self._pending:
            future.resolve(self._why_ended())
        self._observer.ended(self.error)

    def _why_ended(self) -> Exception:
        return self.error or SessionClosed(f"session {self.id} has closed")

    async def _deliver(
        self, message: InputSubmitted | CompletionSubmitted | UsageReported, *, surely: bool = False
    ) -> bool:
        """With `surely`, a cancellation cannot keep the message from the Inbox."""
        self._pending.add(message.committed)
        try:
            with trio.CancelScope(shield=surely):
                await self._inbox.send(message)
            return await message.committed.get()
        except trio.BrokenResourceError:
            raise self._why_ended() from None
        finally:
            self._pending.remove(message.committed)
