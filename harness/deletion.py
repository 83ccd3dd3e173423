"""Stops and deletes stored sessions, without their agent. `Host.delete` and the command share this code.

A session's log is the only record of its subagents and its operations' directories, so it is deleted last,
and a deletion that was cut short can be repeated. Without those, a resumed session would run its calls a
second time, so a stop is logged before anything is deleted.
"""

import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

from attrs import evolve, field

from harness.actors.runtime import OpenOptions, open_runtime
from harness.config import AgentConfig
from harness.core.fold import apply_commit
from harness.core.state import State
from harness.errors import (
    ConfigError,
    LogError,
    ServiceUnavailable,
    SessionBusy,
    SessionNotFound,
    StorageError,
)
from harness.llm.catalogue import model
from harness.logs.listing import search
from harness.logs.locking import LockedLog, lock_log
from harness.operations.directories import remove_session
from harness.operations.local import LocalOperations
from harness.protocols import Commit, Connectable, Operation, OperationManager, Store
from harness.records.classes import define
from harness.records.inputs import HardStop
from harness.records.listing import SessionEntry, SessionQuery, SessionStatus
from harness.records.log import Fork, check_session_id
from harness.records.metadata import Metadata, check_metadata
from harness.records.settings import Settings
from harness.stores.file import FileStore
from harness.stores.memory import MemoryStore
from harness.tools.registry import workspace_tools
from harness.tools.subagent import Subagent, child_id, child_prefix
from harness.util.checks import check_part
from harness.util.connections import Shared
from harness.util.loops import require_trio

Manager: TypeAlias = OperationManager | Connectable[OperationManager]
ManagerFor: TypeAlias = Callable[[State, Sequence[str]], Awaitable[Shared[OperationManager]]]
"""Takes a session's state, and the types of the operations that lead down to it if it is a subagent."""

REASON = "the session is being deleted"
_NO_RETRIES = Settings(retry_timeout=0)
"""A full disk may be the reason for the deletion, and then waiting does not help."""
FINISHED: frozenset[SessionStatus] = frozenset({"done", "limit_reached", "stopped", "failed", "copied"})


@runtime_checkable
class _KeepsFiles(Protocol):
    async def remove(self, scope: str) -> None: ...


async def delete_session(store: Store, session_id: str, *, operations: Manager | None = None) -> None:
    """Delete a session with its subagents, blobs and saved output, and end its commands. Forks are kept.

    This works on a damaged log and on a full disk. After an error, a crash or a cancellation, the session
    may be stopped and partly deleted: call this again to finish.

    Args:
        store: The store that has the session.
        session_id: The session's id.
        operations: The agent's `operations`, such as a `Worker`, if its commands ran elsewhere.

    Raises:
        SessionNotFound: There is no such session.
        SessionBusy: The session is open. `Host.delete` stops such a session first.
        ServiceUnavailable: The worker cannot be reached.
        StorageError: The store failed.
    """
    require_trio()
    async with AsyncExitStack() as stack:
        store = await Shared(check_part("store", store, "delete", "connect")).enter(stack)
        await delete(store, check_session_id(session_id), _always(operations))


async def delete_old_sessions(
    store: Store,
    older_than: timedelta,
    *,
    metadata: Metadata | None = None,
    operations: Manager | None = None,
) -> list[str]:
    """Delete, as `delete_session` does, the sessions that have not been written for a time.

    A session that is open, has work left, or waits for an approval or anything else is kept. After an error
    or a cancellation, call this again to finish.

    Args:
        store: The store to clean.
        older_than: The least time since a session's last commit.
        metadata: Delete only sessions whose metadata has all of these entries.
        operations: As for `delete_session`.

    Returns:
        The ids of the deleted sessions, without their subagents.

    Raises:
        ConfigError: An argument is invalid.
        ServiceUnavailable: The worker cannot be reached.
        StorageError: The store failed.
    """
    require_trio()
    async with AsyncExitStack() as stack:
        store = await Shared(check_part("store", store, "delete", "connect")).enter(stack)
        manager_for = _always(operations)
        old = await old_sessions(store, older_than, metadata)
        return [entry.id for entry in old if await delete_unchanged(store, entry, manager_for)]


async def old_sessions(store: Store, older_than: timedelta, metadata: Metadata | None) -> list[SessionEntry]:
    if not (isinstance(older_than, timedelta) and older_than >= timedelta(0)):
        raise ConfigError(f"older_than must be a timedelta that is not negative, not {older_than!r:.80}")
    before = time.time() - older_than.total_seconds()
    query = SessionQuery(metadata=check_metadata(metadata), statuses=FINISHED, updated_before=before)
    return [entry for entry in await search(store, query) if entry.wake_at is None]


async def delete_unchanged(store: Store, entry: SessionEntry, manager_for: ManagerFor) -> bool:
    """Delete a session unless it has been opened or written since it was listed, or a call is unfinished."""
    with suppress(SessionBusy, SessionNotFound):
        return await delete(
            store,
            entry.id,
            manager_for,
            only_if=lambda state: (
                (state.seq, state.at) == (entry.last_seq, entry.updated)
                and not (state.calls or state.servers)
            ),
        )
    return False


async def delete(
    store: Store,
    session_id: str,
    manager_for: ManagerFor,
    *,
    only_if: Callable[[State], bool] = lambda state: True,
    route: Sequence[str] = (),
) -> bool:
    """Delete a session if `only_if` accepts its state, read under its lock. Return whether it did."""
    async with AsyncExitStack() as connections, AsyncExitStack() as lock:
        log = await _lock(store, session_id, lock)
        found = await _survey(store, session_id)
        state = found.state
        if not only_if(state):
            return False
        manager = await (await manager_for(state, route)).enter(connections)
        stopped = await _end_work(found, log, manager)
        if log and log.released:
            await _lock(store, session_id, lock)
        if not stopped:  # Files that are left behind do less harm than a call that runs twice.
            await lock.aclose()
            await store.delete(session_id)
        for child, kind in found.children.items():
            with suppress(SessionNotFound):
                is_child = partial(_is_child_of, session_id)
                await delete(store, child, manager_for, only_if=is_child, route=(*route, kind))
        for nonce in found.nonces:
            await remove_session(f"{session_id}/{nonce}")
            if isinstance(manager, _KeepsFiles):
                await manager.remove(f"{session_id}/{nonce}")
    if stopped:
        await store.delete(session_id)
    return True


def has_work(state: State) -> bool:
    """Only closing at rest ends the processes that `cmd &` started."""
    return bool(state.calls or state.servers) or state.closed in (None, "detached", "parked", "failed")


async def stop_without_agent(log: LockedLog, manager: Manager, reason: str, settings: Settings) -> None:
    """Stop a session with the workspace tools alone. If the worker is away, the stop is still logged."""
    workspace = log.state.setup.workspace
    config = AgentConfig(
        model=log.state.model,
        resolve_model=model,
        store=Shared(log.store),
        operations=Shared(manager),
        workspace=Path(workspace if os.path.isdir(workspace) else "."),
        tools=workspace_tools(),
        settings=settings,
    )
    options = OpenOptions(stop=HardStop(reason, servers=True))
    try:
        async with open_runtime(config, log, options):
            pass
    except ServiceUnavailable:
        if not log.released:
            async with open_runtime(config, log, evolve(options, offline=True)):
                pass
        raise


@define
class _Survey:
    """What a log says, up to any damage."""

    store: Store
    id: str
    state: State = field(factory=State)
    children: dict[str, str] = field(factory=dict)
    """The type of the operation that ran each subagent, by the subagent's id."""
    nonces: set[str] = field(factory=set)
    damaged: bool = False


async def _lock(store: Store, session_id: str, stack: AsyncExitStack) -> LockedLog | None:
    """`None` if the log is damaged or the disk full. Then nobody else can open the session either."""
    try:
        log = LockedLog(store, await store.acquire(session_id, create=False))
    except SessionNotFound:
        with suppress(SessionNotFound):  # A store's own deletion may have been cut short, and left blobs.
            await store.delete(session_id)
        raise
    except StorageError:
        return None
    stack.push_async_callback(log.release)
    return log


async def _survey(store: Store, session_id: str) -> _Survey:
    found = _Survey(store, session_id)
    try:
        async with aclosing(store.read(session_id)) as commits:
            async for commit in commits:
                apply_commit(found.state, commit)
                for record in commit.records:
                    if isinstance(record, Operation) and record.type.startswith("agent:"):
                        found.children[child_id(session_id, record.key)] = record.type
                    elif isinstance(record, Fork):
                        found.nonces.clear()
                found.nonces.add(found.state.nonce)
    except (LogError, LookupError, ValueError):
        found.damaged = True
        found.nonces |= _nonces_in_file(store, session_id)
        for info in await store.sessions():  # The log no longer names them all.
            if info.id.startswith(child_prefix(session_id)):
                found.children.setdefault(info.id, "")
    found.nonces.discard("")
    return found


def _nonces_in_file(store: Store, session_id: str) -> set[str]:
    """The record that holds the nonce may be the damaged one, but every operation's key repeats it."""
    if not isinstance(store, FileStore):
        return set()
    key = re.compile(rb'"key":"%b/([\w-]+)/' % re.escape(session_id.encode()))
    with suppress(FileNotFoundError), open(store.path / f"{session_id}.jsonl", "rb") as file:
        return {nonce.decode() for line in file for nonce in key.findall(line)}
    return set()


async def _end_work(found: _Survey, log: LockedLog | None, manager: OperationManager) -> bool:
    """Return whether it is certain that the session will not resume by itself."""
    if not (found.state.seq and has_work(found.state)):
        return True
    last_seq = found.state.seq
    if log and not found.damaged:
        with suppress(StorageError):
            log.state = found.state
            await stop_without_agent(log, manager, REASON, _NO_RETRIES)
            return True

    async def readable() -> AsyncIterator[Commit]:
        with suppress(LogError):
            async with aclosing(found.store.read(found.id)) as commits:
                async for commit in commits:
                    if commit.last_seq <= last_seq:
                        yield commit

    # A worker of release 0.1.0 ends commands only for a stop, so a copy in memory is stopped.
    await (copy := MemoryStore()).create(found.id, readable())
    async with lock_log(copy, found.id, create=False) as copied:
        await stop_without_agent(copied, manager, REASON, _NO_RETRIES)
    return found.damaged


def operations_below(config: AgentConfig, route: Sequence[str]) -> Shared[OperationManager]:
    """The operation manager of the subagent that `route` leads to, or of the nearest agent above it."""
    for kind in route:
        below = (
            tool.config for tool in config.local_tools if isinstance(tool, Subagent) and tool.type == kind
        )
        config = next(below, config)
    return config.operations


def _is_child_of(parent: str, state: State) -> bool:
    return state.parent == parent


def _always(operations: Manager | None) -> ManagerFor:
    shared = Shared(check_part("operations", operations or LocalOperations(), "open", "connect"))

    async def manager_for(state: State, route: Sequence[str]) -> Shared[OperationManager]:
        return shared

    return manager_for
