"""`harness stop` and `harness rm`."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, suppress
from pathlib import Path

import click
import trio
from attrs import evolve

import harness
from harness.actors.runtime import OpenOptions, open_runtime
from harness.cli.options import store_option
from harness.cli.send import to_owner
from harness.cli.terminal import complain, exit_code
from harness.config import AgentConfig
from harness.core.calls import operations
from harness.core.state import State
from harness.errors import (
    HarnessError,
    LogError,
    ServiceUnavailable,
    SessionBusy,
    SessionNotFound,
    StorageError,
)
from harness.logs.locking import lock_log
from harness.logs.queries import replay
from harness.methods import Submission
from harness.operations.directories import remove_session
from harness.operations.local import LocalOperations
from harness.protocols import Commit, OperationManager, Store
from harness.records.inputs import HardStop
from harness.tools.registry import workspace_tools
from harness.tools.subagent import child_id, child_prefix
from harness.util.connections import Shared

_worker = click.option(
    "--worker",
    metavar="URL",
    help="The worker that runs the session's commands, or any other if that one is gone.",
)


@click.command()
@click.argument("session", metavar="ID")
@_worker
@store_option
def stop(session: str, worker: str | None, store: Store) -> None:
    """Stop a running session, or the calls that a crashed or detached one left. It can still be resumed."""
    try:
        count = trio.run(_stop, store, session, worker)
    except ServiceUnavailable as error:
        complain(f"{error}. The stop is logged, but commands may run on: repeat it when the worker is back.")
    else:
        click.echo(f"session {session} is stopped; {count} call{'s' * (count != 1)} had not ended", err=True)


@click.command()
@click.argument("sessions", metavar="ID...", nargs=-1, required=True)
@_worker
@store_option
def rm(sessions: tuple[str, ...], worker: str | None, store: Store) -> int:
    """Delete sessions with their images and subagents, and end their commands. Forks are kept."""
    code = 0
    for session in dict.fromkeys(sessions):
        try:
            trio.run(_remove, store, session, worker)
        except HarnessError as error:
            complain(str(error))
            code = exit_code(error)
    return code


async def _stop(store: Store, session_id: str, worker: str | None) -> int:
    state = await replay(store, session_id)
    count = len(state.calls) + len(state.servers)
    if count or _may_have_processes(state):
        try:
            await _stop_hard(store, session_id, worker)
        except SessionBusy:
            logged = await to_owner(store, session_id, Submission(HardStop("harness stop", servers=True)))
            # The owner may have died before it had finished the stop.
            if not logged or (await replay(store, session_id, state)).lifecycle.phase == "stopping":
                await _stop(store, session_id, worker)
    return count


def _may_have_processes(state: State) -> bool:
    """Only closing at rest ends the processes that `cmd &` started."""
    return state.closed in (None, "detached", "parked", "failed") or bool(state.servers)


def _worker_of(state: State, given: str | None) -> str:
    return given or str((state.setup.launch or {}).get("worker", ""))


async def _stop_hard(store: Store, session_id: str, worker: str | None) -> None:
    shared = Shared(store)
    async with (
        AsyncExitStack() as stack,
        lock_log(await shared.enter(stack), session_id, create=False) as log,
    ):
        state, url = log.state, _worker_of(log.state, worker)
        children = [
            child_id(session_id, op.key) for _, op in operations(state) if op.type.startswith("agent:")
        ]
        config = AgentConfig(
            model=state.model,
            resolve_model=harness.model,
            store=shared,
            operations=Shared[OperationManager](harness.Worker(url) if url else LocalOperations()),
            workspace=Path(state.setup.workspace if os.path.isdir(state.setup.workspace) else "."),
            tools=workspace_tools(),
        )
        options = OpenOptions(stop=HardStop("harness stop", servers=True))
        try:
            async with open_runtime(config, log, options):
                pass
        except ServiceUnavailable:
            async with open_runtime(config, log, evolve(options, offline=True)):
                pass
            raise
    for child in children:
        with suppress(SessionNotFound):
            await _stop(store, child, worker)


async def _remove(store: Store, session_id: str, worker: str | None) -> None:
    """Writes to no log, so it works on a full disk and on a damaged log."""
    state, damaged = await _readable_state(store, session_id)
    running = damaged or _may_have_processes(state) or any(call.started for call in state.calls.values())
    if running and state.seq and _worker_of(state, worker):
        await _stop_copy(store, session_id, state.seq, worker)
    nonces = {state.nonce} | (_nonces_in_file(store, session_id) if damaged else set())
    await store.delete(session_id)
    for nonce in filter(None, nonces):
        await remove_session(f"{session_id}/{nonce}")
    for info in await store.sessions():
        if info.id.startswith(child_prefix(session_id)):
            with suppress(SessionNotFound):
                if (await _readable_state(store, info.id))[0].parent == session_id:
                    await _remove(store, info.id, worker)


async def _readable_state(store: Store, session_id: str) -> tuple[State, bool]:
    """Return the state up to any damage, and whether there is some."""
    state = State()
    try:
        return await replay(store, session_id, state), False
    except LogError:
        return state, True


def _nonces_in_file(store: Store, session_id: str) -> set[str]:
    """The record that holds the nonce may be the damaged one, but every operation's key repeats it."""
    if not isinstance(store, harness.FileStore):
        return set()
    key = re.compile(rb'"key":"%b/([\w-]+)/' % re.escape(session_id.encode()))
    with open(store.path / f"{session_id}.jsonl", "rb") as file:
        return {nonce.decode() for line in file for nonce in key.findall(line)}


async def _stop_copy(store: Store, session_id: str, last_seq: int, worker: str | None) -> None:
    """End a session's commands on its worker, by stopping a copy in memory."""

    async def readable() -> AsyncIterator[Commit]:
        with suppress(LogError):
            async with aclosing(store.read(session_id)) as commits:
                async for commit in commits:
                    if commit.seq + len(commit.records) - 1 <= last_seq:
                        yield commit

    async with AsyncExitStack() as stack:
        with suppress(StorageError):  # Raised only to the holder of the lock, unlike `SessionBusy`.
            owner = await store.acquire(session_id, create=False)
            stack.push_async_callback(store.release, owner)
        await (copy := harness.MemoryStore()).create(session_id, readable())
        await _stop_hard(copy, session_id, worker)
