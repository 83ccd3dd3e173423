"""`harness show`."""

from collections import Counter
from contextlib import aclosing, suppress

import click
import trio

from harness.cli.atif import trajectory
from harness.cli.finding import short_id
from harness.cli.options import store_option
from harness.cli.show.page import page
from harness.cli.show.text import transcript_lines
from harness.cli.show.transcript import Transcript
from harness.cli.terminal import json_line
from harness.errors import LogError, StorageError
from harness.logs import read_events
from harness.protocols import Commit, Store
from harness.records.content import Image
from harness.records.log import attachments_in

MAX_IMAGE_BYTES = 32 * 2**20
"""The image budget of one page. Further images are named instead of shown."""


@click.command()
@click.argument("session", metavar="ID")
@click.option("--full", is_flag=True, help="Print long texts in full, and the instructions.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON event per line.")
@click.option("--html", is_flag=True, help="Print one self-contained page, with a timeline.")
@click.option("--atif", is_flag=True, help="Print an ATIF trajectory.")
@store_option
@short_id("session")
def show(session: str, full: bool, as_json: bool, html: bool, atif: bool, store: Store) -> None:
    """Print a session, even while it runs. If the log is damaged, print the intact part and exit 1."""
    if as_json + html + atif > 1:
        raise click.UsageError("give only one of --json, --html and --atif")
    if as_json:
        return trio.run(_print_events, store, session)
    transcript, commits, damage = trio.run(_read, store, session)
    if html:
        click.echo(page(transcript, trio.run(_images, store, session, commits)).encode())
    elif atif:
        click.echo(json_line(trajectory(session, commits)))
    else:
        for block in transcript_lines(transcript, full=full):
            click.echo(block)
    if damage:
        raise damage
    return None


async def _print_events(store: Store, session: str) -> None:
    async with aclosing(read_events(store, session)) as events:
        async for event in events:
            click.echo(json_line(event.to_json(private=True)))


async def _read(store: Store, session: str) -> tuple[Transcript, list[Commit], LogError | None]:
    transcript, commits = Transcript(session), []
    try:
        async with aclosing(store.read(session)) as stored:
            async for commit in stored:
                transcript.add(commit)
                commits.append(commit)
    except LogError as damage:
        if not commits:
            raise
        return transcript, commits, damage
    return transcript, commits, None


async def _images(store: Store, session: str, commits: list[Commit]) -> dict[str, bytes]:
    """Load images by hash. An image that is shown twice counts twice towards the budget."""
    found, room = {}, MAX_IMAGE_BYTES
    attached = (part for commit in commits for record in commit.records for part in attachments_in(record))
    images = [part for part in attached if isinstance(part, Image)]
    for sha256, uses in Counter(image.sha256 for image in images).items():
        with suppress(StorageError):
            data = await store.get_blob(session, sha256)
            if (room := room - uses * len(data)) < 0:
                break
            found[sha256] = data
    return found
