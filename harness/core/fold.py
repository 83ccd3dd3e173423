"""Applies one record to the state. A live run and a replay both come through `apply`."""

from typing import assert_never

from attrs import evolve

from harness.core import prompts
from harness.core.arguments import parse_arguments
from harness.core.state import Attempts, BudgetState, CallState, News, State
from harness.records import inputs
from harness.records.content import Text, ToolCall, text_of
from harness.records.inputs import Input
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
        state.budget.seconds += at - state.at
    state.seq, state.at, state.lifecycle.closed = state.seq + 1, at, None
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
            state.answer.wrong_answers += record.reason == "output"
            state.answer.continuing = record.reason == "length"
            _tell(state, record.text)
        case Spend():
            _spend(state, record)
        case Compaction():
            _compaction(state, record)
        case Repair():
            state.context.repair(record)
            state.compaction.tried.overflowed, state.cache.used_at = False, None
        case Setup():
            _setup(state, record)
        case Halt():
            state.lifecycle.advance(record.status)
            state.lifecycle.reason, state.compaction.tried = record.message, Attempts()
            state.answer.cut_replies = state.answer.wrong_answers = state.budget.unmetered = 0
        case Closed():
            _abandon_turn(state)
            state.lifecycle.close(record.reason)
            state.compaction.tried, state.compaction.tokens_at_overflow = Attempts(), None
        case Created():
            state.cache_key, state.nonce, state.parent = record.cache_key, record.nonce, record.parent
        case Fork():
            state.nonce, state.parent, state.budget = record.nonce, "", BudgetState()
            state.cache.used_at, state.compaction.requested = None, False
        case _:
            assert_never(record)


def _input(state: State, item: Input) -> None:
    state.input_ids.add(item.id)
    match payload := item.payload:
        case inputs.Message():
            state.context.stage(payload.content)
            state.news.append(News(state.at, "message"))
            state.answer.text, state.answer.message_id, state.answer.wrong_answers = "", item.id, 0
            state.lifecycle.advance("message")
        case inputs.Heartbeat():
            _tell(state, payload.text)
        case inputs.HardStop():
            state.lifecycle.advance("stop")
        case inputs.Resume():
            state.lifecycle.advance("resume")
        case inputs.Configure():
            _choose_model(state, payload.model or state.model, payload.effort or state.effort)
            state.private_model = payload.private if payload.model else state.private_model
            state.lifecycle.advance("configure")
        case inputs.Approval():
            if payload.approved and payload.call in state.calls:
                state.calls[payload.call].needs_approval = False
            state.lifecycle.advance("decision")
        case inputs.Cancel():
            state.lifecycle.advance("decision")
        case inputs.Compact():
            state.compaction.requested = True
        case inputs.Crash():
            _abandon_turn(state)
            state.lifecycle.advance("handover")
        case inputs.StopWhenIdle():
            pass
        case _:
            assert_never(payload)


def _tell(state: State, text: str) -> None:
    state.context.stage((Text(text),))
    state.news.append(News(state.at, "notice"))


def _abandon_turn(state: State) -> None:
    if state.turn.current:
        state.turn.current = None
        state.budget.bill += Bill(unreported=1)


def _compaction(state: State, record: Compaction) -> None:
    compaction = state.compaction
    state.context.compact(record.cut, record.opening + compaction.summary + record.closing)
    compaction.tried.compacted, compaction.tried.overflowed = True, False
    compaction.tokens_at_summary, state.cache.used_at = state.context.tokens, None


def _setup(state: State, new: Setup) -> None:
    old, state.setup = state.setup, new
    # A `settings` input stands until the agent itself makes another choice.
    model = state.model if new.model == old.model else new.model
    state.private_model &= new.model == old.model
    _choose_model(state, model, state.effort if new.effort == old.effort else new.effort)
    if (new.instructions, new.tools) != (old.instructions, old.tools):
        schemas = [[tool.name, tool.description, tool.parameters] for tool in new.tools]
        state.context.fixed_tokens = count_tokens(new.instructions + dumps(schemas).decode())
        state.context.rewrite()
    state.cache.used_at = None


def _choose_model(state: State, model: str, effort: str | None) -> None:
    if model != state.model:
        state.context.rewrite()
        state.compaction.tokens_at_overflow, state.compaction.tried = None, Attempts()
    if (model, effort) != (state.model, state.effort):
        state.model, state.effort = model, effort
        state.cache.used_at = state.turn.sent_at = None


def _turn(state: State, turn: Turn) -> None:
    state.turn.current, state.turn.sent_at, state.turn.last_id = turn, state.at, turn.id
    state.lifecycle.advance("turn")
    if not turn.summarise:
        state.context.commit()
        state.turn.carried, state.compaction.requested = len(state.news), False


def _response(state: State, response: ModelResponse) -> None:
    if state.turn.current is None or state.turn.current.id != response.turn:
        raise ValueError(f"a response to turn {response.turn}, which is not in flight")
    turn, state.turn.current = state.turn.current, None
    state.budget.bill += response.bill
    overflowed = response.failure is not None and response.failure.kind == "overflow"
    if turn.summarise and overflowed:
        state.compaction.tried.summaries_overflowed += 1
    elif turn.summarise and response.stop != "interrupted":
        state.compaction.tried.summaries += 1
        state.compaction.summary, state.compaction.requested = text_of(response.content).strip(), False
        state.compaction.tokens_at_summary = state.context.tokens
    elif overflowed:
        state.compaction.tried.overflowed, state.compaction.tokens_at_overflow = True, state.context.tokens
    elif response.answered:
        _answer(state, response)


def _answer(state: State, response: ModelResponse) -> None:
    # If the model was changed in mid-request, this reply belongs to the prefix before the current one.
    outdated = not state.context.sent
    state.context.add_reply(response.content, response.context_tokens)
    if outdated:
        state.context.rewrite()
    del state.news[: state.turn.carried]
    state.budget.turns += 1
    state.compaction.tried, state.turn.quiet_since = Attempts(), state.at
    state.cache.used_at, state.cache.refreshes = None if outdated else state.turn.sent_at, 0
    state.answer.cut_replies = state.answer.cut_replies + 1 if response.stop == "length" else 0
    state.budget.unmetered = (
        state.budget.unmetered + 1 if response.bill.unreported and not response.context_tokens else 0
    )
    if (text := text_of(response.content)).strip():
        state.answer.text = state.answer.text + text if state.answer.continuing else text
    state.answer.continuing = False
    for part in response.content:
        if isinstance(part, ToolCall):
            state.calls[part.id] = CallState(part.id, part.name, part.arguments, response.turn)
            state.calls_made += 1
            state.batch = response.turn


def _call_status(state: State, status: ToolCallStatus) -> None:
    call, context = state.calls[status.call], state.context
    if status.final:
        del state.calls[call.id]
        state.news.append(News(state.at, "result"))
        if call.id in context.slots:
            context.fill(call.id, status.content, failed=status.status != "completed")
        else:
            context.stage(prompts.late_result(call.id, call.name, status.status, status.content))
    elif status.status == "running":
        context.fill(call.id, status.content)
    else:
        call.background, call.needs_approval = status.background, status.status == "needs_approval"
        if call.background and not call.needs_approval:
            state.news.append(News(state.at, "result"))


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
    state.budget.bill += spend.bill
    if spend.purpose == "refresh":
        state.cache.refreshes += 1
        state.cache.used_at = state.cache.used_at and spend.sent_at
    elif spend.call in state.calls:
        state.calls[spend.call].spent += spend.bill
