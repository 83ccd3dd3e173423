"""One workflow for each active session. It keeps the activity that holds the session running on a worker.

- An `InputRef` names an input by the hash of a blob in the store, so no text enters Temporal's history.
- An input is offered until the current activity says that it is logged or refused. The log drops repeats.
- The workflow ends when the session rests and no input waits, so an idle session costs nothing.
- When the session parks, the workflow continues as a new run, which waits and then tries again. The end of
  the old run tells those who wait.
- A sender that is told to try again has lost nothing: only the log acknowledges an input.

Running workflows are replayed against this code: a change to their commands needs `workflow.patched`.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import cast

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

from harness.core.retry import backoff

OUTAGE = "outage"
"""The memo that says why a run began with a wait."""
FIRST_PAUSE, LONGEST_PAUSE = 5, 300
HOLD = "harness.hold"
TRY_AGAIN = "TryAgain"
MAX_INPUTS = 5
"""Temporal lets a workflow have 10 updates in flight, and the activity needs some of them."""

TASK_TIMEOUT = timedelta(seconds=5)

_RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=2))
_FOREVER = timedelta(days=3650)


def workflow_id(queue: str, session_id: str) -> str:
    return f"{queue}/{session_id}"


@dataclass
class Start:
    session_id: str
    heartbeat_timeout: float
    parks: int = 0
    """How many runs in a row have ended with the session parked."""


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
    outage: str = ""
    """In an activity's result, the transient failure that the session waits out."""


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
    retry: bool = False
    """Whether to resume the session if it is parked."""


@workflow.defn(name="harness.session", sandboxed=False)
class SessionWorkflow:
    def __init__(self) -> None:
        self._inputs: dict[int, InputRef] = {}
        self._receipts: dict[int, InputResult] = {}
        self._posted = 0
        self._activity = (1, 0)
        """The latest activity and attempt. An earlier one has been given up for dead."""
        self._ending = False
        self._retry = False

    @workflow.run
    async def run(self, start: Start) -> None:
        if start.parks:
            with suppress(TimeoutError):
                pause = backoff(start.parks, FIRST_PAUSE, LONGEST_PAUSE)
                await workflow.wait_condition(lambda: bool(self._inputs), timeout=pause)
            self._retry = not self._inputs
        try:
            outage = await self._hold(start)
            while self._inputs and not self._full():
                outage = await self._hold(start)
        except Exception:
            await self._end()
            raise
        await self._end()
        if outage and workflow.patched("resume-parked"):
            workflow.continue_as_new(replace(start, parks=start.parks + 1), memo={OUTAGE: outage})
        if self._full():
            workflow.continue_as_new(replace(start, parks=0), memo={OUTAGE: ""})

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
        return Offer(next(iter(self._inputs.values()), None), must_leave(), self._retry)

    async def _hold(self, start: Start) -> str:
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
        self._retry = False
        self._settle(receipt)
        return cast(str, receipt.outage)

    def _settle(self, receipt: InputResult | None) -> None:
        if receipt and self._inputs.pop(receipt.number, None):
            self._receipts[receipt.number] = receipt

    def _full(self) -> bool:
        return workflow.info().is_continue_as_new_suggested()

    async def _end(self) -> None:
        self._ending = True
        await workflow.wait_condition(workflow.all_handlers_finished)
