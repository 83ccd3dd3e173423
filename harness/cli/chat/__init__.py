"""`harness chat`."""

import math
import signal
import sys
from collections.abc import AsyncIterator
from typing import Any

import click
import trio

from harness.cli.chat.completion import ChatCompleter
from harness.cli.chat.conversation import COMMANDS, Conversation, read_session
from harness.cli.chat.screen import Screen
from harness.cli.chat.view import View
from harness.cli.finding import chosen_session, continue_option, short_id
from harness.cli.metadata import metadata_option
from harness.cli.options import agent_options
from harness.cli.retries import RETRIES
from harness.util.exceptions import ungrouped


@click.command()
@click.option("--session", metavar="ID", help="Create or continue this session.")
@continue_option
@metadata_option("Create the session with this metadata.")
@agent_options
@short_id("session")
def chat(session: str | None, latest: bool, **options: Any) -> int:
    """Talk to an agent, even while it works. Type /help for the keys and commands."""
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout)):
        raise click.UsageError("chat needs a terminal: in a script, use harness run")
    with ungrouped():
        return trio.run(_chat, chosen_session(session, latest, options), options)


async def _chat(session_id: str | None, options: dict[str, Any]) -> int:
    """The line editor runs on asyncio, so it has a thread. A slow terminal thus never stalls the session."""
    view, token = View(), trio.lowlevel.current_trio_token()
    RETRIES.show = lambda text: view.tell(text, "yellow")
    conversation = Conversation(*await read_session(session_id, options), options, view)
    typed, lines = trio.open_memory_channel[str](math.inf)
    completer = ChatCompleter(COMMANDS, conversation.workspace)
    screen = Screen(view, lambda line: token.run_sync_soon(typed.send_nowait, line), completer)
    talking, code = trio.CancelScope(), 0

    async def edit() -> None:
        await trio.to_thread.run_sync(screen.run)
        typed.send_nowait("/exit")

    async def watch(signals: AsyncIterator[int]) -> None:
        nonlocal code
        async for number in signals:
            if number == signal.SIGHUP:
                typed.send_nowait("/exit")
            else:
                code = 128 + number
                talking.cancel()

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(edit)
            nursery.start_soon(watch, signals)
            try:
                with talking, ungrouped():
                    await conversation.run(lines)
            finally:
                screen.close()
            nursery.cancel_scope.cancel()
    return code
