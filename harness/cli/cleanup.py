"""`harness stop` and `harness rm`."""

import re
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from functools import partial

import click
import trio

import harness
from harness import deletion
from harness.cli.finding import short_id
from harness.cli.metadata import metadata_option
from harness.cli.options import store_option
from harness.cli.send import to_owner
from harness.cli.terminal import complain, exit_code
from harness.core.calls import operations
from harness.core.state import State
from harness.errors import (
    ConfigError,
    HarnessError,
    ServiceUnavailable,
    SessionBusy,
    SessionNotFound,
)
from harness.logs.locking import lock_log
from harness.logs.queries import replay
from harness.methods import Submission
from harness.operations.local import LocalOperations
from harness.protocols import OperationManager, Store
from harness.records.inputs import HardStop
from harness.records.listing import SessionEntry
from harness.tools.subagent import child_id
from harness.util.connections import Shared

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_worker = click.option(
    "--worker",
    metavar="URL",
    help="The worker that runs the session's commands, or any other if that one is gone.",
)


@click.command()
@click.argument("session", metavar="ID")
@_worker
@store_option
@short_id("session")
def stop(session: str, worker: str | None, store: Store) -> None:
    """Stop a running session, or the calls that a crashed or detached one left. It can still be resumed."""
    try:
        count = trio.run(_stop, store, session, worker)
    except ServiceUnavailable as error:
        complain(f"{error}. The stop is logged, but commands may run on: repeat it when the worker is back.")
    else:
        click.echo(f"session {session} is stopped; {count} call{'s' * (count != 1)} had not ended", err=True)


def _parse_age(_context: object, _parameter: object, text: str | None) -> timedelta | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,6})([smhdw])", text.strip())):
        raise click.BadParameter(f"{text!r:.80} is not an age such as 90m, 12h, 30d or 8w")
    return timedelta(**{_UNITS[found[2]]: int(found[1])})


@click.command()
@click.argument("sessions", metavar="[ID]...", nargs=-1)
@click.option(
    "--older-than",
    metavar="AGE",
    callback=_parse_age,
    help="Delete the sessions that have rested this long, such as 30d, and print their ids. "
    "One that has work left, or waits for something, is kept.",
)
@metadata_option("With --older-than, only sessions with this metadata.")
@click.option("--dry-run", is_flag=True, help="With --older-than, only print the ids.")
@_worker
@store_option
def rm(
    sessions: tuple[str, ...],
    older_than: timedelta | None,
    metadata: dict[str, str],
    dry_run: bool,
    worker: str | None,
    store: Store,
) -> int:
    """Delete sessions with their images and subagents, and end their commands. Forks are kept."""
    if bool(sessions) == (older_than is not None):
        raise click.UsageError("give either the ids of sessions, or --older-than")
    if sessions and (metadata or dry_run):
        raise click.UsageError("--meta and --dry-run go only with --older-than")
    return trio.run(_remove, store, sessions, older_than, metadata, dry_run, worker)


async def _stop(store: Store, session_id: str, worker: str | None) -> int:
    state = await replay(store, session_id)
    count = len(state.calls) + len(state.servers)
    if deletion.has_work(state):
        try:
            await _stop_hard(store, session_id, worker)
        except SessionBusy:
            logged = await to_owner(store, session_id, Submission(HardStop("harness stop", servers=True)))
            # The owner may have died before it had finished the stop.
            if not logged or (await replay(store, session_id, state)).lifecycle.phase == "stopping":
                await _stop(store, session_id, worker)
    return count


def _manager(state: State, given: str | None) -> deletion.Manager:
    url = given or str((state.setup.launch or {}).get("worker", ""))
    return harness.Worker(url) if url else LocalOperations()


async def _stop_hard(store: Store, session_id: str, worker: str | None) -> None:
    async with (
        AsyncExitStack() as stack,
        lock_log(await Shared(store).enter(stack), session_id, create=False) as log,
    ):
        children = [
            child_id(session_id, op.key) for _, op in operations(log.state) if op.type.startswith("agent:")
        ]
        await deletion.stop_without_agent(
            log, _manager(log.state, worker), "harness stop", harness.Settings()
        )
    for child in children:
        with suppress(SessionNotFound):
            await _stop(store, child, worker)


async def _remove(
    store: Store,
    sessions: Sequence[str],
    older_than: timedelta | None,
    metadata: dict[str, str],
    dry_run: bool,
    worker: str | None,
) -> int:
    code = 0
    async with AsyncExitStack() as stack:
        store = await Shared(store).enter(stack)
        manager_for = partial(_reachable_manager, worker)
        old = [] if older_than is None else await deletion.old_sessions(store, older_than, metadata)
        chosen: list[str | SessionEntry] = [*dict.fromkeys(sessions), *old]
        for each in chosen:
            try:
                if isinstance(each, str):
                    await deletion.delete(store, each, manager_for)
                elif dry_run or await deletion.delete_unchanged(store, each, manager_for):
                    click.echo(each.id)
            except HarnessError as error:
                complain(str(error))
                code = exit_code(error)
    return code


async def _reachable_manager(
    given: str | None, state: State, route: Sequence[str]
) -> Shared[OperationManager]:
    """A session that rests has often outlived its worker, which must not keep it from being deleted."""
    if not (given or deletion.has_work(state)):
        try:
            async with AsyncExitStack() as stack:
                if isinstance(manager := _manager(state, None), harness.Worker):
                    await stack.enter_async_context(manager.connect())
        except ConfigError as error:
            complain(f"{error}. Any output that it has saved for the session stays there.")
            return Shared(LocalOperations())
    return Shared(_manager(state, given))
