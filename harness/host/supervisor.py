"""Runs one session for a host.

- One task opens the session, gives it commands in order, and closes it. So no input meets a session that is
  closing: it waits in the queue for the next opening.
- The lock comes first. The program's functions are called, and its tools connected, only for a session that
  this host owns.
- While another process has the lock, commands go to that process, one at a time and so in order.
- Callers only wait for a `Future`, so cancelling one changes nothing.
"""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from functools import partial
from typing import Literal, TypeAlias

import trio
from attrs import evolve, field

from harness.actors.runtime import OpenOptions, SessionRuntime, open_runtime
from harness.config import AgentConfig
from harness.core.admission import is_redundant
from harness.core.results import Result, result_of
from harness.core.state import State
from harness.core.wait_state import is_due
from harness.errors import (
    ConfigError,
    HarnessError,
    ServiceUnavailable,
    SessionBusy,
    SessionClosed,
    SessionNotFound,
)
from harness.logs.abilities import relay_of
from harness.logs.events import EventBroadcaster
from harness.logs.forwarding import Forwarding
from harness.logs.letters import AtRest
from harness.logs.locking import LockedLog, lock_log
from harness.logs.queries import parent_of, replay, resting_result
from harness.methods import Submission
from harness.output import Output
from harness.protocols import Relay, Store
from harness.records.classes import define, frozen
from harness.records.inputs import HardStop, Input, Message, Payload
from harness.records.metadata import Metadata
from harness.util.future import Future
from harness.util.sources import SystemSources

Command: TypeAlias = Submission | Literal["detach"]
Lock: TypeAlias = Callable[[], Awaitable[LockedLog]]

READERS = 16
"""How many logs are read at once outside an open session."""

logger = logging.getLogger("harness.host")


@frozen
class Rested:
    result: Result
    state: State
    output: Output | None


@define(kw_only=True)
class HostContext:
    """The parts that all supervisors of one host share."""

    store: Store
    config_for: Callable[[str, Metadata], Awaitable[AgentConfig]]
    deps_for: Callable[[str, Metadata], Awaitable[object]]
    detach_timeout: float
    slots: trio.CapacityLimiter
    backlog: trio.Semaphore
    """Acquired for each command, and released when it is answered."""
    readers: trio.CapacityLimiter = field(factory=lambda: trio.CapacityLimiter(READERS))


class SessionSupervisor:
    def __init__(
        self, host: HostContext, session_id: str, events: EventBroadcaster, *, unfinished: bool
    ) -> None:
        self.id, self._host, self._events = session_id, host, events
        self.rest = Future[Rested]()
        """Resolves when the current opening ends, or else the next."""
        self._unfinished = unfinished
        """The session is known to have work left, so there is no point in reading it without the lock."""
        self._commands: deque[tuple[Command, Future[bool]]] = deque()
        self._idle = trio.CancelScope()
        self._wanted = False
        """Someone wants `rest` even if the session is another process's."""
        self._forwarded: Forwarding | None = None
        """The attempt to give the first command to another process, if there was one."""

    def follow(self) -> Future[Rested]:
        """`rest`, whichever process runs the session."""
        self._wanted = True
        return self.rest

    def enqueue(self, command: Command) -> Future[bool]:
        self._commands.append((command, answer := Future[bool]()))
        self._idle.cancel()
        return answer

    async def run(self) -> None:
        """Serve commands until there are none, and the session has closed."""
        while True:
            outcome = await self._run_once()
            if isinstance(outcome, Rested) and outcome.result.status == "copied" and self.rest.awaited:
                continue  # Its only input was refused, and a fork has no result until it has run.
            self._resolve_rest(outcome)
            if not self._commands:
                return

    def fail(self, error: Exception) -> None:
        while self._commands:
            self._answer(False if self._commands[0][0] == "detach" else error)
        self._resolve_rest(error)

    async def _run_once(self) -> Rested | Exception:
        if self._commands and self._commands[0][0] == "detach":
            self._answer(False)
            return self._detached()
        if not self._unfinished and (rested := await self._read_unlocked()) and not self._commands:
            return rested
        self._unfinished = False
        async with AsyncExitStack() as stack:
            if not isinstance(log := await self._lock_or_forward(partial(self._lock, stack)), LockedLog):
                return log
            self._refuse_subagent(log.state.parent)
            answers = list(self._answers_from_log(log.state))
            opens = len(answers) < len(self._commands) or (log.state.seq and _has_work(self.id, log.state))
            if not opens:  # A caller may want the lock next, such as to delete what it has stopped.
                await log.release()
            for answer in answers:
                self._answer(answer)
            if opens:
                return await self._open(log)
        return await self._rested(log.state) or SessionNotFound(f"there is no session {self.id}")

    async def _lock(self, stack: AsyncExitStack) -> LockedLog:
        """Take a slot and the lock until `stack` closes, or take neither."""
        async with AsyncExitStack() as both:
            await both.enter_async_context(self._host.slots)
            create = any(isinstance(_payload(command), Message) for command, _ in self._commands)
            log = await both.enter_async_context(lock_log(self._host.store, self.id, create=create))
            stack.push_async_exit(both.pop_all())
        return log

    async def _lock_or_forward(self, lock: Lock) -> LockedLog | Rested | Exception:
        """Serve the commands and the waiters through the session's owner, until this host can be that."""
        try:
            return await lock()
        except SessionBusy as error:
            if not (relay := relay_of(self._host.store)):
                raise
            busy = error
        while self._commands or self._wanted:
            if not self._commands:
                outcome = await self._wait_elsewhere(relay, lock)
            elif (command := self._commands[0][0]) == "detach":
                self._answer(False)
                return self._detached()
            else:
                outcome = await self._forward(command, relay, lock)
            if outcome:
                return outcome
        return busy

    async def _forward(self, command: Submission, relay: Relay, lock: Lock) -> LockedLog | None:
        item = Input(command.input_id or SystemSources().new_id(), command.payload)
        self._commands[0] = evolve(command, input_id=item.id), self._commands[0][1]
        forwarding = Forwarding(self._host.store, relay, self.id, item, unique=not command.input_id)
        self._forwarded = forwarding
        await forwarding.run(lock)
        if (outcome := forwarding.outcome()) is not None:
            self._answer(outcome)
        return forwarding.log

    async def _wait_elsewhere(self, relay: Relay, lock: Lock) -> LockedLog | Rested | None:
        """`None` if a command has come, or the session is at work again."""
        forwarding = Forwarding(self._host.store, relay, self.id, None)
        with trio.CancelScope() as self._idle:
            await forwarding.run(lock)
        if forwarding.log or not isinstance(rest := forwarding.answer, AtRest):
            return forwarding.log
        async with self._host.readers:
            state = await replay(self._host.store, self.id)
        output = (await self._host.config_for(self.id, state.metadata)).output
        if self._commands or (state.seq != rest.seq and not resting_result(self.id, state)):
            return None
        return Rested(resting_result(self.id, state) or result_of(self.id, state, rest.status), state, output)

    async def _read_unlocked(self) -> Rested | None:
        """Waiting for a session that rests takes neither a slot nor the lock."""
        async with self._host.readers:
            try:
                self._refuse_subagent(await parent_of(self._host.store, self.id))
                state = State() if self._commands else await replay(self._host.store, self.id)
            except SessionNotFound:
                if not self._commands:
                    raise
                return None
        return None if _has_work(self.id, state) else await self._rested(state)

    async def _rested(self, state: State) -> Rested | None:
        if not (result := resting_result(self.id, state)):
            return None
        return Rested(result, state, (await self._host.config_for(self.id, state.metadata)).output)

    def _refuse_subagent(self, parent: str) -> None:
        if parent:
            raise ConfigError(f"session {self.id} is a subagent's, and only session {parent} runs it")

    def _answers_from_log(self, state: State) -> Iterator[bool | Exception]:
        """For the commands up to the first that needs the session open. Locking made the log durable."""
        if state.seq and not resting_result(self.id, state):
            return
        for command, _ in self._commands:
            if command == "detach" or is_redundant(state, command.input_id, command.payload):
                yield False
            elif not (state.seq or isinstance(command.payload, Message)):
                yield SessionNotFound(f"there is no session {self.id}")
            else:
                return

    async def _open(self, log: LockedLog) -> Rested | Exception:
        host = self._host
        first = _payload(self._commands[0][0]) if self._commands else None
        metadata = first.metadata if isinstance(first, Message) and not log.state.seq else log.state.metadata
        config = await host.config_for(self.id, metadata)
        options = OpenOptions(
            metadata=metadata,
            deps=await host.deps_for(self.id, metadata),
            resume=first is None and log.state.closed == "copied",
            stop=first if isinstance(first, HardStop) else None,
            detach_timeout=lambda: host.detach_timeout,
            events=self._events,
        )
        try:
            runtime = await self._run(config, log, options)
        except ServiceUnavailable as outage:
            if self._commands and not log.released:
                oldest = self._commands[0]
                await self._run(config, log, evolve(options, offline=True))
                if self._commands and self._commands[0] is not oldest:
                    return outage  # The commands that are left get an opening of their own.
            raise
        result = runtime.result
        if not result.seq:
            return SessionNotFound(f"there is no session {self.id}: its first message was refused")
        if result.status == "detached":
            return self._detached()
        if result.status == "failed" and runtime.state.lifecycle.halt_seq > runtime.found_seq:
            error = runtime.failure()
            trace = None if isinstance(error, HarnessError) else error
            if runtime.state.lifecycle.phase == "parked":
                logger.warning("session %s is parked: %s", self.id, result.reason, exc_info=trace)
            else:
                logger.error("the model of session %s failed: %s", self.id, result.reason, exc_info=trace)
        return Rested(result, runtime.state, config.output)

    async def _run(self, config: AgentConfig, log: LockedLog, options: OpenOptions) -> SessionRuntime:
        # The opening itself logs a stop, so a host that is leaving lets it finish, as it does any input.
        with trio.CancelScope(shield=bool(options.stop)):
            async with open_runtime(config, log, options) as runtime:
                await (
                    self._wait_for_stop(runtime)
                    if options.stop
                    else self._serve(runtime, offline=options.offline)
                )
        return runtime

    async def _serve(self, runtime: SessionRuntime, *, offline: bool) -> None:
        while not runtime.ended.is_set():
            await trio.lowlevel.checkpoint_if_cancelled()
            if runtime.stopping:  # For another process. A message would be logged but never answered.
                await runtime.changed()
            elif self._commands:
                # A host that is leaving lets this finish, so that `SessionClosed` means "not logged".
                with trio.CancelScope(shield=True):
                    await self._obey(runtime, self._commands[0][0])
                if runtime.result.seq == runtime.found_seq and not runtime.working:
                    return  # The input was refused, so the next one may need no opening.
            elif runtime.working and not offline:
                with trio.CancelScope() as self._idle:
                    await runtime.changed()
            else:
                return

    async def _obey(self, runtime: SessionRuntime, command: Command) -> None:
        if command == "detach":
            await runtime.close(self._host.detach_timeout)
            return self._answer(True)
        try:
            new = await runtime.submit(command)
        except Exception as error:
            if runtime.ended.is_set():
                raise
            return self._answer(error)
        if new and isinstance(command.payload, HardStop):
            return await self._wait_for_stop(runtime)
        return self._answer(new)

    async def _wait_for_stop(self, runtime: SessionRuntime) -> None:
        """A message taken before the stop has finished would be logged but never answered."""
        await runtime.close()
        self._answer(True)

    def _detached(self) -> SessionClosed:
        return SessionClosed(f"session {self.id} was detached from this host")

    def _resolve_rest(self, outcome: Rested | Exception) -> None:
        rest, self.rest, self._wanted = self.rest, Future(), False
        rest.resolve(outcome)

    def _answer(self, outcome: bool | Exception) -> None:
        _, answer = self._commands.popleft()
        if self._forwarded:
            outcome, self._forwarded = self._forwarded.conclude(outcome), None
        if isinstance(outcome, Exception) and not answer.awaited:
            logger.warning("an input to session %s failed after its sender had left: %s", self.id, outcome)
        answer.resolve(outcome)
        self._host.backlog.release()


def _has_work(session_id: str, state: State) -> bool:
    return not resting_result(session_id, state) or is_due(state, SystemSources().now())


def _payload(command: Command) -> Payload | None:
    return None if command == "detach" else command.payload
