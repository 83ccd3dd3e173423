"""`harness complete`."""

import sys
from functools import partial
from typing import Any

import click
import trio

from harness.cli.launch import launch
from harness.cli.options import agent_options, json_option
from harness.cli.runner import run_to_rest
from harness.cli.send import to_owner
from harness.logs.locking import complete_offline
from harness.logs.queries import replay
from harness.methods import completion, session_of
from harness.records.inputs import Completion
from harness.session import Session


@click.command()
@click.argument("key")
@click.argument("result")
@click.option("--failed", is_flag=True, help="The call has failed, and RESULT says why.")
@json_option
@agent_options
def complete(key: str, result: str, failed: bool, as_json: bool, **options: Any) -> int:
    """Give RESULT to the waiting call whose key is KEY, and continue its session.

    With - as RESULT, it is read from standard input. A session that is running gets it at once. For one that
    a program made, and that is not running, it is only logged, and the program's host takes it up.
    """
    store, session = options["store"], session_of(key)
    submission = completion(key, sys.stdin.read() if result == "-" else result, failed)
    assert isinstance(submission.payload, Completion) and submission.input_id
    state = trio.run(replay, store, session)
    if trio.run(to_owner, store, session, submission):
        click.echo(f"session {session} has the result", err=True)
        return 0
    if state.setup.launch is None or state.parent:
        trio.run(complete_offline, store, session, submission.input_id, submission.payload)
        click.echo(f"logged: it takes effect when the program next opens session {session}", err=True)
        return 0

    async def deliver(opened: Session) -> None:
        await opened.submit(submission)

    return run_to_rest(
        session, partial(launch, session, options, create=False, resume=False), deliver, as_json
    )
