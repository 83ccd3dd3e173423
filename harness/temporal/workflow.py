"""One workflow for each active session. It keeps the activity that holds the session running on a worker.

- An `InputRef` names an input by the hash of a blob in the store, so no text enters Temporal's history.
- An input is offered until the current activity says that it is logged or refused. The log drops repeats.
- The workflow ends when the session rests and no input waits, so an idle session costs nothing.
- A sender that is told to try again has lost nothing: only the log acknowledges an input.

Running workflows are replayed against this code: a change to their commands needs `workflow.patched`.
"""

from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

HOLD = "harness.hold"
TRY_AGAIN = "TryAgain"
MAX_INPUTS = 5
"""Temporal lets a workflow have 10 updates in flight, and the activity needs some of them."""

_RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=2))
_FOREVER = timedelta(days=3650)


@dataclass
class Start:
    session_id: str
    heartbeat_timeout: float


@dataclass
class InputRef:
    number: int
    blob: str


@dataclass
class InputResult:
    number: int
    error: str = ""
    """The name of the class that the sender should raise, if the input was refused."""
    message: str = ""
    new: bool = True


@dataclass
class Poll:
    hold: int
    attempt: int
    wait: bool
    receipt: InputResult | None = None


@dataclass
class Offer:
    letter: InputRef | None
    leave: bool


@workflow.defn(name="harness.session", sandboxed=False)
class SessionWorkflow:
    def __init__(self) -> None:
        self._inputs: dict[int, InputRef] = {}
        self._receipts: dict[int, InputResult] = {}
        self._posted = 0
        self._activity = (1, 0)
        """The latest activity and attempt. An earlier one has been given up for dead."""
        self._ending = False

    @workflow.run
    async def run(self, start: Start) -> None:
        try:
            await self._hold(start)
            while self._inputs and not self._full():
                await self._hold(start)
        except Exception:
            await self._end()
            raise
        await self._end()
        if self._full():
            workflow.continue_as_new(start)

    @workflow.update
    async def post(self, blob: str) -> InputResult | None:
        """Called by a sender. `None` means try again."""
        number = self._posted = self._posted + 1
        self._inputs[number] = InputRef(number, blob)
        await workflow.wait_condition(lambda: number in self._receipts or self._ending)
        return self._receipts.pop(number, None)

    @post.validator
    def _has_room(self, blob: str) -> None:
        if self._ending or self._full() or len(self._inputs) >= MAX_INPUTS:
            raise ApplicationError("the session accepts no input now", type=TRY_AGAIN)

    @workflow.update
    async def collect(self, poll: Poll) -> Offer:
        """Called by the activity, which hands in a receipt and gets the next input."""
        me = (poll.hold, poll.attempt)
        self._activity = max(self._activity, me)

        def must_leave() -> bool:
            return me != self._activity or self._ending or self._full()

        if me == self._activity:
            self._settle(poll.receipt)
        await workflow.wait_condition(lambda: bool(self._inputs) or must_leave() or not poll.wait)
        return Offer(next(iter(self._inputs.values()), None), must_leave())

    async def _hold(self, start: Start) -> None:
        number = self._activity[0]
        receipt = await workflow.execute_activity(
            HOLD,
            start.session_id,
            result_type=InputResult,
            activity_id=str(number),
            start_to_close_timeout=_FOREVER,
            heartbeat_timeout=timedelta(seconds=start.heartbeat_timeout),
            retry_policy=_RETRY,
        )
        self._activity = (number + 1, 0)
        self._settle(receipt)

    def _settle(self, receipt: InputResult | None) -> None:
        if receipt and self._inputs.pop(receipt.number, None):
            self._receipts[receipt.number] = receipt

    def _full(self) -> bool:
        return workflow.info().is_continue_as_new_suggested()

    async def _end(self) -> None:
        self._ending = True
        await workflow.wait_condition(workflow.all_handlers_finished)
