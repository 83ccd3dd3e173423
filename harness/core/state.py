"""A session's state. Only `fold` changes it, and only from the log.

The state grows with the live context and the unfinished calls. Of the rest of the history, it keeps only the
input ids.
"""

from typing import Literal

from attrs import evolve, field

from harness.core.context import Context
from harness.core.input_ids import InputIds
from harness.core.lifecycle import Lifecycle
from harness.core.repeats import Repeats
from harness.records.classes import define, frozen
from harness.records.content import Part
from harness.records.inputs import Approval, Cancel
from harness.records.log import CloseReason, Setup, Turn, Waiting, WaitingCall
from harness.records.operations import Operation, Outcome
from harness.records.requests import CacheTtl, ToolSpec
from harness.records.text import JsonObject
from harness.records.usage import Bill

HOUR = 3600.0


@define
class CallState:
    """A call that has no final result yet."""

    id: str
    name: str
    arguments: str
    batch: int
    """The turn whose reply made the call."""
    message_id: str = ""
    """The message that pays for what the call spends."""
    background: bool = False
    needs_approval: bool = False
    operation: Operation | None = None
    started_at: float = 0.0
    cancel_reason: str = ""
    spent: Bill = Bill()
    turns_spent: int = 0
    checking: int = 0
    """While the call awaits a verdict, the number of the record that called for it."""
    edit: JsonObject | None = None
    """An approver's arguments, until that verdict."""
    changed: bool = False
    """`arguments` are no longer the model's own."""
    child: str = ""
    """The session of the call's subagent, once that has asked for approval."""
    inner: dict[str, WaitingCall] = field(factory=dict)
    """That subagent's undecided calls."""
    decisions: dict[int, Approval | Cancel] = field(factory=dict)
    """Those made since it last paused, by the number of their record."""
    wait: Waiting | None = None
    """Set once its tool has handed it to the outside world, or put it to sleep."""
    completion: Outcome | None = None
    """The result that came from outside."""

    @property
    def started(self) -> bool:
        return self.operation is not None and self.operation.status != "ready"

    @property
    def paused(self) -> bool:
        """Whether this is a subagent that only waits for decisions."""
        return self.started and self.needs_approval

    @property
    def idle(self) -> bool:
        """Whether it waits for something outside the session, which may take days."""
        return self.needs_approval or self.wait is not None

    @property
    def running(self) -> bool:
        return self.started and not self.idle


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
    message_id: str = ""
    """The newest message when the last turn began, which pays for it."""
    answered: int = 0
    """Regular turns, including those that a fork inherited."""
    quiet_since: float = 0.0
    """When the model last replied."""
    early: bool = False
    """It delivers only results, while others of their batch still run."""
    unused_wakes: int = 0
    """See `Pending.unused_wakes`."""


@define
class AnswerState:
    """The work on the newest message. The next message starts it afresh."""

    message_id: str = ""
    message: tuple[Part, ...] = ()
    bill: Bill = Bill()
    text: str = ""
    """The model's latest text since that message."""
    whole: bool = False
    """The last reply ended normally, had text, and made no call."""
    unchecked: int = 0
    """The number of that reply's record, until the validator has judged it."""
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
    unseen: bool = False
    """The model has yet to reply to this context, which was imported or built with another model."""
    summary: str = ""
    tokens_at_summary: int = 0
    """The context's size after the last summary, whether or not it was accepted."""
    turn_of_summary: int = 0
    """How many regular turns had been answered by then."""
    summary_was_cut: bool = False
    tokens_at_overflow: int | None = None
    skills: tuple[str, ...] = ()
    """The skills whose instructions a summary has replaced."""


@define
class CacheState:
    used_at: float | None = None
    """When the provider last saw the current prefix."""
    refreshes: int = 0
    """Since the last reply."""
    failed_refreshes: float = 0
    """In a row. Infinite once a refreshed prefix has missed."""
    seen_at: float | None = None
    """When the provider last saw any prefix of this session."""
    ttl: CacheTtl = "5m"
    holds_items: bool = False
    """With `ttl`: what the last regular turn asked for."""
    prompt_tokens: int = 0
    """The size of the last prompt that was answered, as the provider counted it."""
    written_tokens: int = 0
    paused_tokens: int = 0
    """The context's size, summed over the waits for a person that only an hour's cache would outlast."""
    pause_counted: bool = False
    turn_at: float = 0.0
    """When the last regular turn was sent."""
    refreshed_needlessly: bool = False
    """A turn has come after a refresh, but in time to find the entry alive without it."""
    effort: str | None = None
    earlier_efforts: tuple[tuple[int, str | None], ...] = ()
    """With `effort`, of the last regular turn: see `Request.earlier_efforts`."""
    has_hit: bool = False
    missed: bool = False
    """Whether a miss has been reported."""


@define
class FallbackState:
    first: str = ""
    """The model that the session chose, while another answers in its place."""
    since: float = 0.0
    departures: int = 0
    """How often the session has left its first model since that last replied."""
    tried: tuple[str, ...] = ()
    """The models that have failed since the last reply."""
    outage: str = ""
    """The latest of those failures that was transient."""
    restart: bool = False
    """The next turn goes to the first model, however recently that failed."""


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
    metadata: dict[str, str] = field(factory=dict)
    input_ids: InputIds = field(factory=InputIds)
    history_digest: str | None = None
    """Identifies the history that came with the first message. `None` until there is a message."""

    setup: Setup = Setup("", "")
    added_recall: ToolSpec | None = None
    model: str = ""
    effort: str | None = None
    """With `model`: the setup's, unless a `settings` input has changed it."""
    private_model: bool = False
    """`model` was given as an object, so only the owner that chose it can reach it."""

    context: Context = field(factory=Context)
    news: list[News] = field(factory=list)
    """Oldest first."""
    calls: dict[str, CallState] = field(factory=dict)
    servers: dict[str, CallState] = field(factory=dict)
    """The completed calls whose work goes on. Each holds the operation that watches it."""
    calls_made: int = 0
    batch: int = 0
    """The newest turn that made calls."""

    lifecycle: Lifecycle = field(factory=Lifecycle)
    turn: TurnState = field(factory=TurnState)
    answer: AnswerState = field(factory=AnswerState)
    compaction: CompactionState = field(factory=CompactionState)
    cache: CacheState = field(factory=CacheState)
    budget: BudgetState = field(factory=BudgetState)
    fallback: FallbackState = field(factory=FallbackState)

    def call_or_server(self, call_id: str) -> CallState | None:
        return self.calls.get(call_id) or self.servers.get(call_id)

    @property
    def first_model(self) -> str:
        """The model that the setup or an input chose. `model` differs from it while a fallback answers."""
        return self.fallback.first or self.model

    @property
    def recall(self) -> ToolSpec | None:
        """The `Recall` tool, if it has been added, under a name that none of the agent's tools has."""
        spec = self.added_recall
        while spec and any(tool.name == spec.name for tool in self.setup.tools):
            spec = evolve(spec, name=f"{spec.name}_")
        return spec

    @property
    def tools(self) -> tuple[ToolSpec, ...]:
        """The tools that the model sees."""
        return (*self.setup.tools, spec) if (spec := self.recall) else self.setup.tools

    @property
    def batch_running(self) -> int:
        """How many foreground calls of the newest batch have not ended, and are not idle."""
        waited_for = (call for call in self.calls.values() if not (call.background or call.idle))
        return sum(call.batch == self.batch for call in waited_for)

    @property
    def closed(self) -> CloseReason | None:
        return self.lifecycle.closed

    @property
    def answer_due(self) -> bool:
        """Whether only the validator stands between the session and `done`."""
        return bool(self.answer.unchecked) and not (self.calls or self.news or self.turn.current)

    @property
    def working(self) -> bool:
        """Whether time counts against the budget."""
        if self.closed or self.lifecycle.phase != "active":
            return False
        busy = (call.running or call.checking for call in self.calls.values())
        return bool(self.turn.current or self.news) or self.answer_due or any(busy)
