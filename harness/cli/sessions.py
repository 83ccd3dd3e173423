"""`harness ls` and `harness fork`."""

import logging
import sys
import time
from contextlib import AsyncExitStack, aclosing, suppress
from functools import partial
from pathlib import Path
from typing import get_args

import click
import trio

from harness import logs
from harness.cli.finding import in_project, short_id
from harness.cli.metadata import metadata_option
from harness.cli.options import json_option, store_option
from harness.cli.terminal import json_line, one_line, show
from harness.errors import HarnessError
from harness.logs.listing import PAGE, SessionPage, page_of, query_for, read_page
from harness.logs.queries import cost_and_workspace, first_message
from harness.protocols import Store
from harness.records.listing import SessionEntry, SessionOrder, SessionQuery, SessionStatus
from harness.util.connections import Shared
from harness.util.workspace import workspace_from


@click.command()
@click.option("-a", "--all", "everywhere", is_flag=True, help="On a terminal, list every project's sessions.")
@metadata_option("List only sessions with this metadata.")
@click.option(
    "--status",
    multiple=True,
    type=click.Choice(get_args(SessionStatus)),
    help="List only sessions with this status. Can be repeated.",
)
@click.option("--subagents", is_flag=True, help="List the sessions of subagents too.")
@click.option(
    "--order",
    type=click.Choice(get_args(SessionOrder)),
    default="updated",
    help="The time to sort by. By default, that of the last write.",
)
@click.option(
    "--limit",
    type=click.IntRange(1),
    metavar="N",
    help=f"The most sessions to list. By default {PAGE} on a terminal, and otherwise all.",
)
@click.option("--after", metavar="CURSOR", help="Continue a listing that reached its limit.")
@json_option
@store_option
def ls(
    everywhere: bool,
    metadata: dict[str, str],
    status: tuple[SessionStatus, ...],
    subagents: bool,
    order: SessionOrder,
    limit: int | None,
    after: str | None,
    as_json: bool,
    store: Store,
) -> None:
    """List sessions, newest first. The status `open` means that a session is running or has crashed.

    On a terminal, only this project's sessions are listed, with their cost and workspace.
    """
    query = query_for(metadata, status or None, order, after, subagents)
    on_terminal = sys.stdout and sys.stdout.isatty()
    if on_terminal and not as_json:
        trio.run(_table, store, query, limit or PAGE, None if everywhere or metadata else workspace_from("."))
    else:
        trio.run(_list, store, query, limit or (PAGE if on_terminal else None), as_json)


async def _table(store: Store, query: SessionQuery, limit: int, here: Path | None) -> None:
    async with AsyncExitStack() as stack:
        store = await Shared(store).enter(stack)
        page = await (_project_page(store, query, limit, here) if here else read_page(store, query, limit))
        rows = [await _cells(store, entry) for entry in page.sessions]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        show("  ".join(map(str.ljust, row, widths)).rstrip())
    if page.next:
        click.echo(f"There are more: add --after {page.next}", err=True)
    elif here and not rows:
        click.echo("This project has no such session. --all lists those of every project.", err=True)


async def _project_page(store: Store, query: SessionQuery, limit: int, here: Path) -> SessionPage:
    found: list[SessionEntry] = []
    async with aclosing(in_project(store, query, here, limit + 1)) as entries:
        async for entry in entries:
            found.append(entry)
            if len(found) > limit:
                break
    return page_of(found, query, limit)


async def _cells(store: Store, entry: SessionEntry) -> list[str]:
    cost, last_workspace = None, entry.workspace or ""
    with suppress(HarnessError):
        cost, last_workspace = await cost_and_workspace(store, entry.id)
    workspace, home = Path(last_workspace), Path.home()
    return [
        entry.id,
        entry.status,
        time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.updated)),
        "$?" if cost is None else f"${cost:.2f}",
        one_line(str("~" / workspace.relative_to(home) if workspace.is_relative_to(home) else workspace)),
        one_line(await _first_message(store, entry.id), 60),
    ]


async def _list(store: Store, query: SessionQuery, limit: int | None, as_json: bool) -> None:
    async with AsyncExitStack() as stack:
        store = await Shared(store).enter(stack)
        page = await read_page(store, query, limit)
        width = max((len(entry.id) for entry in page.sessions), default=0)
        for entry in page.sessions:
            prompt = await _first_message(store, entry.id)
            if as_json:
                click.echo(json_line(_row(entry) | {"prompt": prompt[:200]}))
            else:
                when = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.updated))
                show(f"{entry.id:<{width}}  {entry.status:<14}  {when}  {one_line(prompt, 60)}")
    if page.next:
        click.echo(f"There are more: add --after {page.next}", err=True)


def _row(entry: SessionEntry) -> dict[str, object]:
    return {
        "session_id": entry.id,
        "status": entry.status,
        "created": entry.created,
        "updated": entry.updated,
        "seq": entry.last_seq,
        "metadata": entry.metadata,
    }


async def _first_message(store: Store, session_id: str) -> str:
    with suppress(HarnessError):  # One damaged log must not hide the others; `show` names the damage.
        return await first_message(store, session_id)
    return ""


@click.command()
@click.argument("parent", metavar="ID")
@click.option(
    "--turn",
    type=click.IntRange(1),
    metavar="N",
    help="The last reply to keep. By default, all that can be read.",
)
@click.option("--session", metavar="NEW", help="The new session's id.")
@store_option
@short_id("parent")
def fork(parent: str, turn: int | None, session: str | None, store: Store) -> None:
    """Copy a session up to a turn, and print the copy's id."""
    logging.getLogger("harness.fork").addHandler(logging.lastResort or logging.StreamHandler())
    click.echo(trio.run(partial(logs.fork, store, parent, turn=turn, session=session)))
