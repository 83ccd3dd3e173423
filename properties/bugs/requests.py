"""Bugs in what a request holds."""

from unittest.mock import patch

from attrs import evolve

from harness.core import (
    calls,
    compaction,
    context,
    documents,
    eviction,
    fold,
    long_history,
    prompts,
    requests,
)
from harness.core.context import Context
from harness.core.machine import Machine
from harness.core.turns import Turns
from harness.logs import forking
from harness.records.requests import ResultItem
from properties.bugs.planting import bug


@bug("exact_requests", Context, "stage")
def drop_the_image_of_a_message(original, context, content, **where):
    is_message = getattr(content[0], "text", "").startswith("message")
    original(context, content[:1] if is_message else content, **where)


@bug("exact_requests", fold.prompts, "late_result")
def deliver_a_late_result_empty(original, call, tool, status, content):
    return original(call, tool, status, ())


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


@bug("nothing_forgotten", Turns, "request_finished")
def accept_a_cut_summary(original, turns, answer):
    turn = turns.step.state.turn.current
    original(turns, answer)
    was_cut = answer.request_id == turns.request_id and getattr(answer.last, "stop", None) == "length"
    if turn and turn.summarise and was_cut:
        compaction.compact(turns.step, turn.summarise)


@bug("exact_requests", requests, "_request")
def forget_to_send_recall(original, state, *arguments):
    return evolve(original(state, *arguments), tools=state.setup.tools)


@bug("nothing_forgotten", prompts, "recalled")
def recall_another_text(original, item, kind, text):
    return original(item, kind, text[::-1])


@bug("nothing_forgotten", eviction, "_maskable")
def mask_the_task(original, step):
    found = original(step)
    return [*found, ("c0", evolve(found[0][1], index=0))] if found else found


@bug("history_is_read", long_history, "plan_piece")
def summarise_only_the_end_of_a_long_history(original, step):
    return None


@bug("documents_are_read", documents, "must_keep")
def drop_an_unread_document(original, state):
    return 0


@bug("exact_requests", requests, "_request")
def leave_out_the_instructions(original, *arguments):
    return evolve(original(*arguments), instructions="")


@bug("exact_requests", Context, "compact")
def leave_out_the_summary(original, context, cut, summary, messages):
    original(context, cut, prompts.SUMMARY_OPENING, messages)


@bug("exact_requests", Context, "commit")
def reverse_the_staged_messages(original, context):
    context.staged.reverse()
    original(context)


@bug("exact_requests", Context, "fill")
def show_a_failure_as_a_success(original, context, call, content, failed=False):
    original(context, call, content)
