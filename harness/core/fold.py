"""Applies one record to the state. A live run and a replay both come through `apply`."""

from attrs import evolve

from harness.core import prompts
from harness.core.arguments import parse_arguments
from harness.core.state import Attempts, Call, News, State
from harness.records.content import Text, ToolCall, text_of
from harness.records.inputs import Approval, Compact, Configure, Crash, HardStop, Heartbeat, Input, Message
from harness.records.log import (
    Closed,
    Commit,
    Compaction,
    Created,
    Fork,
    Halt,
    ModelResponse,
    Notice,
    Record,
    Repair,
    Setup,
    Spend,
    ToolCallStatus,
    Turn,
)
from harness.records.operations import Operation, Transition, check_transition
from harness.records.text import count_tokens, dumps
from harness.records.usage import Bill


def apply_commit(state: State, commit: Commit) -> None:
    for record in commit.records:
        apply(state, record, commit.at)


def apply(state: State, record: Record, at: float) -> None:
    if at > state.at and state.working and not (isinstance(record, Input) and record.kind == "crash"):
        state.seconds += at - state.at
    state.seq, state.at, state.closed = state.seq + 1, at, None
    match record:
        case ToolCallStatus():
            _call_status(state, record)
        case Transition():
            _transition(state, record)
        case Operation():
            call = state.calls[record.id]
            given = parse_arguments(call.arguments) if record.state is None else record.state
            call.operation = evolve(record, state=given)
        case Turn():
            _turn(state, record)
        case ModelResponse():
            _response(state, record)
        case Input():
            _input(state, record)
        case Notice():
            state.wrong_answers += record.reason == "output"
            state.continuing = record.reason == "length"
            _tell(state, record.text)
        case Spend():
            _spend(state, record)
        case Compaction():
            state.context.compact(record.cut, record.opening + state.summary + record.closing)
            state.tried.compacted, state.tried.overflowed = True, False
            state.tokens_at_summary, state.cached_at = state.context.tokens, None
        case Repair():
            state.context.repair(record)
            state.tried.overflowed, state.cached_at = False, None
        case Setup():
            _setup(state, record)
        case Halt():
            state.halt, state.halt_message, state.tried = record, record.message, Attempts()
            state.cut_replies = state.wrong_answers = state.unmetered = 0
        case Closed():
            _abandon_turn(state)
            state.closed, state.halt, state.tokens_at_overflow = record.reason, None, None
            state.stopped = state.stop_inherited = False
            state.tried = Attempts()
        case Created():
            state.cache_key, state.nonce = record.cache_key, record.nonce
        case Fork():
            state.nonce, state.bill, state.turns, state.seconds = record.nonce, Bill(), 0, 0.0
            state.cached_at, state.compact_requested = None, False


def _input(state: State, item: Input) -> None:
    state.input_ids.add(item.id)
    match item.payload:
        case Message(content=content):
            state.context.stage(content)
            state.news.append(News(state.at, urgent=True))
            state.text, state.last_message, state.wrong_answers = "", item.id, 0
            if state.stop_inherited:
                state.stopped = state.stop_inherited = False
            _forget_failure(state)
        case Heartbeat(text=text):
            _tell(state, text)
        case HardStop():
            state.stopped, state.stop_inherited = True, False
        case Configure(model=model, effort=effort, private=private):
            _choose(state, model or state.model, effort or state.effort)
            state.private_model = private if model else state.private_model
            _forget_failure(state)
        case Approval(call=call, approved=True) if call in state.calls:
            state.calls[call].needs_approval = False
        case Compact():
            state.compact_requested = True
        case Crash():
            _abandon_turn(state)
            state.halt, state.stop_inherited = None, state.stopped


def _tell(state: State, text: str) -> None:
    state.context.stage((Text(text),))
    state.news.append(News(state.at, urgent=True))


def _forget_failure(state: State) -> None:
    if state.halt and state.halt.status == "failed":
        state.halt = None


def _abandon_turn(state: State) -> None:
    if state.turn:
        state.turn = None
        state.bill += Bill(unreported=1)


def _setup(state: State, new: Setup) -> None:
    old, state.setup = state.setup, new
    # A `settings` input stands until the agent itself makes another choice.
    model = state.model if new.model == old.model else new.model
    state.private_model &= new.model == old.model
    _choose(state, model, state.effort if new.effort == old.effort else new.effort)
    if (new.instructions, new.tools) != (old.instructions, old.tools):
        schemas = [[tool.name, tool.description, tool.parameters] for tool in new.tools]
        state.context.fixed_tokens = count_tokens(new.instructions + dumps(schemas).decode())
        state.context.rewrite()
    state.cached_at = None


def _choose(state: State, model: str, effort: str | None) -> None:
    if model != state.model:
        state.context.rewrite()
        state.tokens_at_overflow, state.tried = None, Attempts()
    if (model, effort) != (state.model, state.effort):
        state.model, state.effort = model, effort
        state.cached_at = state.turn_at = None


def _turn(state: State, turn: Turn) -> None:
    state.turn, state.turn_at, state.last_turn = turn, state.at, turn.id
    if not turn.summarise:
        state.context.commit()
        state.carried, state.compact_requested = len(state.news), False


def _response(state: State, response: ModelResponse) -> None:
    if state.turn is None or state.turn.id != response.turn:
        raise ValueError(f"a response to turn {response.turn}, which is not in flight")
    turn, state.turn = state.turn, None
    state.bill += response.bill
    overflowed = response.failure is not None and response.failure.kind == "overflow"
    if turn.summarise and overflowed:
        state.tried.summaries_overflowed += 1
    elif turn.summarise and response.stop != "interrupted":
        state.tried.summaries += 1
        state.summary, state.compact_requested = text_of(response.content).strip(), False
        state.tokens_at_summary = state.context.tokens
    elif overflowed:
        state.tried.overflowed, state.tokens_at_overflow = True, state.context.tokens
    elif response.answered:
        _answer(state, response)


def _answer(state: State, response: ModelResponse) -> None:
    # If the model was changed in mid-request, this reply belongs to the prefix before the current one.
    outdated = not state.context.sent
    state.context.add_reply(response.content, response.context_tokens)
    if outdated:
        state.context.rewrite()
    del state.news[: state.carried]
    state.turns += 1
    state.tried, state.quiet_since = Attempts(), state.at
    state.cached_at, state.refreshes = None if outdated else state.turn_at, 0
    state.cut_replies = state.cut_replies + 1 if response.stop == "length" else 0
    state.unmetered = state.unmetered + 1 if response.bill.unreported and not response.context_tokens else 0
    if (text := text_of(response.content)).strip():
        state.text = state.text + text if state.continuing else text
    state.continuing = False
    for part in response.content:
        if isinstance(part, ToolCall):
            state.calls[part.id] = Call(part.id, part.name, part.arguments, response.turn)
            state.calls_made += 1
            state.batch = response.turn


def _call_status(state: State, status: ToolCallStatus) -> None:
    call, context = state.calls[status.call], state.context
    if status.final:
        del state.calls[call.id]
        state.news.append(News(state.at, urgent=False))
        if call.id in context.slots:
            context.fill(call.id, status.content, failed=status.status != "completed")
        else:
            context.stage(prompts.late_result(call.id, call.name, status.status, status.content))
    elif status.status == "running":
        context.fill(call.id, status.content)
    else:
        call.background, call.needs_approval = status.background, status.status == "needs_approval"
        if call.background and not call.needs_approval:
            state.news.append(News(state.at, urgent=False))


def _transition(state: State, move: Transition) -> None:
    call = state.calls[move.id]
    if call.operation is None:
        raise ValueError(f"call {move.id} has no operation")
    check_transition(call.operation.status, move.status)
    if move.status == "awaiting" and not call.started:
        call.operation = evolve(call.operation, status="awaiting", site=move.site, deadline=move.deadline)
        call.started_at = state.at
    else:
        call.operation = evolve(call.operation, status=move.status)
    if move.status == "canceling":
        call.cancel_reason = move.reason


def _spend(state: State, spend: Spend) -> None:
    state.bill += spend.bill
    if spend.purpose == "refresh":
        state.refreshes += 1
        state.cached_at = state.cached_at and spend.sent_at
    elif spend.call in state.calls:
        state.calls[spend.call].spent += spend.bill
