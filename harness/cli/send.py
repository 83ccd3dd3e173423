"""`harness send`, and the way by which `stop` and `approve` also reach a session that is running."""

from contextlib import AsyncExitStack, suppress

import click
import trio

from harness.cli.finding import short_id
from harness.cli.options import store_option
from harness.errors import HarnessError, SessionBusy
from harness.logs.abilities import relay_of
from harness.logs.forwarding import Forwarding
from harness.logs.locking import LockedLog, lock_log
from harness.logs.queries import parent_of
from harness.methods import Submission, message_parts
from harness.protocols import Store
from harness.records.inputs import Input, Message
from harness.util.connections import Shared
from harness.util.sources import SystemSources


@click.command()
@click.argument("session", metavar="ID")
@click.argument("text")
@click.option(
    "--interrupt", is_flag=True, help="Drop a reply that is in progress, instead of waiting for it."
)
@click.option("--input-id", metavar="ID", help="Makes the command safe to repeat.")
@store_option
@short_id("session")
def send(session: str, text: str, interrupt: bool, input_id: str | None, store: Store) -> None:
    """Send TEXT to a session that is running, and exit once it is logged.

    A session that is not running is left as it is, and the exit code is 1: use `harness resume ID TEXT`.
    """
    message = Submission(Message(message_parts(text), interrupt), input_id)
    if not trio.run(to_owner, store, session, message):
        raise HarnessError(
            f"session {session} is not running, so nothing was sent. "
            f"To continue it here: harness resume {session} TEXT"
        )
    click.echo(f"session {session} has the message", err=True)


async def to_owner(store: Store, session_id: str, submission: Submission) -> bool:
    """Give an input to the process that has the session open, and return whether the log has it now.

    It is `False` only if nobody has the session. The owner's refusal is raised.
    """
    item = Input(submission.input_id or SystemSources().new_id(), submission.payload)
    async with AsyncExitStack() as stack:
        store = await Shared(store).enter(stack)

        async def lock() -> LockedLog:
            return await stack.enter_async_context(lock_log(store, session_id, create=False))

        with suppress(SessionBusy):
            return item.id in (await lock()).state.input_ids
        if parent := await parent_of(store, session_id):
            raise SessionBusy(f"session {session_id} is a subagent's: reach it through session {parent}")
        if not (relay := relay_of(store)):
            raise SessionBusy(f"session {session_id} is busy, and its store cannot reach its owner")
        forwarding = Forwarding(store, relay, session_id, item)
        try:
            await forwarding.run(lock)
        except SessionBusy as error:
            raise forwarding.explain(error) from None
        if isinstance(outcome := forwarding.outcome(), HarnessError):
            raise outcome
        return outcome is not None or bool(forwarding.log and item.id in forwarding.log.state.input_ids)
