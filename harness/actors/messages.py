"""The messages that the Coordinator receives."""

from collections.abc import Mapping
from typing import TypeAlias

from harness.core.checks import Verdict
from harness.core.turns import RequestFinished
from harness.protocols import Bill, Input, Model, Outcome
from harness.records.classes import frozen
from harness.records.inputs import Completion
from harness.records.log import Paused
from harness.util.future import Future

QUEUE = 256
"""The size of the Inbox's and the Coordinator's queues. Senders wait while one is full."""


@frozen
class InputSubmitted:
    """Only the Inbox receives this. `committed` resolves to whether the input was new."""

    item: Input
    committed: Future[bool]
    model: Model | None = None
    """The object behind the name in a `Configure`."""


@frozen
class CompletionSubmitted:
    """The Inbox passes this on. Only the Coordinator can tell whether the call has ended by then."""

    item: Input
    completion: Completion
    committed: Future[bool]


@frozen
class InputAccepted:
    item: Input | None
    """`None` for a duplicate, whose sender must still wait for the original's commit."""
    committed: Future[bool]


@frozen
class OperationFinished:
    call: str
    outcome: Outcome


@frozen
class OperationUnreachable:
    call: str
    reason: str
    parked: bool = False
    """It is a subagent that closed for an outage, and so has had no cancel."""


@frozen
class OperationSuspended:
    call: str


@frozen
class OperationPaused:
    record: Paused
    delivered: int
    """The number of the last decision that the subagent was given."""


@frozen
class UsageReported:
    call: str
    total: Bill
    turns: int
    committed: Future[bool]


@frozen
class OutputSampled:
    outputs: Mapping[str, str]


@frozen
class CloseRequested:
    detach_timeout: float | None
    """`None` closes the session once it rests."""


InboxMessage: TypeAlias = InputSubmitted | CompletionSubmitted | UsageReported | CloseRequested
CoordinatorMessage: TypeAlias = (
    InputAccepted
    | CompletionSubmitted
    | RequestFinished
    | OperationFinished
    | OperationUnreachable
    | OperationSuspended
    | OperationPaused
    | Verdict
    | UsageReported
    | OutputSampled
    | CloseRequested
)
