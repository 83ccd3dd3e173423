"""`harness check`."""

import click
import trio

from harness.cli.finding import short_id
from harness.cli.options import json_option, store_option
from harness.cli.terminal import json_line, one_line
from harness.protocols import Store
from harness.testing.checkers import audit

MAX_SHOWN = 10


@click.command()
@click.argument("session", metavar="ID")
@json_option
@store_option
@short_id("session")
def check(session: str, as_json: bool, store: Store) -> None:
    """Check a session's log against the guarantees. Exits with status 1 if any is violated."""
    found = trio.run(audit, store, session)
    for name, note in {**found.checked, **found.skipped}.items():
        breaches = [breach.message for breach in found.breaches if breach.guarantee == name]
        verdict = "breached" if breaches else "skipped" if name in found.skipped else "ok"
        if as_json:
            click.echo(json_line({"guarantee": name, "verdict": verdict, "note": note, "breaches": breaches}))
            continue
        for line in breaches[:MAX_SHOWN] or [note]:
            click.echo(f"{verdict:<9} {name:<21} {one_line(line, 400)}")
        if len(breaches) > MAX_SHOWN:
            click.echo(f"{verdict:<9} {name:<21} and {len(breaches) - MAX_SHOWN} more")
    if found.breaches:
        raise click.exceptions.Exit(1)
