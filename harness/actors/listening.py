"""Keeps an open session within reach. Until another process writes to it, this is all that it pays."""

from typing import TYPE_CHECKING

import trio

from harness.logs.addresses import session_address
from harness.logs.events import EventBroadcaster
from harness.protocols import Relay
from harness.util.retries import logger

if TYPE_CHECKING:
    from harness.actors.runtime import SessionRuntime


@trio.lowlevel.enable_ki_protection
async def listen(runtime: "SessionRuntime", relay: Relay, events: EventBroadcaster) -> None:
    try:
        with relay.listen(session_address(runtime.id)) as mailbox:
            first = await mailbox.receive()
            from harness.actors.reception import Reception

            async with trio.open_nursery() as tasks:
                await Reception(runtime=runtime, relay=relay, events=events, tasks=tasks).run(first, mailbox)
    except Exception:  # A broken relay must not cost the session's work.
        logger.exception("other processes cannot reach session %s until it closes", runtime.id)
