"""Bugs to plant. Each wraps one function of the product from outside, and gets the original first."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from unittest.mock import patch

import trio
from attrs import evolve, frozen

from harness.actors import inbox
from harness.actors.coordinator import Coordinator
from harness.actors.hooks import HookActor
from harness.actors.operation import OperationActor
from harness.actors.runtime import SessionRuntime
from harness.core import (
    answers,
    calls,
    compaction,
    context,
    documents,
    eviction,
    fallbacks,
    fold,
    long_history,
    prompts,
    requests,
    wait_state,
    waits,
)
from harness.core.checks import Checks, Verdict
from harness.core.context import Context
from harness.core.input_ids import InputIds
from harness.core.lifecycle import Lifecycle
from harness.core.machine import Machine
from harness.core.state import News
from harness.core.step import ReleaseOperation, SendRequest, StartOperation, StepBuilder
from harness.core.turns import Turns
from harness.logs import forking, state_codec
from harness.logs.events import EventBroadcaster
from harness.records.content import Text
from harness.records.inputs import Approval, Configure, Crash, HardStop, Input
from harness.records.log import Commit, attachments_in
from harness.records.operations import Operation, Transition
from harness.records.requests import ResultItem
from harness.stores.writer import Writer
from harness.testing.disk import SimulatedDisk
from harness.tools import subagent
from harness.util.gate import Gate


@frozen
class Bug:
    breaks: str
    """The checker that must catch it."""
    owner: object
    attribute: str
    wrapper: Callable

    def planted(self) -> AbstractContextManager:
        original = getattr(self.owner, self.attribute)
        wrapped = wraps(original)(lambda *args, **kwargs: self.wrapper(original, *args, **kwargs))
        return patch.object(self.owner, self.attribute, wrapped)


BUGS: dict[str, Bug] = {}


def bug(breaks: str, owner: object, attribute: str) -> Callable[[Callable], None]:
    return lambda wrapper: BUGS.update({wrapper.__name__: Bug(breaks, owner, attribute, wrapper)})


@bug("append_only", Writer, "quarantine_tail")
def keep_a_torn_tail(original, writer):
    writer._size = writer._disk.size(writer.path)
    return 0


@bug("append_only", Writer, "settle")
def trust_unsynced_records(original, writer):
    with patch.object(writer._disk, "sync"):
        original(writer)


@bug("append_only", forking, "_inheritance")
async def note_a_fork_in_its_parent(original, store, builder, child, sources):
    async for commit in original(store, builder, child, sources):
        yield commit
    for writer, _ in store._store._writers.values():
        if writer.path.stem == builder.parent:
            writer.append(Commit(writer.tip.last_seq + 1, commit.at, commit.records[-1:]))


@bug("durable_ack", Coordinator, "_commit")
async def acknowledge_before_sync(original, coordinator, step):
    coordinator._acknowledge(step)
    await original(coordinator, step)


@bug("durable_ack", SessionRuntime, "submit")
async def acknowledge_a_duplicate_at_once(original, runtime, submission):
    return submission.input_id not in runtime.state.input_ids and await original(runtime, submission)


@bug("durable_ack", Writer, "publish")
def leave_the_folder_unsynced(original, writer):
    with patch.object(writer._disk, "sync_folder"):
        original(writer)


@bug("input_once", inbox.SeenIds, "__init__")
def forget_seen_ids_on_resume(original, seen, logged):
    original(seen, ())


@bug("input_once", SessionRuntime, "submit")
async def let_text_overtake_an_image(original, runtime, submission):
    if attachments_in(Input("", submission.payload)):
        await trio.sleep(1)
    return await original(runtime, submission)


@bug("input_once", Context, "stage")
def drop_the_image_of_a_message(original, context, content):
    original(context, content[:1] if getattr(content[0], "text", "").startswith("message") else content)


@bug("input_once", Context, "compact")
def compact_what_is_undelivered(original, context, cut, summary, messages):
    context.staged = context.staged[1:]
    original(context, cut, summary, messages)


@bug("result_once", fold, "_call_status")
def deliver_a_result_twice(original, state, status):
    name, direct = state.calls[status.call].name, status.call in state.context.slots
    original(state, status)
    if status.final and direct:
        state.context.stage(fold.prompts.late_result(status.call, name, status.status, status.content))


@bug("result_once", Context, "stage")
def lose_a_late_result(original, context, content):
    if not getattr(content[0], "text", "").startswith("<tool_output"):
        original(context, content)


@bug("result_once", fold.prompts, "late_result")
def deliver_a_late_result_empty(original, call, tool, status, content):
    return original(call, tool, status, ())


@bug("result_once", calls, "recover")
def give_up_on_a_command_that_has_a_result(original, step):
    for call, operation in calls.operations(step.state):
        if call.started and operation.type == "command":
            calls.finish(step, call, calls.Outcome.of("failed", calls.prompts.OUTCOME_UNKNOWN))
    return original(step)


async def _act_early(kind, original, coordinator, step):
    early = tuple(action for action in step.actions if isinstance(action, kind))
    coordinator._act(evolve(step, actions=early))
    object.__setattr__(step, "actions", tuple(each for each in step.actions if each not in early))
    await original(coordinator, step)


@bug("commit_before_effect", Coordinator, "_commit")
async def start_before_commit(*arguments):
    await _act_early(StartOperation, *arguments)


@bug("commit_before_effect", Coordinator, "_commit")
async def ask_before_commit(*arguments):
    await _act_early(SendRequest, *arguments)


@bug("commit_before_effect", Coordinator, "_commit")
async def erase_evidence_before_commit(*arguments):
    await _act_early(ReleaseOperation, *arguments)


@bug("commit_before_effect", Coordinator, "_commit")
async def commit_a_status_without_its_operation(original, coordinator, step):
    commit = step.commit
    if commit and (cut := next((i for i, r in enumerate(commit.records) if isinstance(r, Operation)), 0)):
        await original(coordinator, evolve(step, commit=evolve(commit, records=commit.records[:cut])))
        step = evolve(step, commit=Commit(commit.seq + cut, commit.at, commit.records[cut:]))
    await original(coordinator, step)


@bug("commit_before_effect", fold, "_input")
def take_a_crash_for_an_approval(original, state, item):
    original(state, item)
    for call in state.calls.values():
        call.needs_approval &= not isinstance(item.payload, Crash)


@bug("effect_once", calls, "finish")
def repeat_what_is_not_safe_to_repeat(original, step, call, outcome):
    if outcome.content == (Text(calls.prompts.OUTCOME_UNKNOWN),):
        step.do(StartOperation(call.operation))
    else:
        original(step, call, outcome)


@bug("effect_once", OperationActor, "_run")
async def repeat_with_a_new_key(original, runner, operation):
    again = operation.resumed and operation.recovery == "repeat"
    await original(runner, evolve(operation, key=operation.key + "+" * again))


@bug("legal_transitions", StepBuilder, "log")
def skip_the_canceling_record(original, step, record):
    if isinstance(record, Transition) and record.status == "canceling":
        call = step.state.calls[record.id]
        call.operation = evolve(call.operation, status="canceling")
    else:
        original(step, record)


@bug("replay_equal", Turns, "_send")
def tell_the_model_the_time(original, turns, request):
    original(turns, evolve(request, instructions=f"{request.instructions} It is {turns.step.now}."))


@bug("replay_equal", Machine, "open")
def change_the_state_without_a_record(original, machine, *args, **kwargs):
    original(machine, *args, **kwargs)
    machine.state.turn.quiet_since = machine._step.now


@bug("replay_equal", forking, "attachments_in")
def fork_without_the_images(original, record):
    return []


@bug("stable_prefix", fold, "_call_status")
def rewrite_a_sent_placeholder(original, state, status):
    items, sent = state.context.items, f"Call {status.call} is"
    for index, item in enumerate(items):
        if status.final and isinstance(item, ResultItem) and item.text.startswith(sent):
            items[index] = evolve(item, content=status.content)
    original(state, status)


@bug("stable_prefix", context, "unsigned")
def keep_signed_reasoning_in_a_new_prefix(original, item):
    return item


@bug("valid_request", calls, "answer_unfinished")
def leave_a_running_call_unanswered(original, step):
    slots = step.state.context.slots
    step.state.context.slots = {call: slot for call, slot in slots.items() if slot.content}


@bug("valid_request", calls, "name_calls")
def trust_the_ids_of_the_model(original, state, content):
    for given, part in zip(content, original(state, content), strict=True):
        yield evolve(part, wire_id=given.wire_id) if getattr(given, "wire_id", "") else part


@bug("valid_request", compaction, "plan_summary")
def cut_between_a_call_and_its_result(original, step):
    with patch.object(Context, "can_cut", lambda context, index: True):
        return original(step)


@bug("no_idle_turn", fold, "_input")
def wake_on_a_change_of_settings(original, state, item):
    original(state, item)
    if isinstance(item.payload, Configure):
        state.news.append(News(state.at, "notice"))


@bug("single_writer", SimulatedDisk, "open")
def take_no_lock(original, disk, path, *, create):
    handle = original(disk, path, create=create)
    disk._handles[handle][1].locked = False
    return handle


@bug("progress", OperationActor, "take")
def forget_to_reattach(original, runner, action):
    if not (isinstance(action, StartOperation) and action.operation.resumed):
        original(runner, action)


@bug("progress", fold, "_answer")
def count_news_that_came_in_mid_request_as_delivered(original, state, response):
    state.turn.carried = len(state.news)
    original(state, response)


@bug("cancels_bind", calls, "cancel")
def stop_only_what_has_started(original, step, call, reason):
    if call.started:
        original(step, call, reason)


@bug("stops_hold", Lifecycle, "close")
def lift_a_stop_on_closing(original, lifecycle, reason):
    original(lifecycle, reason)
    lifecycle.phase = "active"


@bug("work_survives", StepBuilder, "fail")
def cancel_the_calls_on_a_failure(original, step, *args, **kwargs):
    original(step, *args, **kwargs)
    calls.stop_all(step, HardStop())


@bug("work_survives", Machine, "_at_risk")
def park_without_waiting_for_functions(original, machine):
    return original(machine) and not machine.state.lifecycle.failed


@bug("work_survives", calls, "stop_all")
def cancel_what_is_safe_to_repeat_with_its_caller(original, step, stop, **kwargs):
    original(step, evolve(stop, abandoned=False), **kwargs)


@bug("done_means_answered", fold, "_reply_text")
def take_earlier_text_for_the_answer(original, state, response):
    original(state, response)
    state.answer.whole |= bool(state.answer.text) and response.stop == "end" and not state.answer.call_in_text


@bug("done_means_answered", Turns, "_replied")
def take_a_refusal_for_an_answer(original, turns, turn, reply, bill):
    with patch.object(StepBuilder, "fail"):
        original(turns, turn, reply, bill)
    turns.step.state.answer.whole |= reply.stop == "refusal"


@bug("done_means_answered", fold.prompts, "is_call_in_text")
def take_a_call_in_text_for_an_answer(original, text):
    return False


@bug("fallbacks_are_steady", fallbacks, "return_if_due")
def go_back_to_the_first_model_at_every_turn(original, step):
    step.state.fallback.restart |= not step.state.fallback.tried
    original(step)


@bug("fallbacks_are_steady", fold, "_fallback")
def forget_which_models_have_failed(original, state, record):
    original(state, record)
    state.fallback.tried = ()


@bug("progress", Gate, "_hand_on")
def keep_a_slot_for_ever(original, gate):
    pass


@bug("writes_come_first", fold, "_transition")
def forget_the_order_once_a_call_starts(original, state, move):
    original(state, move)
    for call in state.calls.values():
        call.operation = call.operation and evolve(call.operation, after=None)


@bug("answers_are_typed", answers, "after_text")
def accept_any_answer(original, step):
    pass


@bug("subagents_are_counted", Machine, "usage_reported")
def count_a_subagent_anew_after_a_crash(original, machine, call_id, total, turns):
    if call_id in machine._resumed and (call := machine.state.calls.get(call_id)):
        total += call.spent
    original(machine, call_id, total, turns)


@bug("subagents_are_counted", subagent.Subagent, "_run_child")
async def abandon_a_canceled_subagent(original, tool, job):
    if job.canceled.is_set():
        raise subagent.SessionNotFound
    return await original(tool, job)


@bug("readers_miss_nothing", EventBroadcaster, "tell")
def drop_progress(original, events, kind, *arguments):
    if kind != "progress":
        original(events, kind, *arguments)


@bug("nothing_forgotten", Turns, "request_finished")
def accept_a_cut_summary(original, turns, answer):
    turn = turns.step.state.turn.current
    original(turns, answer)
    was_cut = answer.request_id == turns.request_id and getattr(answer.last, "stop", None) == "length"
    if turn and turn.summarise and was_cut:
        compaction.compact(turns.step, turn.summarise)


@bug("nothing_forgotten", requests, "_request")
def forget_to_send_recall(original, state, *arguments):
    return evolve(original(state, *arguments), tools=state.setup.tools)


@bug("nothing_forgotten", prompts, "recalled")
def recall_another_text(original, item, kind, text):
    return original(item, kind, text[::-1])


@bug("nothing_forgotten", eviction, "_maskable")
def mask_the_task(original, step):
    found = original(step)
    return [*found, ("c0", evolve(found[0][1], index=0))] if found else found


@bug("calls_run_as_logged", Checks, "finished")
def ignore_a_hooks_verdict(original, checks, verdict):
    original(checks, Verdict(verdict.check) if verdict.check.call else verdict)


@bug("calls_run_as_logged", fold, "apply_decision")
def ignore_an_edit(original, state, decision):
    original(state, evolve(decision, arguments={}) if getattr(decision, "arguments", None) else decision)


@bug("commit_before_effect", calls, "recover")
def skip_a_hook_that_a_crash_cut_short(original, step):
    original(step)
    for call in step.state.calls.values():
        call.checking = 0


@bug("secrets_stay_hidden", HookActor, "redact_output")
async def show_running_output_as_it_is(original, hooks, call, text):
    return text


@bug("answers_are_validated", calls, "recover")
def trust_an_answer_after_a_crash(original, step):
    original(step)
    step.state.answer.unchecked = 0


@bug("decisions_come_from_above", subagent, "Submission")
def approve_whatever_was_decided(original, payload, *rest):
    return original(evolve(payload, approved=True) if isinstance(payload, Approval) else payload, *rest)


@bug("history_is_read", long_history, "plan_piece")
def summarise_only_the_end_of_a_long_history(original, step):
    return None


@bug("messages_pay_their_own", fold, "charge_to")
def charge_the_newest_message_for_everything(original, message_id, state, record):
    return getattr(record, "bill", None)


@bug("documents_are_read", documents, "must_keep")
def drop_an_unread_document(original, state):
    return 0


@bug("result_once", waits, "begin")
def lose_a_completion_that_overtakes_its_tool(original, step, call, outcome, deadline):
    call.completion = None
    original(step, call, outcome, deadline)


@bug("result_once", wait_state, "wake_at")
def close_without_a_time_to_wake(original, state):
    return None


@bug("secrets_stay_hidden", HookActor, "redact_completion")
async def log_a_completion_as_it_came(original, hooks, completion, now):
    return completion


@bug("snapshot_equal", InputIds, "pack")
def keep_only_the_newest_ids_in_a_snapshot(original, ids):
    with patch.object(ids, "_packed", b""):
        return original(ids)


@bug("snapshot_equal", state_codec, "decode_state")
def lose_the_cache_s_age_in_a_snapshot(original, data):
    state = original(data)
    state.cache.used_at = None
    return state
