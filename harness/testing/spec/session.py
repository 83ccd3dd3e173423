"""What each record means, and the request that each turn sends."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, TypeAlias, assert_never

from attrs import define, evolve, field

from harness.records import inputs, log
from harness.records.content import Text, ToolCall, text_of
from harness.records.operations import Operation, Transition
from harness.records.requests import CacheTtl, Item, Request, ToolSpec, UserItem
from harness.records.text import dumps
from harness.records.usage import Bill
from harness.testing.spec import wording
from harness.testing.spec.conversation import Conversation, unsigned
from harness.testing.spec.work import PHASES, Call, Task

Build: TypeAlias = Callable[[Sequence[Item]], Sequence[Item]]


@define
class Session:
    """A session as it stands after the records that it has read."""

    seq: int = 0
    at: float = 0.0
    created: log.Created = log.Created("", "")
    parent: str = ""
    nonce: str = ""
    setup: log.Setup = log.Setup("", "")
    model: str = ""
    effort: str | None = None
    recall: ToolSpec | None = None
    sent_effort: str | None = None
    earlier_efforts: tuple[tuple[int, str | None], ...] = ()

    conversation: Conversation = field(factory=Conversation)
    summary: str = ""
    news: list[tuple[str, float]] = field(factory=list)
    """The kind and time of each thing that the model has yet to answer."""
    turn: log.Turn | None = None
    """The turn in flight. It carries the first `carried` of the news."""
    carried: int = 0
    calls: dict[str, Call] = field(factory=dict)
    servers: dict[str, Call] = field(factory=dict)
    task: Task = field(factory=Task)

    phase: str = "active"
    halt: str = ""
    closed: str | None = None
    """The reason, while the log ends in a `closed` record."""

    bill: Bill = Bill()
    bills: defaultdict[str, Bill] = field(factory=lambda: defaultdict(Bill))
    """By message. A request is paid by the message that was newest when the last turn began."""
    payer: str = ""
    replies: int = 0
    seconds: float = 0.0

    @property
    def tools(self) -> tuple[ToolSpec, ...]:
        recall = self.recall
        while recall and recall.name in {tool.name for tool in self.setup.tools}:
            recall = evolve(recall, name=recall.name + "_")
        return (*self.setup.tools, recall) if recall else self.setup.tools

    @property
    def working(self) -> bool:
        busy = any(call.running or call.checking for call in self.calls.values())
        due = self.turn or self.news or busy or (self.task.unjudged and not self.calls)
        return bool(due) and self.phase == "active" and not self.closed

    def request(self, turn: log.Turn, build: Build = tuple) -> Request:
        """The request of the turn that was just read. `build` is the context builder."""
        known = self.conversation.items
        if plan := turn.summarise:
            shown = build((known[0], *known[plan.start : plan.end]))
            items = (*(map(unsigned, shown) if plan.start > 1 else shown), UserItem((Text(plan.prompt),)))
        else:
            items = tuple(build(tuple(known)))
        last_change = self.earlier_efforts[-1][0] if self.earlier_efforts and self.conversation.sent else 0
        efforts_in_place = last_change and list(items[:last_change]) == known[:last_change]
        return Request(
            model=self.model,
            instructions=self.setup.instructions,
            tools=self.tools,
            items=items,
            cache_key=self.created.cache_key,
            purpose=turn.purpose,
            effort=self.effort,
            max_output_tokens=self.setup.max_output_tokens,
            cache_ttl=self.ttl_of(turn),
            cache_items=turn.cache_items,
            earlier_efforts=self.earlier_efforts if efforts_in_place else (),
        )

    def ttl_of(self, turn: log.Turn) -> CacheTtl:
        return turn.cache_ttl or ("5m" if self.setup.cache_ttl == "auto" else self.setup.cache_ttl)

    def allows(self, event: str) -> bool:
        return self.phase in PHASES[event][1]

    def follow(self, commits: Iterable[log.Commit]) -> Iterator[tuple[Self, log.Record]]:
        """Read a log, and pause after each record."""
        for commit in commits:
            for record in commit.records:
                self.read(record, commit.at)
                yield self, record

    def read(self, record: log.Record, at: float) -> None:
        if self.working and not (isinstance(record, inputs.Input) and record.kind == "crash"):
            self.seconds += max(0, at - self.at)
        self.seq, self.at, self.closed = self.seq + 1, at, None
        conversation = self.conversation
        match record:
            case inputs.Input():
                self._input(record.id, record.payload)
            case log.Turn():
                self._turn(record)
            case log.ModelResponse():
                self._response(record)
            case log.ToolCallStatus():
                self._status(self.calls[record.call], record)
            case Operation():
                self.calls[record.id].operation = record
            case Transition():
                call = self.calls[record.id]
                if record.status == "awaiting" and not call.started:
                    call.started_at, call.deadline = at, record.deadline or 0
                elif record.status == "awaiting" and call.recovery == "repeat":
                    call.deadline = math.inf  # Its time starts again.
                call.status, call.orphaned = record.status, call.orphaned and record.status != "awaiting"
                if record.status == "canceling":
                    call.cancel_reason, call.unapproved, call.inner = record.reason, False, {}
            case log.Paused():
                call = self.calls[record.call]
                call.unapproved, call.inner = True, {each.id: each for each in record.waiting}
            case log.Waiting():
                self.calls[record.call].wait = record
            case log.ServerStatus():
                self._server(record)
            case log.AnswerAccepted():
                self.task.unjudged = False
            case log.Notice():
                conversation.say(record.text, first=record.reason == "last_result")
                self.news.append(("notice", at))
                self.task.continues |= record.reason == "length"
                self.task.spoke_early &= record.reason != "last_result"
            case log.Spend():
                spender = self.calls.get(record.call or "")
                self._charge(spender.payer if spender else self.payer, record.bill)
            case log.Compaction():
                note = record.opening + self.summary + record.closing
                conversation.summarise(record.cut, [note, *record.messages])
            case log.Masking():
                conversation.mask(record)
            case log.Repair():
                conversation.repair(record)
            case log.RecallAdded():
                self.recall = record.tool
                conversation.new_prefix()
            case log.Setup():
                self._setup(self.setup, record)
            case log.Fallback():
                self._choose(record.model)
            case log.Halt():
                self._advance("parked" if record.outage else record.status)
                self.halt = record.message
            case log.Closed(reason=reason):
                self._owner_gone()
                self.closed = reason
                if reason == "detached":
                    self._advance("handover")
                else:
                    self.phase = (
                        reason if reason in ("stopped", "failed", "parked", "limit_reached") else "active"
                    )
            case log.Created():
                self.created, self.parent, self.nonce = record, record.parent, record.nonce
            case log.Fork():
                self.parent, self.nonce = "", record.nonce
                self.bill, self.replies, self.seconds = Bill(), 0, 0.0
                self.bills.clear()
            case log.CacheMiss():
                pass
            case _:
                assert_never(record)

    def _input(self, input_id: str, payload: inputs.Payload) -> None:
        match payload:
            case inputs.Message():
                if payload.history:
                    self.conversation.begin_with(payload.history)
                self.conversation.arrivals.append(UserItem(wording.user_words(payload.content)))
                self.news.append(("message", self.at))
                self.task = Task(input_id, payload.content)
                self._advance("message")
            case inputs.Heartbeat():
                self.conversation.say(payload.text)
                self.news.append(("heartbeat", self.at))
            case inputs.Note():
                self.conversation.say(payload.text)
            case inputs.Configure():
                self._choose(payload.model or self.model)
                self.effort = payload.effort or self.effort
                self._advance("configure")
            case inputs.Approval() | inputs.Cancel():
                self._decide(payload)
                self._advance("decision")
            case inputs.Completion():
                self.calls[payload.call].completion = payload
            case inputs.HardStop():
                self._advance("stop")
            case inputs.Resume():
                self._advance("retry" if payload.automatic else "resume")
            case inputs.Crash():
                self._owner_gone()
                self._advance("handover")
            case inputs.Compact() | inputs.StopWhenIdle():
                pass
            case _:
                assert_never(payload)

    def _decide(self, decision: inputs.Approval | inputs.Cancel) -> None:
        """The id `c2.c1` names the call `c1` of the subagent that `c2` runs."""
        outer, _, inner = decision.call.partition(".")
        if not (call := self.calls.get(outer)):
            return
        waits = call.unapproved and not call.started and not inner
        if call.inner.pop(inner, None):
            call.unapproved = False
        elif isinstance(decision, inputs.Approval) and decision.approved and waits:
            call.unapproved, call.edit = False, decision.arguments
            call.checking = decision.arguments is not None

    def _turn(self, turn: log.Turn) -> None:
        self.turn, self.payer = turn, self.task.id
        self._advance("turn")
        if turn.summarise:
            return
        if turn.appends_effort:
            self.earlier_efforts += ((len(self.conversation.everything), self.sent_effort),)
        elif not self.conversation.sent or self.effort != self.sent_effort:
            self.earlier_efforts = ()
        self.sent_effort, self.carried = self.effort, len(self.news)
        self.conversation.send()

    def _response(self, response: log.ModelResponse) -> None:
        turn, self.turn = self.turn, None
        if not turn or turn.id != response.turn:
            raise ValueError(f"turn {response.turn} is not in flight")
        self._charge(self.payer, response.bill)
        failure = response.failure
        if turn.summarise:
            if response.stop != "interrupted" and not (failure and failure.kind == "overflow"):
                self.summary = text_of(response.content).strip()
        elif response.answered:
            del self.news[: self.carried]
            self.replies += 1
            self.conversation.reply(response.content)
            self._take_text(response)
            for part in response.content:
                if isinstance(part, ToolCall):
                    self.calls[part.id] = Call(part.id, part.name, part.arguments, turn.id, self.payer)
        elif failure and failure.kind != "overflow" and self.carries_only_heartbeats:
            del self.news[: self.carried]

    @property
    def carries_only_heartbeats(self) -> bool:
        return all(kind == "heartbeat" for kind, _ in self.news[: self.carried])

    def _take_text(self, reply: log.ModelResponse) -> None:
        task, text, unread = self.task, text_of(reply.content), {kind for kind, _ in self.news}
        spoke, made_calls = bool(text.strip()), any(isinstance(part, ToolCall) for part in reply.content)
        if "message" in unread:  # It replies to the message before.
            task.earlier += [text] * spoke
            return
        if spoke:
            task.text = task.text + text if task.continues else text
        task.call_as_text = bool(self.setup.tools) and not made_calls and wording.is_call_as_text(text)
        task.whole = spoke and reply.stop == "end" and not made_calls and not task.call_as_text
        task.unjudged, task.continues = task.whole and self.setup.validates, False
        task.replies += 1
        if (task.whole and (self.calls or "result" in unread)) or (made_calls and len(text) > 1000):
            task.spoke_early = True
            task.earlier.append(task.text)

    def _status(self, call: Call, status: log.ToolCallStatus) -> None:
        if status.final or status.status == "running":
            self.conversation.report(status, call.tool)
        if status.final:
            del self.calls[call.id]
            self.news.append(("result", self.at))
            self.task.unknown += [call] * status.unknown
            self.task.cut += [call] * (status.status == "canceled" and not call.unapproved)
        elif status.status != "running":
            call.background, call.edit = status.background, None
            call.unapproved, call.checking = status.status == "needs_approval", status.status == "checking"
            if status.arguments is not None:
                call.arguments, call.changed = dumps(status.arguments).decode(), True
            if call.background and not call.unapproved and call.id in self.conversation.answers:
                self.news.append(("result", self.at))

    def _server(self, record: log.ServerStatus) -> None:
        if record.status == "running":
            self.servers[record.call] = evolve(self.calls[record.call], status="awaiting")
        elif record.status == "ending":
            server = self.servers[record.call]
            server.status, server.cancel_reason = "canceling", record.text
        else:
            self.servers.pop(record.call, None)
            self.conversation.say(wording.server_ended(record.call, record.text))

    def _setup(self, old: log.Setup, new: log.Setup) -> None:
        """A model or an effort that an input chose stands until the setup itself changes that choice."""
        self.setup = new
        if new.amendment not in ("", old.amendment):
            self.conversation.say(new.amendment)
        if new.model != old.model:
            self._choose(new.model)
        if new.effort != old.effort:
            self.effort = new.effort
        if (new.instructions, new.tools) != (old.instructions, old.tools):
            self.conversation.new_prefix()

    def _choose(self, model: str) -> None:
        if model != self.model:
            self.model = model
            self.conversation.new_prefix()

    def _owner_gone(self) -> None:
        if self.turn:
            self.turn, self.bill = None, self.bill + Bill(unreported=1)
        for call in self.calls.values():
            call.orphaned = call.started and not call.wait

    def _charge(self, payer: str, bill: Bill) -> None:
        self.bill += bill
        self.bills[payer] += bill

    def _advance(self, event: str) -> None:
        if self.allows(event):
            self.phase = PHASES[event][0]
        elif (event, self.phase) == ("handover", "stopping"):
            self.phase = "stopped"
