"""Bugs in the delivery of messages and results."""

import trio

from harness.actors import inbox
from harness.actors.operation import OperationActor
from harness.actors.runtime import SessionRuntime
from harness.core import (
    calls,
    fold,
    wait_state,
    waits,
)
from harness.core.context import Context
from harness.core.state import News
from harness.core.step import StartOperation
from harness.records.inputs import Configure, Input
from harness.records.log import attachments_in
from harness.util.gate import Gate
from properties.bugs.planting import bug


@bug("input_once", inbox.SeenIds, "__init__")
def forget_seen_ids_on_resume(original, seen, logged):
    original(seen, ())


@bug("input_once", SessionRuntime, "submit")
async def let_text_overtake_an_image(original, runtime, submission):
    if attachments_in(Input("", submission.payload)):
        await trio.sleep(1)
    return await original(runtime, submission)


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


@bug("result_once", calls, "recover")
def give_up_on_a_command_that_has_a_result(original, step):
    for call, operation in calls.operations(step.state):
        if call.started and operation.type == "command":
            calls.finish(step, call, calls.Outcome.of("failed", calls.prompts.OUTCOME_UNKNOWN))
    return original(step)


@bug("no_idle_turn", fold, "_input")
def wake_on_a_change_of_settings(original, state, item):
    original(state, item)
    if isinstance(item.payload, Configure):
        state.news.append(News(state.at, "notice"))


@bug("progress", OperationActor, "take")
def forget_to_reattach(original, runner, action):
    if not (isinstance(action, StartOperation) and action.operation.resumed):
        original(runner, action)


@bug("progress", fold, "_answer")
def count_news_that_came_in_mid_request_as_delivered(original, state, response):
    state.turn.carried = len(state.news)
    original(state, response)


@bug("progress", Gate, "_hand_on")
def keep_a_slot_for_ever(original, gate):
    pass


@bug("result_once", waits, "begin")
def lose_a_completion_that_overtakes_its_tool(original, step, call, outcome, deadline):
    call.completion = None
    original(step, call, outcome, deadline)


@bug("result_once", wait_state, "wake_at")
def close_without_a_time_to_wake(original, state):
    return None
