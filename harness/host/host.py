"""The handle that a service holds."""

import re
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from contextvars import copy_context
from functools import partial
from types import TracebackType
from typing import Generic, Self, TypeAlias
from weakref import WeakValueDictionary

import trio
from attrs import evolve

from harness.agent import Agent, StoreSource, store_from
from harness.config import AgentConfig
from harness.core.results import Out, Result
from harness.errors import ConfigError, HarnessError, SessionBusy, SessionClosed, SessionNotFound
from harness.history import History
from harness.host.keeping import Keeping
from harness.host.program import ForSession, for_session
from harness.host.recovery import RecoveryScanner
from harness.host.supervisor import Command, HostContext, Rested, SessionSupervisor, logger
from harness.logs.events import EventBroadcaster, EventStream
from harness.logs.listing import unfinished
from harness.logs.queries import answer_to, point_before, read_messages
from harness.logs.streaming import Sent, TextStream
from harness.methods import DETACH_TIMEOUT, Content, Submission, check_input_id
from harness.protocols import SessionInfo, Store
from harness.records.inputs import Resume
from harness.records.log import check_session_id
from harness.records.messages import ChatMessage
from harness.records.metadata import Metadata
from harness.records.text import well_formed
from harness.util.checks import check_seconds
from harness.util.connections import Shared
from harness.util.containment import as_exception, describe, message_of, must_pass
from harness.util.exceptions import ungrouped
from harness.util.future import Future
from harness.util.loops import require_trio
from harness.util.programs import calling_program
from harness.util.sources import SystemSources

AgentFor: TypeAlias = ForSession[Agent[Out] | Awaitable[Agent[Out]]]
DepsFor: TypeAlias = ForSession[object]

MAX_OPEN = 200
BACKLOG = 10_000
"""Inputs that are accepted and not yet logged. Past it, senders wait."""


class Host(Keeping, Generic[Out]):
    """Owns the sessions of one store, for a service. Use it in an `async with` block.

    A host opens a session when it has work, and closes it when it rests. Only `send` creates a session.
    Cancelling a caller stops nothing. Leaving the block, however it ends, detaches every session.

    Args:
        store: A store, a directory or a PostgreSQL URL. Overrides each agent's store.
        agent_for: A function, sync or async, from a session's id to its `Agent`. If it has a second
            parameter without a default, that gets the session's metadata.
        deps_for: Likewise, a function from a session's id to its `ToolContext.deps`.
        resume: Resume the sessions that are unfinished or due, on entering and from then on.
        max_open: How many sessions are open at once. Inputs for others wait.
        detach_timeout: Seconds that leaving gives running functions and requests to finish.
        program: The service's name. A host resumes only the sessions that were last opened under this name.
            By default `PROJECT:MODULE`: the name in the nearest `pyproject.toml`, if there is one, and the
            top-level package or script that creates the host.

    Raises:
        ConfigError: An argument is invalid.
    """

    def __init__(
        self,
        store: StoreSource,
        agent_for: AgentFor[Out],
        *,
        deps_for: DepsFor = lambda session_id: None,
        resume: bool = True,
        max_open: int = MAX_OPEN,
        detach_timeout: float = DETACH_TIMEOUT,
        program: str | None = None,
    ) -> None:
        self._agent_for = for_session("agent_for", agent_for)
        self._deps_for = for_session("deps_for", deps_for)
        if type(max_open) is not int or max_open < 1:
            raise ConfigError(f"max_open must be a whole number from 1 up, not {max_open!r}")
        if not (program is None or (isinstance(program, str) and re.fullmatch(r"\S{1,200}", program))):
            raise ConfigError(f"program must be 1 to 200 characters without spaces, not {program!r:.80}")
        self._program = well_formed(program) if program else calling_program()
        self._store = Shared(store_from(store))
        self._resume, self._max_open = resume, max_open
        self._detach_timeout = check_seconds("detach_timeout", detach_timeout)
        self._supervisors: dict[str, SessionSupervisor] = {}
        self._broadcasters: WeakValueDictionary[str, EventBroadcaster] = WeakValueDictionary()
        self._block: AbstractAsyncContextManager[None] | None = None
        self._nursery: trio.Nursery | None = None
        self._death = ""
        """Why the host stopped by itself, if it did."""

    async def __aenter__(self) -> Self:
        require_trio()
        if self._block:
            raise ConfigError("a host is entered only once: make another")
        self._block = self._running()
        await self._block.__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        return await self._block.__aexit__(kind, error, traceback) if self._block else None

    async def submit(self, session_id: str, submission: Submission) -> bool:
        return await self._command(session_id, submission)

    async def detach(self, session_id: str) -> None:
        """Detach one session, as leaving does, so that another process can take it."""
        self._check(session_id)
        if self._resume:
            self._recovery.ignored.add(session_id)
        if session_id in self._supervisors:
            await self._command(session_id, "detach")

    async def wait(self, session_id: str, *, input_id: str | None = None) -> Result[Out]:
        """Wait until a session rests, resuming it if it is unfinished. Cancelling ends only the wait.

        Args:
            session_id: The session's id.
            input_id: Return the answer to this message, even if later messages have been answered since.

        Raises:
            ModelError: The model failed before it answered.
            InputError: The session has no input with that id.
            SessionNotFound: There is no such session.
            SessionBusy: The session is unfinished, another process has it open, and the store has no relay.
            SessionClosed: The session was detached, or the host has left.
        """
        check_input_id(input_id)
        return await self._answer(self._supervisor(session_id).follow(), input_id)

    def stream(
        self,
        session_id: str,
        content: Content,
        *,
        input_id: str | None = None,
        history: History | None = None,
        metadata: Metadata | None = None,
    ) -> TextStream[Out]:
        """Send a message, and iterate over the text of its answer as it grows.

        The arguments are those of `send`. A step raises what `send` and `wait` raise.
        """
        message_id = check_input_id(input_id) or SystemSources().new_id()

        async def send() -> Sent:
            self._check(session_id)
            after = await point_before(self.store, session_id, message_id)
            await self.send(session_id, content, input_id=message_id, history=history, metadata=metadata)
            # Taken once: a second look could reopen a session that has been detached meanwhile.
            rest = self._supervisor(session_id).follow()
            return self.events(session_id, after=after), partial(self._answer, rest, message_id)

        return TextStream(message_id, send)

    async def messages(self, session_id: str) -> list[ChatMessage]:
        """Read a session's whole conversation from the store, without opening the session.

        Raises:
            SessionNotFound: There is no such session.
        """
        self._check(session_id)
        async with self._context.readers:
            return await read_messages(self.store, session_id)

    async def _answer(self, rest: Future[Rested], input_id: str | None) -> Result[Out]:
        rested = await rest.get()
        return await answer_to(
            input_id, rested.result, store=self.store, state=rested.state, output=rested.output
        )

    def events(self, session_id: str, after: int = 0) -> EventStream:
        """Stream the records after number `after`, then everything that happens until the host leaves.

        The stream continues when the session closes and opens again. With `after=0`, it waits for a session
        that does not exist yet.
        """
        self._check(session_id)
        source = self._broadcaster(session_id)
        return EventStream(
            self.store, session_id, after, source, follow=True, wait_for_creation=True, live=True
        )

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            self.store = await self._store.enter(stack)
            self._context = HostContext(
                store=self.store,
                config_for=self._config_for,
                deps_for=self._deps_for,
                detach_timeout=self._detach_timeout,
                slots=trio.CapacityLimiter(self._max_open),
                backlog=trio.Semaphore(BACKLOG),
            )
            stack.callback(self._end_streams)
            self._variables = copy_context()
            self._recovery = RecoveryScanner(self._context, self._program, self._supervisors, self._finish)
            found = await unfinished(self.store, SystemSources().now()) if self._resume else ()
            with ungrouped():
                async with trio.open_nursery() as self._nursery:
                    if self._resume:
                        self._nursery.start_soon(self._recover, found)
                    try:
                        yield
                    finally:
                        self._nursery.cancel_scope.cancel()
                        self._nursery = None

    async def _recover(self, found: Sequence[SessionInfo]) -> None:
        try:
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    await self._recovery.run(found, nursery)
        except BaseException as error:
            if not must_pass(error):
                # The block gets the error only once every session has detached, and under asyncio at its end.
                self._death = f"this host has died of {describe(error)}"
                logger.critical("%s", self._death, exc_info=error)
                for supervisor in self._supervisors.values():
                    supervisor.rest.resolve(SessionClosed(self._death))
            raise

    async def _finish(self, info: SessionInfo) -> None:
        if info.closed == "parked":
            await self.submit(info.id, Submission(Resume(automatic=True)))
        await self._supervisor(info.id, unfinished=True).rest.get()

    def _connected(self) -> Store:
        self._check("any")
        return self.store

    def _check(self, session_id: str) -> trio.Nursery:
        require_trio()
        check_session_id(session_id)
        if self._block is None:
            raise ConfigError("enter the host first: async with harness.Host(...) as host")
        if self._nursery is None or self._death:
            raise SessionClosed(self._death or "this host has left, and accepts no more calls")
        return self._nursery

    async def _command(self, session_id: str, command: Command) -> bool:
        self._check(session_id)
        await self._context.backlog.acquire()
        try:
            supervisor = self._supervisor(session_id)
        except SessionClosed:
            self._context.backlog.release()
            raise
        if command != "detach":  # The supervisor may be the one that is just detaching the session.
            self._recovery.ignored.discard(session_id)
        return await supervisor.enqueue(command).get()

    def _supervisor(self, session_id: str, *, unfinished: bool = False) -> SessionSupervisor:
        nursery = self._check(session_id)
        if session_id not in self._supervisors:
            self._recovery.ignored.discard(session_id)
            events = self._broadcaster(session_id)
            supervisor = SessionSupervisor(self._context, session_id, events, unfinished=unfinished)
            self._supervisors[session_id] = supervisor
            # A session outlives the request that opened it, so it takes none of its context variables.
            self._variables.copy().run(nursery.start_soon, self._supervise, supervisor)
        return self._supervisors[session_id]

    async def _supervise(self, supervisor: SessionSupervisor) -> None:
        try:
            await supervisor.run()
        except BaseException as caught:
            if must_pass(caught):
                raise
            supervisor.fail(error := as_exception(caught))
            if not isinstance(error, SessionBusy | SessionNotFound):
                trace = None if isinstance(error, HarnessError) else error
                logger.error("session %s failed: %s", supervisor.id, message_of(error), exc_info=trace)
        finally:
            del self._supervisors[supervisor.id]
            supervisor.fail(SessionClosed(self._death or f"the host of session {supervisor.id} has left"))

    def _broadcaster(self, session_id: str) -> EventBroadcaster:
        return self._broadcasters.setdefault(session_id, EventBroadcaster())

    def _end_streams(self) -> None:
        for broadcaster in list(self._broadcasters.values()):
            broadcaster.end(SessionClosed(self._death) if self._death else None)

    async def _config_for(self, session_id: str, metadata: Metadata) -> AgentConfig:
        if not isinstance(agent := await self._agent_for(session_id, metadata), Agent):
            raise ConfigError(f"agent_for must return a harness.Agent, not {agent!r:.80}")
        return evolve(agent.config, program=self._program)
