"""A session's state. Only `fold` changes it, and only from the log.

It grows with the live context and the unfinished calls; of the rest of the history it keeps the input ids.
"""

from attrs import define, field, frozen

from harness.core.context import Context
from harness.records.log import CloseReason, Halt, Setup, Turn
from harness.records.operations import Operation
from harness.records.usage import Bill


@define
class Call:
    """A call that has no final result yet."""

    id: str
    name: str
    arguments: str
    batch: int
    background: bool = False
    needs_approval: bool = False
    operation: Operation | None = None
    started_at: float = 0.0
    cancel_reason: str = ""
    spent: Bill = Bill()

    @property
    def started(self) -> bool:
        return self.operation is not None and self.operation.status != "ready"


@frozen
class News:
    at: float
    urgent: bool
    """It wakes the model at once. Anything else is a result, and is up to the wake policy."""


@define
class Attempts:
    """What has been tried, since the last answered turn, to get the next one answered."""

    overflowed: bool = False
    summaries: int = 0
    summaries_overflowed: int = 0
    compacted: bool = False


@define
class State:
    seq: int = 0
    at: float = 0.0
    cache_key: str = ""
    nonce: str = ""
    setup: Setup = Setup("", "")
    model: str = ""
    effort: str | None = None
    """With `model`: the setup's, unless a `settings` input has changed it."""
    private_model: bool = False
    """Only the owner that chose `model` can reach it."""
    input_ids: set[str] = field(factory=set)
    context: Context = field(factory=Context)

    calls: dict[str, Call] = field(factory=dict)
    calls_made: int = 0
    batch: int = 0
    """The newest turn that made calls."""
    news: list[News] = field(factory=list)
    """What is undelivered, oldest first."""

    turn: Turn | None = None
    """The one in flight."""
    turn_at: float | None = None
    """When it left, unless the model or its effort has changed since."""
    carried: int = 0
    """How much of `news` it holds."""
    last_turn: int = 0
    quiet_since: float = 0.0

    text: str = ""
    """The answer so far to `last_message`."""
    last_message: str = ""
    continuing: bool = False
    """The last reply was cut in mid-text."""
    cut_replies: int = 0
    wrong_answers: int = 0
    unmetered: int = 0
    """Replies in a row that came without usage."""

    tried: Attempts = field(factory=Attempts)
    compact_requested: bool = False
    summary: str = ""
    tokens_at_summary: int = 0
    """The context's size after the last summary, whether that worked or not."""
    tokens_at_overflow: int | None = None

    cached_at: float | None = None
    """When the provider last saw the current prefix."""
    refreshes: int = 0

    bill: Bill = Bill()
    turns: int = 0
    """Answered regular ones."""
    seconds: float = 0.0

    stopped: bool = False
    stop_inherited: bool = False
    """The hard stop predates a crash, so a new message lifts it."""
    halt: Halt | None = None
    halt_message: str = ""
    """Of the last halt, which `closed` lifts."""
    closed: CloseReason | None = None

    @property
    def working(self) -> bool:
        """Whether time counts against the budget."""
        if self.closed or self.halt or self.stopped:
            return False
        return bool(self.turn or self.news) or any(call.started for call in self.calls.values())
