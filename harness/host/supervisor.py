"""One session's place in a host.

- One task opens the session, hands it errands in order, and closes it. So no input meets a session that is
  closing: it waits in the queue for the next visit.
- Callers only wait for a `Promise`, so cancelling one changes nothing.
- A session that was closed at rest is opened only for something new. Opening it lifts a stop or a failure,
  which a redelivery or a refused input must not do.
"""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Generic, Literal, TypeAlias, TypeVar, get_args

import trio
from attrs import define, field, frozen

from harness.actors.assembly import replay
from harness.actors.inbox import SURELY_FITS, check_call, check_fits
from harness.actors.models import Models
from harness.agent import Agent
from harness.core.fold import apply
from harness.core.items import content_tokens
from harness.core.results import Result, result_of
from harness.core.state import State
from harness.errors import ConfigError, InputError, ModelError, SessionClosed, SessionNotFound
from harness.output import Output
from harness.protocols import Store, Tool
from harness.records.inputs import Approval, Cancel, HardStop, Input, Message
from harness.records.log import Created, Fork, Rest
from harness.session import Session
from harness.wiring import Parts, open_session

T = TypeVar("T")
Order: TypeAlias = Input | Literal["resume", "detach"]

RESTS = get_args(Rest)
READERS = 16
"""How many logs are read at once to see whether they need opening."""

log = logging.getLogger("harness.host")


class Promise(Generic[T]):
    def __init__(self) -> None:
        self._settled = trio.Event()
        self._outcome: T | Exception

    def settle(self, outcome: T | Exception) -> None:
        self._outcome = outcome
        self._settled.set()

    @property
    def awaited(self) -> bool:
        return self._settled.statistics().tasks_waiting > 0

    async def get(self) -> T:
        await self._settled.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


@frozen
class Rested:
    result: Result
    state: State
    output: Output | None


@frozen
class Wanted:
    """The session must be opened."""

    agent: Agent
    state: State


@define(kw_only=True)
class House:
    """What the seats of one host share."""

    store: Store
    agent_for: Callable[[str], Awaitable[Agent]]
    deps_for: Callable[[str], Awaitable[object]]
    patience: float
    slots: trio.CapacityLimiter
    backlog: trio.Semaphore
    """Taken for each errand, and given back with its answer."""
    opened: Callable[[str], None]
    readers: trio.CapacityLimiter = field(factory=lambda: trio.CapacityLimiter(READERS))


class Seat:
    def __init__(self, house: House, session_id: str) -> None:
        self.id, self._house = session_id, house
        self.session: Session | None = None
        self.rest = Promise[Rested]()
        """Of the visit that is under way, or else of the next."""
        self._errands: deque[tuple[Order, Promise[bool]]] = deque()
        self._idling = trio.CancelScope()

    @property
    def wanted(self) -> bool:
        return bool(self._errands)

    def order(self, order: Order) -> Promise[bool]:
        self._errands.append((order, answer := Promise[bool]()))
        self._idling.cancel()
        return answer

    async def visit(self) -> None:
        """Serve errands until the session has closed. The caller passes an exception on to `fail`."""
        outcome = await self._visit()
        rest, self.rest = self.rest, Promise()
        rest.settle(outcome)

    def fail(self, error: Exception) -> None:
        while self._errands:
            self._answer(False if self._errands[0][0] == "detach" else error)
        rest, self.rest = self.rest, Promise()
        rest.settle(error)

    async def _visit(self) -> Rested | Exception:
        slots = self._house.slots
        found = await self._look()
        if not isinstance(found, Wanted):
            return found
        if slots.available_tokens:
            async with slots:
                return await self._open(found)
        del found  # Any number may be waiting, so they hold nothing. The log may also change meanwhile.
        async with slots:
            found = await self._look()
            return await self._open(found) if isinstance(found, Wanted) else found

    async def _look(self) -> Wanted | Rested | Exception:
        """Do all that needs no open session."""
        house = self._house
        if self._errands and self._errands[0][0] == "detach":
            self._answer(False)
            return self._detached()
        async with house.readers:
            state = await self._read()
        agent = await house.agent_for(self.id)
        if not state.seq and (refusal := await _refusal(state, agent, self._next_payload())):
            self._answer(refusal)
            return SessionNotFound(f"no session {self.id}: its first message was refused")
        if state.closed and state.closed in RESTS:
            await self._answer_from_log(state, agent)
            if not self._errands:
                return Rested(result_of(self.id, state, state.closed), state, agent._parts.output)
        return Wanted(agent, state)

    async def _read(self) -> State:
        try:
            parent = await parent_of(self._house.store, self.id)
        except SessionNotFound as error:
            while self._errands and not isinstance(self._next_payload(), Message):
                self._answer(False if self._errands[0][0] == "detach" else error)
            if self._errands:
                return State()
            raise
        if parent:
            raise ConfigError(f"session {self.id} is a subagent's, and only session {parent} runs it")
        return await replay(self._house.store, self.id)

    async def _answer_from_log(self, state: State, agent: Agent) -> None:
        """Answer errands up to the first that has something to log."""
        while self._errands and (order := self._errands[0][0]) != "resume":
            if order == "detach":
                self._answer(False)
            elif order.id in state.input_ids:
                # What a reader sees need not be durable yet. Taking the lock makes it so.
                owner = await self._house.store.acquire(self.id, create=False)
                await self._house.store.release(owner)
                self._answer(False)
            elif isinstance(order.payload, HardStop) and state.closed in ("done", "stopped"):
                self._answer(False)
            elif refusal := await _refusal(state, agent, order.payload):
                self._answer(refusal)
            else:
                return

    async def _open(self, wanted: Wanted) -> Rested | Exception:
        house, agent = self._house, wanted.agent
        deps = await house.deps_for(self.id)
        first = self._next_payload()
        stop = first if isinstance(first, HardStop) else None
        try:
            with suppress(ModelError):  # The result says so too.
                async with open_session(
                    agent._parts,
                    self.id,
                    deps=deps,
                    create=isinstance(first, Message),
                    store=house.store,
                    stop=stop,
                    patience=lambda: house.patience,
                    known=wanted.state,
                ) as session:
                    self.session = session
                    house.opened(self.id)
                    await (self._see_off(session) if stop else self._serve(session))
        finally:
            self.session = None
        result = session.snapshot
        if result.status == "detached":
            return self._detached()
        if result.status == "failed":
            log.error("the model of session %s failed: %s", self.id, result.reason)
        return Rested(result, session._post.state, agent._parts.output)

    async def _serve(self, session: Session) -> None:
        while not session._board.ended.is_set():
            await trio.lowlevel.checkpoint_if_cancelled()
            if self._errands:
                # A host that leaves lets this finish, so that `SessionClosed` means "not logged".
                with trio.CancelScope(shield=True):
                    await self._run(session, self._errands[0][0])
            elif session.snapshot.status == "working":
                with trio.CancelScope() as self._idling:
                    await session._board.changed()
            else:
                return

    async def _run(self, session: Session, order: Order) -> None:
        if order == "resume":
            self._answer(True)
        elif order == "detach":
            await session.detach(self._house.patience)
            self._answer(True)
        else:
            try:
                new = await session._post.submit(order)
            except (InputError, ConfigError) as error:
                self._answer(error)
            else:
                if new and isinstance(order.payload, HardStop):
                    await self._see_off(session)
                else:
                    self._answer(new)

    async def _see_off(self, session: Session) -> None:
        """It is stopping, and would log a message without ever answering it."""
        with trio.CancelScope(shield=True):
            await session._post.leave(None)
        self._answer(session._board.error or True)

    def _next_payload(self) -> object:
        return getattr(self._errands[0][0], "payload", None) if self._errands else None

    def _detached(self) -> SessionClosed:
        return SessionClosed(f"session {self.id} was detached from this host")

    def _answer(self, outcome: bool | Exception) -> None:
        _, answer = self._errands.popleft()
        if isinstance(outcome, Exception) and not answer.awaited:
            log.warning("an input to session %s failed after its sender had left: %s", self.id, outcome)
        answer.settle(outcome)
        self._house.backlog.release()


async def _refusal(state: State, agent: Agent, payload: object) -> InputError | None:
    """What the session's Inbox would say, if it were opened."""
    try:
        if isinstance(payload, Cancel | Approval):
            check_call(state, payload)
        elif isinstance(payload, Message):
            with suppress(ConfigError):  # The log names a model that this agent lacks: opening mends that.
                await _check_size(state, agent._parts, content_tokens(payload.content))
    except InputError as error:
        return error
    return None


async def _check_size(state: State, parts: Parts, tokens: int) -> None:
    """By today's agent, as opening would. Tools that need a connection are not counted."""
    unread = state.context.undelivered_tokens
    if tokens + unread <= SURELY_FITS:
        return
    today, models = State(), Models(parts.resolve_model, parts.settings)
    apply(today, parts.setup([tool for tool in parts.tools if isinstance(tool, Tool)]), 0)
    model = state.model if state.setup.model == today.model and not state.private_model else today.model
    await models.describe(model)
    check_fits(today, models.window(model), tokens, unread)


async def parent_of(store: Store, session_id: str) -> str:
    """The session that runs this one as a subagent, if any. A fork of a subagent's is its own master."""
    parent = ""
    async with aclosing(store.read(session_id)) as commits:
        async for commit in commits:
            for record in commit.records:
                if isinstance(record, Created | Fork):
                    parent = record.parent if isinstance(record, Created) else ""
            if not parent:
                break
    return parent
