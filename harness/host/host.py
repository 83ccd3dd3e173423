"""The handle that a service holds."""

import inspect
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial
from types import TracebackType
from typing import Self, TypeAlias

import trio
from attrs import evolve

from harness.agent import Agent, StoreSource, earlier_answer, store_from
from harness.core.results import Result
from harness.errors import (
    ConfigError,
    HarnessError,
    InputError,
    ModelError,
    SessionBusy,
    SessionClosed,
    SessionNotFound,
)
from harness.host.follower import Audience, Follower
from harness.host.recovery import Rounds
from harness.host.recovery import is_transient as is_transient
from harness.host.supervisor import House, Order, Rested, Seat, log
from harness.protocols import Store
from harness.records.inputs import Approval, Cancel, HardStop, Input, Message, Payload
from harness.records.log import check_session_id
from harness.session import Content, check_input_id, check_reason, message_parts
from harness.util.checks import check_position
from harness.util.exceptions import ungrouped, unwrap_group
from harness.util.loops import AWAITER, require_trio
from harness.util.sources import SystemSources
from harness.wiring import connected

AgentFor: TypeAlias = Callable[[str], Agent | Awaitable[Agent]]

MAX_OPEN = 200
BACKLOG = 10_000
"""Inputs that are accepted and not yet logged. Past it, senders wait."""


class Host:
    """Owns the sessions of `store`. `agent_for` and `deps_for` get a session's id, and may be async.

    It resumes unfinished sessions, on entering and from then on, unless `resume` is off. Leaving detaches
    them, and gives running functions and requests `detach_timeout` seconds. At most `max_open` are open, and
    the rest wait.
    """

    def __init__(
        self,
        store: StoreSource,
        agent_for: AgentFor,
        *,
        deps_for: Callable[[str], object] = lambda session_id: None,
        resume: bool = True,
        max_open: int = MAX_OPEN,
        detach_timeout: float = 30,
    ) -> None:
        for name, function in (("agent_for", agent_for), ("deps_for", deps_for)):
            if not callable(function):
                raise ConfigError(f"{name} must be a function of a session's id, not {function!r:.80}")
        if type(max_open) is not int or max_open < 1:
            raise ConfigError(f"max_open must be a whole number from 1 up, not {max_open!r}")
        if type(detach_timeout) not in (int, float) or not 0 <= detach_timeout <= math.inf:
            raise ConfigError(f"detach_timeout must be a number of seconds, not {detach_timeout!r}")
        self._store, self._agent_for, self._deps_for = store_from(store), agent_for, deps_for
        self._resume, self._max_open, self._patience = resume, max_open, detach_timeout
        self._seats: dict[str, Seat] = {}
        self._audience = Audience(lambda id: self._seats[id].session if id in self._seats else None)
        self._block: AbstractAsyncContextManager[None] | None = None
        self._nursery: trio.Nursery | None = None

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

    async def send(
        self, session_id: str, content: Content, *, input_id: str | None = None, interrupt: bool = False
    ) -> bool:
        """Create or open the session if need be. Returns once durable, and says whether it was new."""
        message = Message(message_parts(content), bool(interrupt))
        return await self._order(session_id, as_input(message, input_id))

    async def approve(self, session_id: str, call: str, *, input_id: str | None = None) -> bool:
        return await self._order(session_id, as_input(Approval(call, True), input_id))

    async def deny(
        self, session_id: str, call: str, reason: str = "", *, input_id: str | None = None
    ) -> bool:
        return await self._order(session_id, as_input(Approval(call, False, check_reason(reason)), input_id))

    async def cancel(
        self, session_id: str, call: str, reason: str = "", *, input_id: str | None = None
    ) -> bool:
        return await self._order(session_id, as_input(Cancel(call, check_reason(reason)), input_id))

    async def stop(self, session_id: str, reason: str = "") -> None:
        """Cancel the request and every call, and return once the session has closed."""
        await self._order(session_id, as_input(HardStop(check_reason(reason)), None))

    async def resume(self, session_id: str) -> None:
        """Go on with a session that failed, reached a limit or was stopped. Returns once it is open."""
        await self._order(session_id, "resume")

    async def detach(self, session_id: str) -> None:
        """Let one session go, as leaving does, so that another process can take it."""
        self._check(session_id)
        if self._resume:
            self._rounds.left_alone.add(session_id)
        if session_id in self._seats:
            await self._order(session_id, "detach")

    async def wait(self, session_id: str, *, input_id: str | None = None) -> Result:
        """Wait until the session rests; an unfinished one is resumed. Raises `ModelError` if it failed.

        With `input_id`, give the answer to that message, even if later ones have been answered.
        """
        self._check(session_id)
        if input_id is not None:
            check_input_id(input_id)
        return await result_for(self._house.store, await self._seat(session_id).rest.get(), input_id)

    def events(self, session_id: str, after: int = 0) -> Follower:
        """The records past `after`, then all that happens until the host leaves, across closes."""
        self._check(session_id)
        return Follower(self._audience, self._house.store, session_id, check_position(after))

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            store: Store = await connected(stack, self._store)
            stack.callback(self._audience.dismiss)
            self._context = copy_context()
            self._house = House(
                store=store,
                agent_for=self._agent,
                deps_for=partial(_ask, self._deps_for),
                patience=self._patience,
                slots=trio.CapacityLimiter(self._max_open),
                backlog=trio.Semaphore(BACKLOG),
                opened=self._audience.wake,
            )
            self._rounds = Rounds(self._house, self._seats, lambda id: self._seat(id).rest.get())
            found = await store.sessions() if self._resume else ()
            with ungrouped():
                async with trio.open_nursery() as self._nursery:
                    if self._resume:
                        self._nursery.start_soon(self._rounds.run, found, self._nursery)
                    try:
                        yield
                    finally:
                        self._nursery.cancel_scope.cancel()
                        self._nursery = None

    def _check(self, session_id: str) -> trio.Nursery:
        require_trio()
        check_session_id(session_id)
        if self._block is None:
            raise ConfigError("enter the host first: async with harness.Host(...) as host")
        if self._nursery is None:
            raise SessionClosed("this host has left, and takes nothing more")
        return self._nursery

    async def _order(self, session_id: str, order: Order) -> bool:
        self._check(session_id)
        await self._house.backlog.acquire()
        try:
            seat = self._seat(session_id)
        except SessionClosed:
            self._house.backlog.release()
            raise
        return await seat.order(order).get()

    def _seat(self, session_id: str) -> Seat:
        nursery = self._check(session_id)
        if session_id not in self._seats:
            self._rounds.left_alone.discard(session_id)
            seat = self._seats[session_id] = Seat(self._house, session_id)
            # A session outlives the request that opened it, so it takes none of its context variables.
            self._context.copy().run(nursery.start_soon, self._keep, seat)
        return self._seats[session_id]

    async def _keep(self, seat: Seat) -> None:
        try:
            await seat.visit()
            while seat.wanted:
                await seat.visit()
        except Exception as caught:
            seat.fail(error := unwrap_group(caught))
            if not isinstance(error, SessionBusy | SessionNotFound):
                trace = None if isinstance(error, HarnessError) else error
                log.error("session %s failed: %s", seat.id, error, exc_info=trace)
        finally:
            del self._seats[seat.id]
            seat.fail(SessionClosed(f"the host of session {seat.id} has left"))

    async def _agent(self, session_id: str) -> Agent:
        if not isinstance(agent := await _ask(self._agent_for, session_id), Agent):
            raise ConfigError(f"agent_for must return a harness.Agent, not {agent!r:.80}")
        return agent


async def _ask(function: Callable[[str], object], session_id: str) -> object:
    """The caller's function runs where its async tools do."""

    async def call() -> object:
        return await made if inspect.isawaitable(made := function(session_id)) else made

    return await AWAITER.get()(call)


def as_input(payload: Payload, input_id: str | None) -> Input:
    return Input(SystemSources().new_id() if input_id is None else check_input_id(input_id), payload)


async def result_for(store: Store, rested: Rested, input_id: str | None) -> Result:
    result = rested.result
    if input_id is not None and input_id != rested.state.last_message:
        if input_id not in rested.state.input_ids:
            raise InputError(f"session {result.session_id} has no input {input_id!r:.80}")
        result = await earlier_answer(store, input_id, result) or result
    if result.status == "failed":
        raise ModelError(result.reason, result.session_id, result.usage)
    if rested.output and result.status == "done":
        with suppress(ValueError):  # Nothing was asked yet, or another agent answered.
            return evolve(result, output=rested.output.parse(result.text))
    return result
