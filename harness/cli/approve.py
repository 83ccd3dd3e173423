"""`harness approve`."""

from functools import partial
from typing import Any

import click
import trio

from harness.cli.launch import launch
from harness.cli.options import agent_options, json_option
from harness.cli.runner import run_to_rest
from harness.core.state import State
from harness.errors import InputError
from harness.logs.locking import append_offline
from harness.logs.queries import replay
from harness.methods import check_reason
from harness.records.inputs import Approval
from harness.session import Session


@click.command()
@click.argument("session", metavar="ID")
@click.argument("calls", metavar="[CALL]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Decide every call that waits for approval.")
@click.option("--deny", is_flag=True, help="Deny the calls instead of approving them.")
@click.option("--reason", metavar="TEXT", help="The reason for a denial, which the model reads.")
@json_option
@agent_options
def approve(
    session: str,
    calls: tuple[str, ...],
    every: bool,
    deny: bool,
    reason: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Approve or deny calls that wait for approval, and continue the session.

    CALL may be left out if only one waits. For a session that a program made, the decision is only logged,
    and takes effect when that program next opens it.
    """
    if reason is not None and not deny:
        raise click.UsageError("--reason needs --deny")
    state = trio.run(replay, options["store"], session)
    chosen = _chosen(state, session, calls, every)

    if state.setup.launch is None:
        for call in chosen:
            trio.run(
                append_offline,
                options["store"],
                session,
                Approval(call, not deny, check_reason(reason or "")),
            )
        click.echo(f"logged: it takes effect when the program next opens session {session}", err=True)
        return 0

    async def decide(opened: Session) -> None:
        for call in chosen:
            await (opened.deny(call, reason or "") if deny else opened.approve(call))

    return run_to_rest(
        session, partial(launch, session, options, create=False, resume=False), decide, as_json
    )


def _chosen(state: State, session: str, calls: tuple[str, ...], every: bool) -> list[str]:
    waiting = [call.id for call in state.calls.values() if call.needs_approval]
    if not waiting:
        raise InputError(f"no call of session {session} waits for approval")
    if wrong := [call for call in calls if call not in waiting]:
        raise InputError(f"{wrong[0]!r:.80} does not wait for approval; these do: {', '.join(waiting)}")
    if not (calls or every or len(waiting) == 1):
        raise InputError(f"several calls wait: name some of {', '.join(waiting)}, or give --all")
    return [call for call in waiting if call in calls or not calls]
