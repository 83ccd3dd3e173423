"""Applies one record to the state. A live run and a replay both come through `apply`."""

from typing import assert_never

from attrs import evolve

from harness.core import cache_state, history, prompts
from harness.core.approvals import apply_decision, apply_pause
from harness.core.arguments import parse_arguments
from harness.core.billing import charge_to
from harness.core.repeats import Repeats
from harness.core.server_state import apply_server
from harness.core.state import AnswerState, Attempts, BudgetState, CallState, FallbackState, News, State
from harness.records import inputs
from harness.records.content import Text, ToolCall, text_of
from harness.records.inputs import Input
from harness.records.log import (
    AnswerAccepted,
    CacheMiss,
    Closed,
    Commit,
    Compaction,
    Created,
    Fallback,
    Fork,
    Halt,
    Masking,
    ModelResponse,
    Notice,
    Paused,
    RecallAdded,
    Record,
    Repair,
    ServerStatus,
    Setup,
    Spend,
    ToolCallStatus,
    Turn,
    Waiting,
)
from harness.records.operations import Operation, Outcome, Transition, check_transition
from harness.records.text import count_tokens, dumps
from harness.records.usage import Bill

MAX_WAKE_CREDIT = 8
"""After early wakes that were used, up to this many may go unused before they are delayed."""
LONGEST_REMARK = 1000
"""Characters. Longer text beside a call may be an answer, rather than a note on the way."""


def apply_commit(state: State, commit: Commit) -> None:
    for record in commit.records:
        apply(state, record, commit.at)


def apply(state: State, record: Record, at: float) -> None:
    if at > state.at and state.working and not (isinstance(record, Input) and record.kind == "crash"):
        state.budget.seconds += at - state.at
    from_person = isinstance(record, Input) and isinstance(record.payload, inputs.Message | inputs.Approval)
    if from_person and not state.working:
        cache_state.person_returned(state, at)
    state.seq, state.at, state.lifecycle.closed = state.seq + 1, at, None
    if bill := charge_to(state.answer.message_id, state, record):
        state.answer.bill += bill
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
        case Paused():
            apply_pause(state.calls[record.call], record)
        case Waiting():
            state.calls[record.call].wait = record
        case ServerStatus():
            apply_server(state, record)
        case AnswerAccepted():
            state.answer.unchecked = 0
        case Notice():
            _notice(state, record)
        case Spend():
            _spend(state, record)
        case Compaction():
            _compaction(state, record)
        case Masking():
            state.context.mask(record)
            state.cache.used_at = None
        case RecallAdded():
            state.added_recall = record.tool
            _new_instructions_or_tools(state)
        case CacheMiss():
            cache_state.missed(state, record)
        case Repair():
            state.context.repair(record)
            state.compaction.tried.overflowed, state.cache.used_at = False, None
        case Setup():
            _setup(state, record)
        case Fallback():
            _fallback(state, record)
        case Halt():
            _halt(state, record)
        case Closed():
            _abandon_turn(state)
            state.lifecycle.close(record.reason)
            state.compaction.tried, state.compaction.tokens_at_overflow = Attempts(), None
        case Created():
            state.cache_key, state.nonce, state.parent = record.cache_key, record.nonce, record.parent
            state.metadata = record.metadata
        case Fork():
            state.nonce, state.parent, state.budget = record.nonce, "", BudgetState()
            state.answer.bill = Bill()
            state.cache.used_at, state.compaction.requested = None, False
            state.fallback = FallbackState(state.fallback.first, restart=True)
        case _:
            assert_never(record)


def _input(state: State, item: Input) -> None:
    state.input_ids.add(item.id)
    match payload := item.payload:
        case inputs.Message():
            _begin(state, payload)
            state.context.stage(prompts.from_user(payload.content))
            state.news.append(News(state.at, "message"))
            state.answer, state.budget.wasted = AnswerState(item.id, payload.content), 0
            state.turn.unused_wakes = min(state.turn.unused_wakes, 0)  # The new work may be of another kind.
            state.lifecycle.advance("message")
        case inputs.Heartbeat():
            state.context.stage((Text(payload.text),))
            state.news.append(News(state.at, "heartbeat"))
        case inputs.Note():
            state.context.stage((Text(payload.text),))
        case inputs.HardStop():
            state.lifecycle.advance("stop")
            state.lifecycle.abandoned = payload.abandoned
        case inputs.Resume():
            state.lifecycle.advance("retry" if payload.automatic else "resume")
            state.budget.wasted *= payload.automatic
        case inputs.Configure():
            _choose_model(state, payload.model or state.model, payload.effort or state.effort)
            if payload.model:
                state.private_model, state.fallback = payload.private, FallbackState()
            state.lifecycle.advance("configure")
        case inputs.Approval() | inputs.Cancel():
            apply_decision(state, payload)
        case inputs.Completion(call=call, text=text, failed=failed):
            state.calls[call].completion = Outcome.of("failed" if failed else "completed", text)
        case inputs.Compact():
            state.compaction.requested = True
        case inputs.Crash():
            _abandon_turn(state)
            state.lifecycle.advance("handover")
        case inputs.StopWhenIdle():
            pass
        case _:
            assert_never(payload)


def _begin(state: State, message: inputs.Message) -> None:
    if state.history_digest is None:
        state.history_digest = history.digest(message.history)
        if message.history:
            history.load(state.context, message.history)
            state.compaction.unseen = True
    elif message.history:
        raise ValueError("a history comes after the first message")


def _notice(state: State, notice: Notice) -> None:
    answer = state.answer
    answer.wrong_answers += notice.reason == "output"
    answer.reminders += notice.reason == "no_answer"
    answer.repeats.warned |= notice.reason == "repeating"
    answer.continuing |= notice.reason == "length"
    answer.spoke_early &= notice.reason != "last_result"
    # Placed first, the reminder leaves a late result as the newest item.
    state.context.stage((Text(notice.text),), first=notice.reason == "last_result")
    state.news.append(News(state.at, "notice"))


def _halt(state: State, halt: Halt) -> None:
    lifecycle, answer = state.lifecycle, state.answer
    lifecycle.advance("parked" if halt.outage else halt.status)
    lifecycle.halt, lifecycle.halt_seq, state.compaction.tried = halt, state.seq, Attempts()
    if halt.status == "failed" and halt.outage != "operation":
        state.fallback = evolve(state.fallback, tried=(), outage="", restart=True)
    if not halt.outage:
        answer.cut_replies = answer.wrong_answers = answer.reminders = state.budget.unmetered = 0
        answer.repeats = Repeats()


def _abandon_turn(state: State) -> None:
    if state.turn.current:
        state.turn.current = None
        state.budget.bill += Bill(unreported=1)
        state.budget.lost += 1
        state.budget.wasted += 1


def _compaction(state: State, record: Compaction) -> None:
    compaction = state.compaction
    state.context.compact(record.cut, record.opening + compaction.summary + record.closing, record.messages)
    compaction.skills = record.skills
    compaction.tried.compacted, compaction.tried.overflowed = True, False
    compaction.tokens_at_summary, state.cache.used_at = state.context.tokens, None
    if compaction.unseen and record.cut > 1 and not compaction.tried.summaries_overflowed:
        compaction.tried = Attempts()  # There are fewer items now, and the next piece may follow.


def _setup(state: State, new: Setup) -> None:
    old, state.setup = state.setup, new
    if new.amendment and new.amendment != old.amendment:
        state.context.stage((Text(new.amendment),))
        if evolve(old, amendment=new.amendment) == new:
            return
    # A `settings` input stands until the agent itself makes another choice.
    model = state.model if new.model == old.model else new.model
    if new.model != old.model:
        state.private_model, state.fallback = False, FallbackState()
    _choose_model(state, model, state.effort if new.effort == old.effort else new.effort)
    if (new.instructions, new.tools) != (old.instructions, old.tools):
        _new_instructions_or_tools(state)
    state.cache.used_at = None


def _new_instructions_or_tools(state: State) -> None:
    schemas = [[tool.name, tool.description, tool.parameters] for tool in state.tools]
    state.context.fixed_tokens = count_tokens(state.setup.instructions + dumps(schemas).decode())
    state.context.rewrite()
    state.cache.used_at = None


def _fallback(state: State, record: Fallback) -> None:
    old, first = state.fallback, state.first_model
    state.fallback = new = FallbackState(first * (record.model != first), state.at, old.departures)
    if record.cause != "return":
        new.departures += not old.first
        new.tried = (*old.tried, state.model)
        new.outage = record.message if record.cause == "outage" else old.outage
    _choose_model(state, record.model, state.effort)


def _choose_model(state: State, model: str, effort: str | None) -> None:
    if model != state.model:
        state.context.rewrite()
        state.compaction.unseen |= bool(state.model)
        state.compaction.tokens_at_overflow, state.compaction.tried = None, Attempts()
        state.cache.failed_refreshes, state.cache.has_hit = 0, False
    if (model, effort) != (state.model, state.effort):
        state.model, state.effort = model, effort
        state.cache.used_at = state.turn.sent_at = None


def _turn(state: State, turn: Turn) -> None:
    state.turn.current, state.turn.sent_at, state.turn.last_id = turn, state.at, turn.id
    state.turn.message_id = state.answer.message_id
    state.lifecycle.advance("turn")
    cache_state.turn_sent(state, turn)
    if not turn.summarise:
        state.turn.early = state.batch_running > 0 and all(news.kind == "result" for news in state.news)
        state.context.commit()
        state.turn.carried, state.compaction.requested = len(state.news), False


def _response(state: State, response: ModelResponse) -> None:
    if state.turn.current is None or state.turn.current.id != response.turn:
        raise ValueError(f"a response to turn {response.turn}, which is not in flight")
    turn, state.turn.current = state.turn.current, None
    state.budget.bill += response.bill
    if response.failure:
        state.budget.wasted += response.bill.unreported + bool(response.bill.usage.total)
    elif response.answered:
        fallback = state.fallback
        fallback.tried, fallback.outage = (), ""
        fallback.departures *= bool(fallback.first)
    overflowed = response.failure is not None and response.failure.kind == "overflow"
    if turn.summarise and overflowed:
        state.compaction.tried.summaries_overflowed += 1
    elif turn.summarise and response.stop != "interrupted":
        state.compaction.tried.summaries += 1
        state.compaction.summary, state.compaction.requested = text_of(response.content).strip(), False
        state.compaction.tokens_at_summary = state.context.tokens
        state.cache.seen_at = state.turn.sent_at if response.answered else state.cache.seen_at
        state.compaction.turn_of_summary = state.turn.answered
        state.compaction.summary_was_cut = response.stop == "length"
    elif overflowed:
        state.compaction.tried.overflowed, state.compaction.tokens_at_overflow = True, state.context.tokens
    elif response.answered:
        _answer(state, response)
    elif response.failure and not turn.summarise and is_heartbeat_turn(state):
        # The calls' results will wake the model anyway, so a heartbeat is not worth failing for.
        del state.news[: state.turn.carried]
        state.turn.quiet_since = state.at


def is_heartbeat_turn(state: State) -> bool:
    return all(news.kind == "heartbeat" for news in state.news[: state.turn.carried])


def _answer(state: State, response: ModelResponse) -> None:
    # If the model was changed in mid-request, this reply belongs to the prefix before the current one.
    outdated = not state.context.sent
    state.context.add_reply(response.content, response.context_tokens)
    if outdated:
        state.context.rewrite()
    del state.news[: state.turn.carried]
    state.budget.turns += 1
    state.compaction.unseen &= outdated
    state.budget.lost = state.budget.wasted = 0
    state.compaction.tried, state.turn.quiet_since = Attempts(), state.at
    state.turn.answered += 1
    cache_state.turn_answered(state, response, outdated=outdated)
    if state.turn.early:
        used = any(isinstance(part, ToolCall) for part in response.content)
        unused = state.turn.unused_wakes
        state.turn.unused_wakes = max(min(unused, 0) - 1, -MAX_WAKE_CREDIT) if used else unused + 1
    state.budget.unmetered = (
        state.budget.unmetered + 1 if response.bill.unreported and not response.context_tokens else 0
    )
    _reply_text(state, response)
    for part in response.content:
        if isinstance(part, ToolCall):
            state.calls[part.id] = CallState(
                part.id, part.name, part.arguments, response.turn, state.turn.message_id
            )
            state.calls_made += 1
            state.batch = response.turn


def _reply_text(state: State, response: ModelResponse) -> None:
    answer, text = state.answer, text_of(response.content)
    spoke, calls = bool(text.strip()), any(isinstance(part, ToolCall) for part in response.content)
    answer.cut_replies = answer.cut_replies + 1 if response.stop == "length" else 0
    if any(news.kind == "message" for news in state.news):  # This reply is to the message before the newest.
        answer.earlier += (text,) * spoke
        return
    if spoke:
        answer.text = answer.text + text if answer.continuing else text
    answer.call_in_text = bool(state.setup.tools) and not calls and prompts.is_call_in_text(text)
    answer.whole = spoke and response.stop == "end" and not (calls or answer.call_in_text)
    answer.unchecked = state.seq if answer.whole and state.setup.validates else 0
    results_due = bool(state.calls) or any(news.kind == "result" for news in state.news)
    if (answer.whole and results_due) or (calls and len(text) > LONGEST_REMARK):
        answer.spoke_early, answer.earlier = True, (*answer.earlier, answer.text)
    answer.reminders *= not calls
    answer.continuing = False
    answer.turns += 1


def _call_status(state: State, status: ToolCallStatus) -> None:
    call, context = state.calls[status.call], state.context
    if status.final:
        del state.calls[call.id]
        state.answer.repeats.add(call.batch, call.name, call.arguments, status)
        if status.unknown:
            state.answer.unknown += (call,)
        if status.status == "canceled" and not call.needs_approval:
            state.answer.cut += (call,)
        state.news.append(News(state.at, "result"))
        if call.id in context.slots:
            context.fill(call.id, status.content, failed=status.status != "completed")
        else:
            context.stage(prompts.late_result(call.id, call.name, status.status, status.content))
    elif status.status == "running":
        context.fill(call.id, status.content)
    else:
        call.background, call.needs_approval = status.background, status.status == "needs_approval"
        call.checking, call.edit = state.seq if status.status == "checking" else 0, None
        if status.arguments is not None:
            call.arguments, call.changed = dumps(dict(status.arguments)).decode(), True
        # The model may have had its placeholder while the call was checked.
        if call.background and not call.needs_approval and call.id in context.slots:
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
        call.cancel_reason, call.needs_approval, call.inner = move.reason, False, {}


def _spend(state: State, spend: Spend) -> None:
    state.budget.bill += spend.bill
    if spend.purpose == "refresh":
        cache_state.refreshed(state, spend)
    elif spend.call in state.calls:
        state.calls[spend.call].spent += spend.bill
        state.calls[spend.call].turns_spent += spend.turns
        state.budget.subagent_turns += spend.turns
