"""`harness approve`."""

import getpass
from contextlib import suppress
from functools import partial
from itertools import dropwhile
from typing import Any

import click
import trio

from harness.cli.finding import short_id
from harness.cli.launch import launch
from harness.cli.options import agent_options, json_option
from harness.cli.runner import run_to_rest
from harness.cli.send import to_owner
from harness.core.approvals import waiting_calls
from harness.core.arguments import parse_arguments
from harness.core.state import State
from harness.errors import InputError, ToolError
from harness.logs.locking import append_offline
from harness.logs.queries import replay
from harness.methods import Submission, decision
from harness.protocols import JsonObject
from harness.records.inputs import Approval
from harness.session import Session


@click.command()
@click.argument("session", metavar="ID")
@click.argument("calls", metavar="[CALL]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Decide every call that waits for approval.")
@click.option("--deny", is_flag=True, help="Deny the calls instead of approving them.")
@click.option("--reason", metavar="TEXT", help="The reason for a denial, which the model reads.")
@click.option("--arguments", metavar="JSON", help="Run the call with these arguments instead of its own.")
@click.option("--by", metavar="NAME", help="Who decides, for the log. By default your login name.")
@json_option
@agent_options
@short_id("session")
def approve(
    session: str,
    calls: tuple[str, ...],
    every: bool,
    deny: bool,
    reason: str | None,
    arguments: str | None,
    by: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Approve or deny calls that wait for approval, and continue the session.

    CALL may be left out if only one waits. A session that is running gets the decision at once. For one that
    a program made, and that is not running, it is only logged, and takes effect when the program opens it.
    """
    if reason is not None and not deny:
        raise click.UsageError("--reason needs --deny")
    if arguments is not None and deny:
        raise click.UsageError("--arguments and --deny exclude each other")
    edit, who = _edit(arguments), _login() if by is None else by
    state = trio.run(replay, options["store"], session)
    if state.parent:
        raise InputError(f"session {session} is a subagent's: decide its calls through {state.parent}")
    chosen = [
        decision(call, not deny, reason or "", edit, who) for call in _chosen(state, session, calls, every)
    ]
    if edit is not None and len(chosen) > 1:
        raise click.UsageError("--arguments is for one call")

    def forward(each: Approval) -> bool:
        return trio.run(to_owner, options["store"], session, Submission(each))

    chosen = list(dropwhile(forward, chosen))
    if not chosen:
        click.echo(f"logged: session {session} is running in another process, which goes on", err=True)
        return 0
    if state.setup.launch is None:
        for each in chosen:
            trio.run(append_offline, options["store"], session, each)
        click.echo(f"logged: it takes effect when the program next opens session {session}", err=True)
        return 0

    async def decide(opened: Session) -> None:
        for each in chosen:
            await opened.submit(Submission(each))

    return run_to_rest(
        session, partial(launch, session, options, create=False, resume=False), decide, as_json
    )


def _edit(arguments: str | None) -> JsonObject | None:
    try:
        return None if arguments is None else parse_arguments(arguments)
    except ToolError as error:
        raise click.BadParameter(str(error), param_hint="--arguments") from None


def _login() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return ""


def _chosen(state: State, session: str, calls: tuple[str, ...], every: bool) -> list[str]:
    waiting = list(waiting_calls(state))
    if not waiting:
        raise InputError(f"no call of session {session} waits for approval")
    if wrong := [call for call in calls if call not in waiting]:
        raise InputError(f"{wrong[0]!r:.80} does not wait for approval; these do: {', '.join(waiting)}")
    if not (calls or every or len(waiting) == 1):
        raise InputError(f"several calls wait: name some of {', '.join(waiting)}, or give --all")
    return [call for call in waiting if call in calls or not calls]
