"""A log as a person reads it: turns, calls and what happened between them."""

from contextlib import suppress
from typing import TypeAlias

from attrs import define, field, frozen

from harness.cli.terminal import describe_spend
from harness.core import wait_state
from harness.core.arguments import parse_arguments
from harness.core.fold import apply
from harness.core.state import State
from harness.errors import LogError, ToolError
from harness.records import inputs, log
from harness.records.content import Document, Image, Part, Text, ToolCall, text_of
from harness.records.messages import ChatMessage
from harness.records.operations import Operation, Transition
from harness.records.text import dumps
from harness.records.usage import Bill


@define(eq=False)
class CallEntry:
    id: str
    tool: str
    arguments: str
    asked: float
    start: float | None = None
    end: float | None = None
    status: str = "queued"
    result: tuple[Part, ...] = ()
    inherited: bool = True
    """Until its operation is seen: a fork copies none."""

    @property
    def at(self) -> float:
        return self.end or self.asked

    @property
    def outcome(self) -> str:
        if self.start is None or self.end is None:
            return self.status
        return f"{self.status} after {duration(self.end - self.start)}"

    @property
    def whole(self) -> str:
        """Every argument, with a text's own line ends."""
        with suppress(ToolError):
            given = parse_arguments(self.arguments)
            texts = {k: v if isinstance(v, str) else dumps(v).decode() for k, v in given.items()}
            return "\n".join(text if len(texts) == 1 else f"{name}: {text}" for name, text in texts.items())
        return self.arguments


@define(eq=False)
class Turn:
    id: int
    summary: bool
    model: str
    at: float
    end: float | None = None
    number: int | None = None
    """The number for `fork --turn`. Only an answered regular turn has one."""
    problem: str = "no reply yet"
    text: str = ""
    bill: Bill = Bill()
    calls: list[CallEntry] = field(factory=list)

    @property
    def name(self) -> str:
        return "summary" if self.summary else f"turn {self.number}" if self.number else "request"

    @property
    def facts(self) -> str:
        took = "" if self.end is None else duration(self.end - self.at)
        spend = describe_spend(self.bill.usage, self.bill.cost) if self.bill.usage.total else ""
        return ", ".join(filter(None, (self.problem, took, spend)))


@frozen(eq=False)
class Note:
    at: float
    kind: str
    remark: str = ""
    content: tuple[Part, ...] = ()


Entry: TypeAlias = Turn | CallEntry | Note


@define
class Transcript:
    session: str
    state: State = field(factory=State)
    began: float = 0.0
    now: float = 0.0
    """The latest time so far: a clock that was set back does not make time run backwards."""
    entries: list[Entry] = field(factory=list)
    """Turns are ordered by their start, and calls by their end."""
    turns: list[Turn] = field(factory=list)
    calls: dict[str, CallEntry] = field(factory=dict)
    pauses: list[tuple[float, float]] = field(factory=list)
    """When the session was at rest, closed or perhaps dead."""
    _answered: int = 0

    @property
    def status(self) -> str:
        return self.state.closed or "open"

    def add(self, commit: log.Commit) -> None:
        state = self.state
        if not state.seq:
            self.began = self.now = commit.at
        crashed = any(isinstance(each, inputs.Input) and each.kind == "crash" for each in commit.records)
        if crashed or state.closed:
            self._abandon_turn()
        if commit.at > self.now and (crashed or not state.working):
            self.pauses.append((self.now, commit.at))
        self.now = max(self.now, commit.at)
        for record in commit.records:
            setup = state.setup
            try:
                apply(state, record, commit.at)
                self._tell(record, setup)
            except (LookupError, ValueError) as error:
                where = f"record {state.seq} of session {self.session}"
                raise LogError(f"{where} does not follow from those before it: {error}") from error

    def _tell(self, record: log.Record, earlier: log.Setup) -> None:
        if isinstance(record, log.ToolCallStatus) and record.arguments is not None:
            call = self.calls[record.call]
            self.entries.append(Note(self.now, "changed", f"{call.id} was {call.arguments}"))
            call.arguments = dumps(dict(record.arguments)).decode()
        match record:
            case log.Turn():
                self.turns.append(Turn(record.id, bool(record.summarise), self.state.model, self.now))
                self.entries.append(self.turns[-1])
            case log.ModelResponse():
                self._reply(self.turns[-1], record)
            case Operation():
                self.calls[record.id].inherited = False
            case Transition(status="awaiting" | "canceling"):
                call = self.calls[record.id]
                call.start = self.now if call.start is None else call.start
                call.status = "running" if record.status == "awaiting" else "canceling"
            case log.ToolCallStatus(status="needs_approval"):
                self.calls[record.call].status = "needs approval"
            case log.Waiting():
                self.calls[record.call].status = "waiting"
                self.entries.append(
                    Note(self.now, "waiting", f"{record.call} is {wait_state.describe(record)}")
                )
            case log.Paused():
                self.calls[record.call].status = "needs approval"
                for each in record.waiting:
                    remark = f"{record.call}.{each.id} {each.tool} {each.arguments}"
                    self.entries.append(Note(self.now, "needs approval", remark))
            case log.ToolCallStatus(final=True):
                call = self.calls[record.call]
                call.end, call.status, call.result = self.now, record.status, record.content
                if call.inherited and record.status != "refused":
                    call.start = call.asked
                self.entries.append(call)
            case log.Setup():
                tools = ", ".join(tool.name for tool in record.tools) or "no tools"
                changed = record.instructions and record.instructions != earlier.instructions
                instructions = (Text(record.instructions),) if changed else ()
                self.entries.append(
                    Note(self.now, "setup", f"{record.model or 'any model'} with {tools}", instructions)
                )
            case inputs.Input(payload=inputs.Message(content=content, history=history)) if history:
                self.entries += (Note(self.now, "history", past.role, _shown(past)) for past in history)
                self.entries.append(Note(self.now, "user", "", content))
            case _ if note := note_on(record, self.now):
                self.entries.append(note)

    def _reply(self, turn: Turn, response: log.ModelResponse) -> None:
        turn.end, turn.text, turn.bill = self.now, text_of(response.content), response.bill
        stops = {"end": "", "length": "cut by the output limit"}
        turn.problem = stops.get(response.stop, response.stop)
        if response.failure:
            turn.problem += f": {response.failure.message}"
        elif response.refusal:
            turn.problem += f": {response.refusal}"
        if response.answered and not turn.summary:
            turn.number = self._answered = self._answered + 1
            made = (part for part in response.content if isinstance(part, ToolCall))
            turn.calls = [CallEntry(call.id, call.name, call.arguments, self.now) for call in made]
            self.calls |= {call.id: call for call in turn.calls}

    def _abandon_turn(self) -> None:
        if self.turns and self.turns[-1].end is None:
            self.turns[-1].end, self.turns[-1].problem = self.now, "never answered"
            self.turns[-1].bill = Bill(unreported=1)


def _shown(message: ChatMessage) -> tuple[Part, ...]:
    return (*message.parts, *(Text(f"{call.name} {call.arguments}") for call in message.calls))


def note_on(record: log.Record, at: float) -> Note | None:
    """Describe a record outside any turn or call, if it is of interest to a reader."""
    match record.payload if isinstance(record, inputs.Input) else record:
        case inputs.Message(content=content):
            return Note(at, "user", "", content)
        case inputs.Crash(torn_bytes=torn):
            tail = f", less {torn:,} bytes of a torn write" if torn else ""
            return Note(at, "crash", f"resumed from the log{tail}")
        case inputs.Heartbeat(text=text):
            return Note(at, "heartbeat", "", (Text(text),))
        case inputs.Note(text=text):
            return Note(at, "note", "", (Text(text),))
        case inputs.HardStop(reason=reason):
            return Note(at, "stop", reason)
        case inputs.Resume(automatic=automatic):
            return Note(at, "resume", "after an outage" * automatic)
        case inputs.Configure(model=model, effort=effort):
            return Note(at, "settings", ", ".join(filter(None, (model, effort and f"effort {effort}"))))
        case inputs.Cancel(call=call, reason=reason):
            return Note(at, "cancel", f"{call} {reason}".strip())
        case inputs.Approval(call=call, approved=approved, reason=reason, arguments=edit, by=by):
            edited = "" if edit is None else f"with {dumps(dict(edit)).decode()}"
            remark = " ".join(filter(None, (call, by and f"by {by}", edited, reason)))
            return Note(at, "approved" if approved else "denied", remark)
        case log.ServerStatus(call=call, status="ended", text=text):
            return Note(at, "server", f"{call} ended: {text}")
        case log.AnswerAccepted():
            return Note(at, "accepted", "the answer passed its validator")
        case log.Notice(text=text):
            return Note(at, "notice", text)
        case log.Compaction(tokens_left_out=tokens):
            return Note(at, "compaction", f"the summary replaces about {tokens:,} tokens")
        case log.Masking(tokens_left_out=tokens):
            return Note(at, "masking", f"about {tokens:,} tokens of old results left the context")
        case log.CacheMiss(text=text):
            return Note(at, "cache", text)
        case log.Repair(kind=kind):
            done = {"clip": "long texts were cut", "images": "older images were dropped"}
            return Note(at, "repair", done.get(kind, "earlier reasoning was dropped"))
        case log.Spend(purpose=purpose, bill=bill, call=call):
            what = "cache refresh" if purpose == "refresh" else call
            return Note(at, "spend", f"{what}, {describe_spend(bill.usage, bill.cost)}")
        case log.Fallback(model=model, cause=cause):
            return Note(
                at, "fallback", f"back to {model}" if cause == "return" else f"{model} takes over ({cause})"
            )
        case log.Halt(status=status, message=message, outage=outage):
            return Note(at, "parked" if outage else status, message)
        case log.Fork(parent=parent, turn=turn):
            return Note(at, "fork", f"all above is a copy of {parent}, up to turn {turn}")
        case log.Closed(reason=reason):
            return Note(at, "closed", reason)
    return None


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    if minutes >= 1440:
        return f"{minutes // 1440}d {minutes // 60 % 24}:{minutes % 60:02}"
    head = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{head}:{tenths / 10:04.1f}"


def words(part: Part) -> str:
    if isinstance(part, Document):
        return f"[document {part.name}, {part.size:,} bytes]"
    return f"[image, {part.width} x {part.height}]" if isinstance(part, Image) else part.text
