"""What features promise beyond the guarantees, and the simulator that checks both."""

import json
from collections.abc import Iterator

from harness.core.calls import is_subagent
from harness.records.content import Document, Text, ToolCall, text_of
from harness.records.inputs import Approval, Cancel, Configure, HardStop, Input, Message, Resume
from harness.records.log import (
    Closed,
    Created,
    Fallback,
    Fork,
    Halt,
    ModelResponse,
    Notice,
    Setup,
    Spend,
    ToolCallStatus,
    Turn,
)
from harness.records.operations import Operation, Transition
from harness.testing import Evidence, Simulator
from harness.testing.checkers.observations import Followed, Left, Rested
from properties.control import CONTROL


def cancels_bind(evidence: Evidence) -> Iterator[str]:
    """By the end of the commit that holds a cancel, a denial or a stop, its calls are canceling or over."""
    live: set[str] = set()
    unapproved: set[str] = set()
    repeatable = {
        each.id for _, each in evidence.logged(Operation) if each.recovery == "repeat" or is_subagent(each)
    }
    for commit in (each for each in evidence.commits if each.seq > evidence.inherited):
        doomed: set[str] = set()
        for record in commit.records:
            match record:
                case ToolCallStatus(call=call, status="checking" | "accepted" | "needs_approval" as status):
                    live.add(call)
                    unapproved |= {call} if status == "needs_approval" else set()
                case Transition(id=call, status=status) if status != "awaiting":
                    live.discard(call)
                case Input(payload=Approval(call=call, approved=approved)) if call in unapproved:
                    unapproved.remove(call)
                    doomed |= set() if approved else {call}
                case Input(payload=Cancel(call=call)):
                    doomed.add(call)
                case Input(payload=HardStop(abandoned=abandoned)):
                    doomed |= live - (repeatable - unapproved if abandoned else set())
        for call in sorted(doomed & live):
            yield f"record {commit.seq}: call {call} goes on after it was canceled"


def stops_hold(evidence: Evidence) -> Iterator[str]:
    """After a hard stop, nothing is asked or started until a message or a resume is logged."""
    stopped = False
    for seq, record in evidence.records[evidence.inherited :]:
        match record:
            case Input(payload=HardStop()):
                stopped = True
            case Input(payload=Message() | Resume()):
                stopped = False
            case Turn() | Transition(status="awaiting") if stopped:
                yield f"record {seq}: the session works on after a stop"


def writes_come_first(evidence: Evidence) -> Iterator[str]:
    """A call that comes after a lane starts only once its reply's earlier calls in that lane have ended."""
    earlier: list[Operation] = []
    awaited: dict[str, set[str]] = {}
    ended: set[str] = set()
    for seq, record in evidence.records:
        match record:
            case ModelResponse():
                earlier = []
            case Operation() if record.id not in awaited:  # A check logs it a second time.
                awaited[record.id] = {each.id for each in earlier if each.lane and each.lane == record.after}
                earlier.append(record)
            case ToolCallStatus(final=True):
                ended.add(record.call)
            case Transition(id=call, status="awaiting") if awaited[call] - ended:
                yield f"record {seq}: call {call} starts before call {min(awaited[call] - ended)} has ended"


def answers_are_typed(evidence: Evidence) -> Iterator[str]:
    """A session that asks for a type is done only with an answer of that type."""
    if not any("JSON alone" in setup.instructions for _, setup in evidence.logged(Setup)):
        return
    for result in (each.result for each in evidence.seen(Rested)):
        typed = result.output and {"count": result.output.count} == json.loads(result.text)
        if result.status == "done" and result.turns and not typed:
            yield f"it is done with the answer {result.text[:40]!r}, and the output {result.output}"
    wrong, text, regular = 0, "{", False
    for seq, record in evidence.records:
        regular = not record.summarise if isinstance(record, Turn) else regular
        if isinstance(record, ModelResponse) and record.answered and regular:
            text = text_of(record.content)
        if record == Closed("done") and seq > evidence.inherited and not text.startswith("{"):
            yield f"record {seq}: it closes as done with the answer {text[:40]!r}"
        wrong = 0 if isinstance(record, Halt) or getattr(record, "kind", "") == "external" else wrong
        wrong += isinstance(record, Notice) and record.reason == "output"
        if wrong > 4:
            yield f"record {seq}: the model is corrected for the {wrong}th time"


def subagents_are_counted(evidence: Evidence) -> Iterator[str]:
    """A parent's usage is its own and its children's, and a child ends before its call does."""
    children = [each for each in evidence.others.values() if _parent(each) == evidence.session]
    if any(child.unfinished for child in children):
        return
    for child in children:
        if not isinstance(last := child.records[-1][1], Closed) or last.reason == "detached":
            yield f"the subagent {child.session} was left running"
    logged = sum(spend.bill.usage.total for spend in _own(evidence, Spend) if spend.purpose == "operation")
    if logged != (spent := sum(map(_tokens, children))):
        yield f"its subagents spent {spent} tokens, and it counts {logged}"
    for left in evidence.seen(Left)[-1:]:
        if left.state.seq == len(evidence.records) and left.state.budget.bill.usage.total != _tokens(
            evidence
        ):
            yield f"its usage is {left.state.budget.bill.usage}, and its log holds {_tokens(evidence)} tokens"


def readers_miss_nothing(evidence: Evidence) -> Iterator[str]:
    """A reader gets each record once and in order, and each progress report before the call's result."""
    for reader in evidence.seen(Followed):
        heard = [(event.seq, event.record) for event in reader.events if event.seq]
        if heard != evidence.records[: len(heard)]:
            yield "a reader's events are not the log's records"
        reported = {event.call for event in reader.events if event.type == "progress"}
        for call in reader.started:
            if call not in reported:
                yield f"a reader missed the progress of call {call}"


def history_is_read(evidence: Evidence) -> Iterator[str]:
    """Before it first replies, the model is shown all of a history, unless a request for it has failed."""
    inputs = [each.payload for _, each in evidence.logged(Input) if isinstance(each.payload, Message)]
    unread = {each.text for message in inputs for each in message.history if each.text}
    responses = {each.turn: each for _, each in evidence.logged(ModelResponse)}
    for replayed in evidence.replayed_requests if unread else ():
        if not (response := responses.get(replayed.turn.id)) or response.stop == "interrupted":
            continue
        if replayed.turn.summarise and response.content != (Text(text_of(response.content)),):
            return
        if response.stop != "end":
            return
        unread -= {item.text for item in replayed.request.items}
        if not replayed.turn.summarise:
            if unread:
                yield f"the model never reads {min(unread)[:32]!r} of the history"
            return


def messages_pay_their_own(evidence: Evidence) -> Iterator[str]:
    """A result's message usage is that of the requests sent since its message, and of their calls."""
    results = {each.result.seq: each.result for each in evidence.seen(Rested)}
    sent, calls, tokens = False, set[str](), 0
    for seq, record in evidence.records:
        match record:
            case Input(payload=Message()):
                sent, calls, tokens = False, set(), 0
            case Fork():
                tokens = 0
            case Turn():
                sent = True
            case ModelResponse() if sent:
                calls |= {part.id for part in record.content if isinstance(part, ToolCall)}
                tokens += record.bill.usage.total
            case Spend() if record.call in calls or (sent and not record.call):
                tokens += record.bill.usage.total
        if seq in results and (shown := results[seq].message_usage.total) != tokens:
            yield f"record {seq}: the message used {tokens} tokens, and its result says {shown}"


def documents_are_read(evidence: Evidence) -> Iterator[str]:
    """Until the model has replied to the newest message, each regular request holds its documents."""
    requests = {each.seq: each for each in evidence.replayed_requests if not each.turn.summarise}
    unread: set[Document] = set()
    sent = None
    for seq, record in evidence.records:
        match record:
            case Input(payload=Message(content=content)):
                unread, sent = {part for part in content if isinstance(part, Document)}, None
            case ModelResponse(answered=True) if record.turn == sent:
                unread = set()
            case Turn() if unread and seq in requests:
                sent = record.id
                held = [part for item in requests[seq].request.items for part in item.content]
                yield from (
                    f"turn {sent} lacks the document {each.name}" for each in unread if each not in held
                )


def fallbacks_are_steady(evidence: Evidence) -> Iterator[str]:
    """A fallback follows a failure, and is tried once. Only a halt, a fork or five minutes end its stay."""
    tried: set[str] = set()
    may_return_at, previous = 0.0, None
    for commit in evidence.commits:
        for seq, record in enumerate(commit.records, commit.seq):
            match record:
                case Fallback(cause="return"):
                    tried = set()
                    if commit.at < may_return_at:
                        yield f"record {seq}: the session goes back to its first model too soon"
                case Fallback(model=model):
                    if not (isinstance(previous, ModelResponse) and previous.stop == "failed"):
                        yield f"record {seq}: {model} takes over from a model that has not failed"
                    if model in tried:
                        yield f"record {seq}: {model} is tried twice with no reply in between"
                    tried, may_return_at = tried | {model}, commit.at + 300
                case Halt(status="failed") | Fork():
                    tried, may_return_at = set(), 0
                case ModelResponse(answered=True) | Input(payload=Configure(model=str())):
                    tried = set()
            previous = record


def _parent(evidence: Evidence) -> str:
    return "".join(created.parent for _, created in evidence.logged(Created))


def _own(evidence: Evidence, kind: type) -> list:
    return [record for seq, record in evidence.logged(kind) if seq > evidence.inherited]


def _tokens(evidence: Evidence) -> int:
    return sum(record.bill.usage.total for record in _own(evidence, ModelResponse | Spend))


FEATURES = (
    cancels_bind,
    stops_hold,
    writes_come_first,
    answers_are_typed,
    subagents_are_counted,
    readers_miss_nothing,
    fallbacks_are_steady,
    history_is_read,
    documents_are_read,
    messages_pay_their_own,
    *CONTROL,
)
SIMULATOR = Simulator(checkers=FEATURES)
