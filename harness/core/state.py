"""A session's state. Only `fold` changes it, and only from the log.

The state grows with the live context and the unfinished calls. Of the rest of the history, it keeps only the
input ids.
"""

from typing import Literal

from attrs import define, field, frozen

from harness.core.context import Context
from harness.core.lifecycle import Lifecycle
from harness.core.repeats import Repeats
from harness.records.log import CloseReason, Setup, Turn
from harness.records.operations import Operation
from harness.records.usage import Bill


@define
class CallState:
    """A call that has no final result yet."""

    id: str
    name: str
    arguments: str
    batch: int
    """The turn whose reply made the call."""
    background: bool = False
    needs_approval: bool = False
    operation: Operation | None = None
    started_at: float = 0.0
    cancel_reason: str = ""
    spent: Bill = Bill()
    turns_spent: int = 0

    @property
    def started(self) -> bool:
        return self.operation is not None and self.operation.status != "ready"


@frozen
class News:
    """Something that the model has yet to answer. Only a result may wait for the wake policy."""

    at: float
    kind: Literal["message", "notice", "heartbeat", "result"]


@define
class TurnState:
    current: Turn | None = None
    """The turn in flight."""
    sent_at: float | None = None
    """When its request was sent, unless the model or the effort has changed since."""
    carried: int = 0
    """How many items of `State.news` it delivers."""
    last_id: int = 0
    quiet_since: float = 0.0
    """When the model last replied."""


@define
class AnswerState:
    """The work on the newest message. The next message starts it afresh."""

    message_id: str = ""
    text: str = ""
    """The model's latest text since that message."""
    whole: bool = False
    """The last reply ended normally, had text, and made no call."""
    call_in_text: bool = False
    """The last reply wrote a call as text, instead of making it."""
    continuing: bool = False
    """The output limit cut the last reply, so the next one continues its text."""
    cut_replies: int = 0
    wrong_answers: int = 0
    reminders: int = 0
    """How often the model has been asked for a missing answer, since it last made a call."""
    turns: int = 0
    spoke_early: bool = False
    """The model gave what may be an answer while calls still ran, and has not been told that it is none."""
    earlier: tuple[str, ...] = ()
    """The texts of such replies."""
    unknown: tuple[CallState, ...] = ()
    cut: tuple[CallState, ...] = ()
    repeats: Repeats = field(factory=Repeats)


@define
class Attempts:
    """The remedies for a full window that have been tried since the last answered turn."""

    overflowed: bool = False
    summaries: int = 0
    summaries_overflowed: int = 0
    compacted: bool = False


@define
class CompactionState:
    tried: Attempts = field(factory=Attempts)
    requested: bool = False
    summary: str = ""
    tokens_at_summary: int = 0
    """The context's size after the last summary, whether or not it was accepted."""
    tokens_at_overflow: int | None = None


@define
class CacheState:
    used_at: float | None = None
    """When the provider last saw the current prefix."""
    refreshes: int = 0
    """Since the last reply."""


@define
class BudgetState:
    bill: Bill = Bill()
    turns: int = 0
    """Regular turns that were answered."""
    subagent_turns: int = 0
    seconds: float = 0.0
    lost: int = 0
    """Requests since the last reply that were sent, and whose end was never logged."""
    wasted: int = 0
    """Attempts that may have been billed and gave no reply, since the last reply, message or resume."""
    unmetered: int = 0
    """Consecutive replies that reported no usage."""


@define
class State:
    seq: int = 0
    at: float = 0.0
    cache_key: str = ""
    nonce: str = ""
    parent: str = ""
    """The session that runs this one as a subagent. A fork has none."""
    input_ids: set[str] = field(factory=set)

    setup: Setup = Setup("", "")
    model: str = ""
    effort: str | None = None
    """With `model`: the setup's, unless a `settings` input has changed it."""
    private_model: bool = False
    """`model` was given as an object, so only the owner that chose it can reach it."""

    context: Context = field(factory=Context)
    news: list[News] = field(factory=list)
    """Oldest first."""
    calls: dict[str, CallState] = field(factory=dict)
    calls_made: int = 0
    batch: int = 0
    """The newest turn that made calls."""

    lifecycle: Lifecycle = field(factory=Lifecycle)
    turn: TurnState = field(factory=TurnState)
    answer: AnswerState = field(factory=AnswerState)
    compaction: CompactionState = field(factory=CompactionState)
    cache: CacheState = field(factory=CacheState)
    budget: BudgetState = field(factory=BudgetState)

    @property
    def closed(self) -> CloseReason | None:
        return self.lifecycle.closed

    @property
    def working(self) -> bool:
        """Whether time counts against the budget."""
        if self.closed or self.lifecycle.phase != "active":
            return False
        return bool(self.turn.current or self.news) or any(call.started for call in self.calls.values())
