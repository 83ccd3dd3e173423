"""Bugs in what is logged of a reply, and what callers get."""

from types import SimpleNamespace
from unittest.mock import patch

import trio
from attrs import evolve

from harness import session
from harness.actors.attempts import Attempts
from harness.actors.hooks import HookActor
from harness.actors.model import ModelActor
from harness.core import (
    calls,
    fold,
)
from harness.core.answer_search import AnswerSearch
from harness.core.step import SendRequest, StepBuilder
from harness.core.turns import Turns
from harness.logs import queries
from harness.logs.events import EventBroadcaster
from harness.records.usage import Bill
from properties.bugs.planting import bug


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


@bug("readers_miss_nothing", EventBroadcaster, "tell")
def drop_progress(original, events, kind, *arguments):
    if kind != "progress":
        original(events, kind, *arguments)


@bug("secrets_stay_hidden", HookActor, "redact_output")
async def show_running_output_as_it_is(original, hooks, call, text):
    return text


@bug("exact_results", calls, "recover")
def trust_an_answer_after_a_crash(original, step):
    original(step)
    step.state.answer.unchecked = 0


@bug("exact_results", fold, "charge_to")
def charge_the_newest_message_for_everything(original, message_id, state, record):
    return getattr(record, "bill", None)


@bug("secrets_stay_hidden", HookActor, "redact_completion")
async def log_a_completion_as_it_came(original, hooks, completion, now):
    return completion


@bug("true_replies", ModelActor, "take")
def log_an_interrupted_reply_as_the_next_turn_s(original, actor, action):
    """The old request goes on, and its reply comes back under the newest request's id."""
    if isinstance(action, SendRequest):
        with patch.object(actor, "_scope", trio.CancelScope()):
            original(actor, action)
        if not isinstance(channel := actor.coordinator, SimpleNamespace):
            actor.coordinator = SimpleNamespace(
                send=lambda answer: channel.send(evolve(answer, request_id=actor._wanted))
            )


@bug("true_replies", Attempts, "run")
async def bill_only_the_last_attempt(original, attempts):
    answer = await original(attempts)
    return (
        evolve(answer, bill=Bill.of(answer.last.usage, answer.last.cost)) if answer.attempts > 1 else answer
    )


@bug("exact_results", queries, "earlier_answer")
async def answer_a_message_with_a_later_one_s_answer(original, *arguments):
    return None


@bug("exact_results", AnswerSearch, "_add")
def give_an_interrupted_message_the_next_one_s_calls(original, search, record):
    own = search._own
    original(search, record)
    search._own = own if record.tag == "notice" else search._own


@bug("exact_results", fold, "_abandon_turn")
def forget_that_a_lost_request_may_be_billed(original, state):
    bill = state.budget.bill
    original(state)
    state.budget.bill = bill


@bug("answers_are_typed", session, "answer_to")
async def return_no_output(original, *args, **kwargs):
    return evolve(await original(*args, **kwargs), output=None)
