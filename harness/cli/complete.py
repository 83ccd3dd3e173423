"""`harness complete`."""

import click
import trio

from harness.cli.options import store_option
from harness.cli.send import to_owner
from harness.logs.locking import complete_offline
from harness.methods import completion, session_of
from harness.protocols import Store
from harness.records.inputs import Completion


@click.command()
@click.argument("key")
@click.argument("result")
@click.option("--failed", is_flag=True, help="The call has failed, and RESULT says why.")
@store_option
def complete(key: str, result: str, failed: bool, store: Store) -> None:
    """Give RESULT to the waiting call whose key is KEY, and exit once it is logged.

    A session that is running gets it at once. Any other goes on when a host finds it, or it is next opened.
    """
    session, submission = session_of(key), completion(key, result, failed)
    assert isinstance(submission.payload, Completion) and submission.input_id
    if not trio.run(to_owner, store, session, submission):
        trio.run(complete_offline, store, session, submission.input_id, submission.payload)
    click.echo(f"session {session} has the result", err=True)
