"""The one actor that owns a session's state and writes its log.

Each round takes all the mail that has come, stores what the core makes of it as one commit, and only then
acts and acknowledges. The store is the only thing that it waits for besides mail.
"""

from collections.abc import Callable
from contextlib import suppress

import trio
from attrs import define, field

from harness.actors.events import Feed
from harness.actors.messages import QUEUE, Admitted, Board, Ended, Leave, Mail, Peeked, Receipt, Spent
from harness.actors.model import Requester
from harness.actors.operation import Runner
from harness.core.machine import Machine, Step
from harness.core.results import result_of
from harness.core.step import Ask, Interrupt
from harness.core.turns import Answer
from harness.protocols import Owner, Sources, Store
from harness.records.log import CloseReason

TICK = 0.001
"""The log's times are rounded to this."""


def clock(sources: Sources) -> float:
    return round(sources.now(), 3)


@define(kw_only=True)
class Coordinator:
    machine: Machine
    store: Store
    owner: Owner
    sources: Sources
    mail: trio.MemoryReceiveChannel[Mail]
    requester: Requester
    runner: Runner
    feed: Feed
    board: Board
    _receipts: list[Receipt] = field(factory=list, init=False)

    async def run(self, opened: Callable[[], None]) -> CloseReason:
        step = await self._round()
        opened()
        while not step.closed:
            await self._receive(until=step.wake_at)
            step = await self._round()
        return step.closed

    async def _round(self) -> Step:
        step = self.machine.step()
        await self._commit(step)
        self._act(step)
        self._acknowledge(step)
        return step

    async def _commit(self, step: Step) -> None:
        if step.commit:
            await self.store.append(self.owner, step.commit)
            self.feed.publish(step.commit)

    def _act(self, step: Step) -> None:
        for action in step.actions:
            if isinstance(action, Ask | Interrupt):
                self.requester.take(action)
            else:
                self.runner.take(action)

    def _acknowledge(self, step: Step) -> None:
        # The result comes first, so that `wait` after `send` cannot see the rest from before it.
        standing = step.closed or step.rest or "working"
        state = self.machine.state
        self.board.post(result_of(self.owner.session_id, state, standing), state.bill)
        for receipt in self._receipts:
            receipt.settled.set()
        self._receipts.clear()

    async def _receive(self, until: float) -> None:
        """Grace windows, heartbeats, refreshes and time budgets are all this one deadline."""
        batch = []
        with trio.move_on_after(max(until - self.sources.now(), TICK)):
            batch.append(await self.mail.receive())
        with suppress(trio.WouldBlock):
            while len(batch) < QUEUE:
                batch.append(self.mail.receive_nowait())
        self.machine.set_time(clock(self.sources))
        for mail in batch:
            self._read(mail)

    def _read(self, mail: Mail) -> None:
        machine = self.machine
        match mail:
            case Answer():
                machine.answered(mail)
            case Ended():
                machine.ended(mail.call, mail.outcome)
            case Admitted():
                if mail.item:
                    machine.accept(mail.item)
                self._receipts.append(mail.receipt)
            case Spent():
                machine.spent(mail.call, mail.total)
                self._receipts.append(mail.receipt)
            case Peeked():
                machine.peeked(mail.outputs)
            case Leave(detach_within=None):
                machine.close_at_rest()
            case Leave(detach_within=timeout) if timeout is not None:
                machine.detach(timeout)
