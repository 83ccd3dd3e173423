"""`harness ls` and `harness fork`."""

import logging
import time
from contextlib import suppress
from functools import partial

import click
import trio

from harness import logs
from harness.cli.options import json_option, store_option
from harness.cli.terminal import json_line, one_line, show
from harness.errors import HarnessError
from harness.logs.queries import first_message
from harness.protocols import Store


@click.command()
@json_option
@store_option
def ls(as_json: bool, store: Store) -> None:
    """List sessions, newest first. The status `open` means that a session is running or has crashed."""
    trio.run(_list, store, as_json)


async def _list(store: Store, as_json: bool) -> None:
    sessions = await store.sessions()
    width = max((len(info.id) for info in sessions), default=0)
    for info in sessions:
        status, prompt = info.closed or "open", await _first_message(store, info.id)
        if as_json:
            row = {"session_id": info.id, "status": status, "updated": info.updated, "seq": info.last_seq}
            click.echo(json_line(row | {"prompt": prompt[:200]}))
        else:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(info.updated))
            show(f"{info.id:<{width}}  {status:<14}  {when}  {one_line(prompt, 60)}")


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
def fork(parent: str, turn: int | None, session: str | None, store: Store) -> None:
    """Copy a session up to a turn, and print the copy's id."""
    logging.getLogger("harness.fork").addHandler(logging.lastResort or logging.StreamHandler())
    click.echo(trio.run(partial(logs.fork, store, parent, turn=turn, session=session)))
