"""Finds the session that a person means: this project's last one, or the one that a short id begins."""

import re
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing, suppress
from functools import wraps
from pathlib import Path
from typing import Any

import click
import trio
from attrs import evolve

from harness.errors import HarnessError, InputError
from harness.logs.listing import PAGE, search
from harness.protocols import Store
from harness.records.listing import SessionEntry, SessionQuery
from harness.records.log import Setup
from harness.util.connections import Shared
from harness.util.repository import project_test
from harness.util.workspace import workspace_from

continue_option = click.option(
    "-c", "--continue", "latest", is_flag=True, help="Continue this project's last session."
)


async def in_project(
    store: Store, query: SessionQuery, here: Path, expected: int = PAGE
) -> AsyncGenerator[SessionEntry, None]:
    """Yield the sessions that began in the project of `here`. The first search is for `expected` of them."""
    belongs = project_test(here)
    query = evolve(query, limit=expected, workspace=belongs)
    while True:
        for entry in (entries := await search(store, query)):
            if entry.workspace is not None or (
                (setup := await _first_setup(store, entry.id)) and belongs(setup.workspace)
            ):
                yield entry
        if len(entries) != query.limit:
            return
        query = evolve(query, after=query.position(entries[-1]), limit=4 * len(entries))


async def _first_setup(store: Store, session_id: str) -> Setup | None:
    with suppress(HarnessError):  # One damaged log must not hide the others.
        async with aclosing(store.read(session_id)) as commits:
            async for commit in commits:
                for record in commit.records:
                    if isinstance(record, Setup):
                        return record
    return None


def chosen_session(session_id: str | None, latest: bool, options: dict[str, Any]) -> str | None:
    """Return the id that `--session` or `-c` names, if either is given."""
    if not latest:
        return session_id
    if session_id is not None:
        raise click.UsageError("-c and --session exclude each other")
    return trio.run(_last_session, options["store"], workspace_from(options.get("workspace") or "."))


async def _last_session(store: Store, here: Path) -> str:
    async with AsyncExitStack() as stack:
        store = await Shared(store).enter(stack)
        async for entry in await stack.enter_async_context(
            aclosing(in_project(store, SessionQuery(order="updated"), here))
        ):
            setup = await _first_setup(store, entry.id)
            if setup and setup.launch is not None:  # The command cannot continue a program's session.
                return entry.id
    raise InputError(f"there is no session to continue in {here}: leave out -c to start one")


def short_id(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Let a command's argument `name` be the start of a generated id."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def expanded(**given: Any) -> Any:
            if re.fullmatch(r"[0-9a-f]{4,11}", given[name] or ""):
                given[name] = trio.run(_whole_id, given["store"], given[name])
            return command(**given)

        return expanded

    return decorate


async def _whole_id(store: Store, start: str) -> str:
    """Only generated ids match, since a chosen name such as `job-1` may begin another, such as `job-12`."""
    async with AsyncExitStack() as stack:
        ids = [info.id for info in await (await Shared(store).enter(stack)).sessions()]
    found = sorted(each for each in ids if each.startswith(start) and re.fullmatch(r"[0-9a-f]{12}", each))
    if start in ids or not found:
        return start
    if len(found) > 1:
        raise InputError(f"{len(found)} sessions begin with {start}, such as {found[0]} and {found[1]}")
    return found[0]
