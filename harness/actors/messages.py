"""What the other actors tell the Coordinator, and how they and the callers hear back."""

from collections.abc import Mapping
from typing import TypeAlias

import trio
from attrs import define, field, frozen

from harness.core.results import Result
from harness.core.turns import Answer
from harness.errors import SessionClosed
from harness.records.inputs import Input
from harness.records.operations import Outcome
from harness.records.usage import Bill

QUEUE = 256
"""The bound of the Inbox's and the Coordinator's queues. Past it, senders wait."""


@define(eq=False)
class Receipt:
    """Settled once what it came with is durable, or never will be."""

    settled: trio.Event = field(factory=trio.Event)
    new: bool = True
    error: Exception | None = None

    def fail(self, error: Exception) -> None:
        if not self.settled.is_set():
            self.error = error
            self.settled.set()


@frozen
class Admitted:
    item: Input | None
    """`None` for a duplicate, whose receipt must still wait for the original's commit."""
    receipt: Receipt


@frozen
class Ended:
    call: str
    outcome: Outcome


@frozen
class Spent:
    call: str
    total: Bill
    receipt: Receipt


@frozen
class Peeked:
    outputs: Mapping[str, str]


@frozen
class Leave:
    detach_within: float | None
    """`None` closes the session once it rests."""


Mail: TypeAlias = Admitted | Answer | Ended | Spent | Peeked | Leave


class Board:
    """Shows what is durable, and sees to it that nobody waits on a session that has ended."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self.bill = Bill()
        self.error: Exception | None = None
        """What broke the session, if anything did."""
        self.ended = trio.Event()
        self._receipts: set[Receipt] = set()
        self._watchers = trio.lowlevel.ParkingLot()

    def post(self, result: Result, bill: Bill) -> None:
        self.result, self.bill = result, bill
        self._watchers.unpark_all()

    def end(self) -> None:
        self.ended.set()
        self._watchers.unpark_all()
        for receipt in self._receipts:
            receipt.fail(self.why_ended())

    def why_ended(self) -> Exception:
        return self.error or SessionClosed(f"session {self.result.session_id} has closed")

    async def changed(self) -> None:
        await self._watchers.park()

    async def deliver(self, channel: trio.MemorySendChannel[Mail], mail: Admitted | Spent) -> bool:
        """Return once `mail` is durable, and say whether it was new."""
        receipt = mail.receipt
        self._receipts.add(receipt)
        try:
            await channel.send(mail)
            await receipt.settled.wait()
        except trio.BrokenResourceError:
            await self.ended.wait()
            receipt.fail(self.why_ended())
        finally:
            self._receipts.remove(receipt)
        if receipt.error:
            raise receipt.error
        return receipt.new
