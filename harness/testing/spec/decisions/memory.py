"""What decisions remember of the log, beyond what requests and results need."""

import math

from attrs import define, evolve, field

from harness.records import inputs, log
from harness.records.content import Text, ToolCall
from harness.records.text import count_tokens, dumps
from harness.testing.spec.decisions import sizes
from harness.testing.spec.session import Session


@define
class Remedies:
    """What has been tried against a full window since the last reply."""

    overflowed: bool = False
    summaries: int = 0
    summaries_overflowed: int = 0
    compacted: bool = False


@define
class Strikes:
    """What a model has done wrong in the work on one message."""

    cuts: int = 0
    wrong_answers: int = 0
    reminders: int = 0
    repeats: int = 0
    warned: bool = False
    batches: list[tuple[int, list[object]]] = field(factory=list)
    """The calls and results of the last five replies to get one."""


@define
class Cache:
    ttl: str = "5m"
    holds_items: bool = False
    used_at: float | None = None
    """When the provider last saw the current prefix. `seen_at` is when it last saw any."""
    seen_at: float | None = None
    turn_at: float = 0.0
    prompt: int = 0
    written: int = 0
    paused: int = 0
    pause_counted: bool = False
    refreshes: int = 0
    failures: float = 0
    needless: bool = False
    has_hit: bool = False
    missed: bool = False


@define
class Detour:
    """A stay on a fallback."""

    first: str = ""
    since: float = 0.0
    departures: int = 0
    tried: tuple[str, ...] = ()
    outage: str = ""
    cut_short: bool = False


@define
class Memory(Session):
    tried: Remedies = field(factory=Remedies)
    strikes: Strikes = field(factory=Strikes)
    cache: Cache = field(factory=Cache)
    detour: Detour = field(factory=Detour)

    fixed_tokens: int = 0
    read_tokens: int = 0
    hidden_tokens: int = 0
    """By how much the provider's count exceeded the estimate."""

    last_turn: int = 0
    sent_at: float | None = None
    quiet_since: float = 0.0
    all_replies: int = 0
    """With those that a fork inherited."""
    batch: int = 0
    calls_made: int = 0
    woken_early: bool = False
    unused_wakes: int = 0
    abandoned: bool = False
    halted_at: float = 0.0
    private: bool = False
    """The chosen model was given as an object."""

    compact: bool = False
    foreign: bool = False
    """The context was imported or built with another model, and this one has yet to reply to it."""
    size_at_summary: int = 0
    replies_at_summary: int = 0
    summary_was_cut: bool = False
    size_at_overflow: int = 0
    skills: tuple[str, ...] = ()

    subagent_replies: int = 0
    lost: int = 0
    wasted: int = 0
    unmetered: int = 0

    @property
    def unread_tokens(self) -> int:
        return sizes.of_items(self.conversation.everything[self.conversation.read :])

    @property
    def tokens(self) -> int:
        return self.fixed_tokens + self.read_tokens + self.unread_tokens + self.hidden_tokens

    @property
    def scale(self) -> float:
        return 1 + self.hidden_tokens / (self.fixed_tokens + self.read_tokens + 1)

    @property
    def batch_running(self) -> int:
        return sum(c.turn == self.batch and not c.background and not c.idle for c in self.calls.values())

    def read(self, record: log.Record, at: float) -> None:
        self._before(record, at)
        turn, setup, model, effort = self.turn, self.setup, self.model, self.effort
        super().read(record, at)
        if isinstance(record, log.Setup | log.RecallAdded):
            schemas = [[tool.name, tool.description, tool.parameters] for tool in self.tools]
            self.fixed_tokens = count_tokens(self.setup.instructions + dumps(schemas).decode())
        rewrote = isinstance(record, log.Compaction | log.Masking | log.Repair | log.RecallAdded)
        if rewrote or isinstance(record, log.ModelResponse) or getattr(record, "kind", "") == "external":
            before = self.read_tokens
            self.read_tokens = sizes.of_items(self.conversation.items[: self.conversation.read])
            if self.read_tokens < before:
                self.hidden_tokens = self.hidden_tokens * self.read_tokens // before
        if rewrote or evolve(setup, amendment=self.setup.amendment or setup.amendment) != self.setup:
            self.cache.used_at = None
        if setup.model != self.setup.model:
            self.detour, self.private = Detour(), False
        if model != self.model:
            self.foreign |= bool(model)
            self.size_at_overflow, self.tried = 0, Remedies()
            self.cache.failures, self.cache.has_hit = 0, False
        if (model, effort) != (self.model, self.effort):
            self.cache.used_at = self.sent_at = None
        if turn and isinstance(record, log.ModelResponse):
            self._ended(turn, record)
        elif turn and not self.turn:
            self.lost, self.wasted = self.lost + 1, self.wasted + 1
        elif isinstance(record, log.Compaction):
            self.skills, self.size_at_summary = record.skills, self.tokens
            self.tried.compacted, self.tried.overflowed = True, False
            if self.foreign and record.cut > 1 and not self.tried.summaries_overflowed:
                self.tried = Remedies()

    def _before(self, record: log.Record, at: float) -> None:
        cache, strikes = self.cache, self.strikes
        match record:
            case inputs.Input():
                self._input_comes(record.payload, at)
            case log.Turn():
                self.last_turn, self.sent_at = record.id, at
                if cache.ttl != self.ttl_of(record):
                    cache.ttl, cache.used_at = self.ttl_of(record), None
                if not record.summarise:
                    cache.holds_items = record.cache_items and cache.ttl != "off"
                    cache.needless |= cache.refreshes > 0 and at < cache.turn_at + 300
                    cache.turn_at, self.compact = at, False
                    self.woken_early = self.batch_running > 0 and all(k == "result" for k, _ in self.news)
            case log.ModelResponse(failure=failure) if failure and failure.kind != "overflow":
                if self.turn and not self.turn.summarise and self.carries_only_heartbeats:
                    self.quiet_since = at
            case log.ToolCallStatus(final=True):
                self._note_repeat(record)
            case log.Notice(reason=reason):
                strikes.wrong_answers += reason == "output"
                strikes.reminders += reason == "no_answer"
                strikes.warned |= reason == "repeating"
            case log.Spend(purpose="refresh"):
                cache.refreshes += 1
                cache.used_at, cache.seen_at = (
                    cache.used_at and record.sent_at,
                    record.sent_at or cache.seen_at,
                )
                if not record.sent_at:
                    cache.failures += not record.bill.unreported
                elif cache.failures < math.inf:
                    cache.failures = 0
            case log.Spend():
                self.subagent_replies += record.turns
            case log.CacheMiss():
                cache.missed, cache.failures = True, math.inf if record.refreshed else cache.failures
            case log.Repair():
                self.tried.overflowed = False
            case log.Fallback():
                self._detour(record, at)
            case log.Halt():
                self.tried, self.halted_at = Remedies(), at
                if record.status == "failed" and record.outage != "operation":
                    self.detour = evolve(self.detour, tried=(), outage="", cut_short=True)
                if not record.outage:
                    self.strikes, self.unmetered = Strikes(), 0
            case log.Closed():
                self.tried, self.size_at_overflow = Remedies(), 0
            case log.Fork():
                self.subagent_replies = self.lost = self.wasted = self.unmetered = 0
                cache.used_at, self.compact = None, False
                self.detour = Detour(self.detour.first, cut_short=True)

    def _input_comes(self, payload: inputs.Payload, at: float) -> None:
        cache = self.cache
        person_is_back = isinstance(payload, inputs.Message | inputs.Approval) and not self.working
        if person_is_back and cache.seen_at is not None and not cache.pause_counted:
            cache.paused += self.tokens if 300 < at - cache.seen_at <= 3600 else 0
            cache.pause_counted = True
        match payload:
            case inputs.Message():
                self.strikes, self.wasted, self.unused_wakes = Strikes(), 0, min(self.unused_wakes, 0)
                self.foreign |= bool(payload.history)
            case inputs.Resume(automatic=False):
                self.wasted = 0
            case inputs.HardStop():
                self.abandoned = payload.abandoned
            case inputs.Configure(model=str()):
                self.detour, self.private = Detour(), payload.private
            case inputs.Compact():
                self.compact = True

    def _detour(self, record: log.Fallback, at: float) -> None:
        old, first = self.detour, self.detour.first or self.model
        self.detour = Detour("" if record.model == first else first, at, old.departures)
        if record.cause != "return":
            self.detour.departures += not old.first
            self.detour.tried = (*old.tried, self.model)
            self.detour.outage = record.message if record.cause == "outage" else old.outage

    def _note_repeat(self, result: log.ToolCallStatus) -> None:
        strikes, call = self.strikes, self.calls[result.call]
        if not strikes.batches or strikes.batches[-1][0] != call.turn:
            strikes.batches = [*strikes.batches[-4:], (call.turn, [])]
            strikes.repeats += 1
        content = [part.text if isinstance(part, Text) else part.sha256 for part in result.content]
        made = (call.tool, call.arguments, result.status, content)
        if not any(made in earlier for _, earlier in strikes.batches[:-1]):
            strikes.repeats, strikes.warned = 0, False
        strikes.batches[-1][1].append(made)

    def _ended(self, turn: log.Turn, response: log.ModelResponse) -> None:
        overflowed = response.failure and response.failure.kind == "overflow"
        if response.failure:
            self.wasted += response.bill.unreported + bool(response.bill.usage.total)
        elif response.answered:
            self.detour.tried, self.detour.outage = (), ""
            self.detour.departures = self.detour.departures if self.detour.first else 0
        if turn.summarise and overflowed:
            self.tried.summaries_overflowed += 1
        elif turn.summarise and response.stop != "interrupted":
            self.tried.summaries += 1
            self.compact, self.summary_was_cut = False, response.stop == "length"
            self.size_at_summary, self.replies_at_summary = self.tokens, self.all_replies
            self.cache.seen_at = self.sent_at if response.answered else self.cache.seen_at
        elif overflowed:
            self.tried.overflowed, self.size_at_overflow = True, self.tokens
        elif response.answered:
            self._replied(response)

    def _replied(self, reply: log.ModelResponse) -> None:
        cache, usage, reported = self.cache, reply.bill.usage, reply.context_tokens
        if reported:
            self.hidden_tokens = max(0, reported - self.fixed_tokens - self.read_tokens)
        self.foreign &= not self.conversation.sent
        self.tried, self.quiet_since = Remedies(), self.at
        self.lost, self.wasted, self.all_replies = 0, 0, self.all_replies + 1
        self.unmetered = self.unmetered + 1 if reply.bill.unreported and not reported else 0
        cache.used_at, cache.seen_at = self.sent_at if self.conversation.sent else None, self.sent_at
        cache.refreshes, cache.pause_counted = 0, False
        cache.prompt = max(0, reported - usage.output - usage.reasoning)
        cache.written, cache.has_hit = cache.written + usage.cache_write, cache.has_hit or usage.cached > 0
        made = sum(isinstance(part, ToolCall) for part in reply.content)
        self.calls_made, self.batch = self.calls_made + made, reply.turn if made else self.batch
        if self.woken_early:
            self.unused_wakes = max(min(self.unused_wakes, 0) - 1, -8) if made else self.unused_wakes + 1
        self.strikes.cuts = self.strikes.cuts + 1 if reply.stop == "length" else 0
        self.strikes.reminders = 0 if made else self.strikes.reminders
