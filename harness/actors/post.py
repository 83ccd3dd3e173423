"""How callers and operations reach a session's actors."""

from contextlib import suppress

import trio
from attrs import define, field

from harness.actors.events import Feed
from harness.actors.messages import Admitted, Board, Leave, Mail, Receipt, Spent
from harness.actors.models import Models
from harness.core.state import State
from harness.errors import InputError
from harness.protocols import Bill, Operations, Sources, Store
from harness.records.inputs import Cancel, Input


@define(kw_only=True)
class Post:
    """It is also the session's `SessionLink`."""

    state: State
    board: Board
    feed: Feed
    models: Models
    sources: Sources
    store: Store
    inbox: trio.MemorySendChannel[Mail]
    operations: Operations = field(init=False)

    async def submit(self, item: Input) -> bool:
        return await self.board.deliver(self.inbox, Admitted(item, Receipt()))

    async def leave(self, detach_within: float | None) -> None:
        """It goes through the Inbox, so that it overtakes no input."""
        with suppress(trio.BrokenResourceError):
            await self.inbox.send(Leave(detach_within))
        await self.board.ended.wait()

    def progress(self, call: str, text: str) -> None:
        self.feed.progress(call, text)

    async def spend(self, call: str, total: Bill) -> None:
        await self.board.deliver(self.inbox, Spent(call, total, Receipt()))

    async def peek(self, call: str) -> str:
        found = self.state.calls.get(call)
        if not (found and found.operation and found.started):
            raise InputError(f"there is no running call {call!r:.80}")
        return await self.operations.peek(found.operation)

    async def cancel(self, call: str, reason: str, input_id: str) -> None:
        await self.submit(Input(input_id, Cancel(call, reason)))
