"""`harness stop` and `harness rm`."""

import os
from contextlib import aclosing, suppress

import click
import trio

import harness
from harness.actors.assembly import replay
from harness.agent import Agent
from harness.cli.options import store_option
from harness.cli.terminal import complain, exit_code
from harness.core.calls import operations
from harness.core.state import State
from harness.errors import HarnessError, LogError, SessionNotFound
from harness.operations.directories import remove_session
from harness.protocols import Exchange, Failure, Request, Store
from harness.records.inputs import HardStop
from harness.records.log import Created
from harness.tools.subagent import child_id, child_prefix
from harness.wiring import open_session

_worker = click.option("--worker", metavar="URL", help="Where its commands run; any other, if that is gone.")


@click.command()
@click.argument("session", metavar="ID")
@_worker
@store_option
def stop(session: str, worker: str | None, store: Store) -> None:
    """Cancel what a crashed or detached session left running. It can still be resumed."""
    count = trio.run(_stop, store, session, worker)
    click.echo(f"session {session} is stopped; {count} call{'s' * (count != 1)} had not ended", err=True)


@click.command()
@click.argument("sessions", metavar="ID...", nargs=-1, required=True)
@_worker
@store_option
def rm(sessions: tuple[str, ...], worker: str | None, store: Store) -> int:
    """Delete sessions with their images and subagents, and end what they left running. Forks stay."""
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
    count = len(state.calls)
    if count or _may_have_children(state):
        await _stop_hard(store, session_id, state, worker)
    return count


def _may_have_children(state: State) -> bool:
    """What `cmd &` starts is ended only by a close at rest."""
    return state.closed in (None, "detached")


def _worker_of(state: State, given: str | None) -> str:
    return given or str((state.setup.launch or {}).get("worker", ""))


async def _stop_hard(store: Store, session_id: str, state: State, worker: str | None) -> None:
    children = [child_id(session_id, op.key) for _, op in operations(state) if op.type.startswith("agent:")]
    url = _worker_of(state, worker)
    tools = harness.tools
    agent = Agent(
        _NoModel(),
        tools=[tools.bash(), tools.write(), tools.edit(), tools.view_image()],
        workspace=state.setup.workspace if os.path.isdir(state.setup.workspace) else ".",
        store=store,
        operations=harness.Worker(url) if url else None,
    )
    async with open_session(
        agent._parts, session_id, create=False, stop=HardStop("harness stop"), known=state
    ):
        pass
    for child in children:
        with suppress(SessionNotFound):
            await _stop(store, child, worker)


async def _remove(store: Store, session_id: str, worker: str | None) -> None:
    state = State()
    with suppress(LogError):  # A damaged log can be deleted too.
        await replay(store, session_id, state)
        running = any(call.started for call in state.calls.values())
        if running or (_may_have_children(state) and _worker_of(state, worker)):
            await _stop_hard(store, session_id, state, worker)
    await store.delete(session_id)
    if state.nonce:
        await remove_session(f"{session_id}/{state.nonce}")
    for info in await store.sessions():
        if info.id.startswith(child_prefix(session_id)):
            with suppress(SessionNotFound, LogError):
                if await _parent_of(store, info.id) == session_id:
                    await _remove(store, info.id, worker)


async def _parent_of(store: Store, session_id: str) -> str:
    async with aclosing(store.read(session_id)) as commits:
        first = (await anext(commits)).records[0]
    return first.parent if isinstance(first, Created) else ""


class _NoModel:
    """A session that is opened to be stopped asks nothing."""

    name = "none"

    async def respond(self, request: Request, exchange: Exchange) -> Failure:
        return Failure("final", "this session was opened only to be stopped")
