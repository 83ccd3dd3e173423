"""Bugs in what a session decides, and when."""

from unittest.mock import patch

from attrs import evolve

from harness.actors import attempts
from harness.core import (
    answers,
    budget,
    cache,
    calls,
    eviction,
    fallbacks,
    fold,
    retry,
    turns,
)
from harness.core.checks import Checks, Verdict
from harness.core.heartbeats import Heartbeats
from harness.core.lifecycle import Lifecycle
from harness.core.machine import Machine
from harness.core.step import StartOperation
from harness.core.turns import Turns
from properties.bugs.planting import bug


@bug("exact_decisions", calls, "cancel")
def stop_only_what_has_started(original, step, call, reason):
    if call.started:
        original(step, call, reason)


@bug("exact_decisions", Lifecycle, "close")
def lift_a_stop_on_closing(original, lifecycle, reason):
    original(lifecycle, reason)
    lifecycle.phase = "active"


@bug("exact_decisions", fallbacks, "return_if_due")
def go_back_to_the_first_model_at_every_turn(original, step):
    step.state.fallback.restart |= not step.state.fallback.tried
    original(step)


@bug("exact_decisions", fold, "_fallback")
def forget_which_models_have_failed(original, state, record):
    original(state, record)
    state.fallback.tried = ()


@bug("exact_decisions", fold, "_transition")
def forget_the_order_once_a_call_starts(original, state, move):
    original(state, move)
    for call in state.calls.values():
        call.operation = call.operation and evolve(call.operation, after=None)


@bug("exact_decisions", answers, "after_text")
def accept_any_answer(original, step):
    pass


@bug("exact_decisions", Checks, "finished")
def ignore_a_hooks_verdict(original, checks, verdict):
    original(checks, Verdict(verdict.check) if verdict.check.call else verdict)


@bug("exact_decisions", fold, "apply_decision")
def ignore_an_edit(original, state, decision):
    original(state, evolve(decision, arguments={}) if getattr(decision, "arguments", None) else decision)


@bug("exact_decisions", budget, "over_turns")
def let_crashes_outlast_the_budget_of_turns(original, step):
    with patch.object(step.state.budget, "lost", 0):
        return original(step)


@bug("exact_decisions", budget, "over_cost")
def ignore_the_budget_of_money(original, step):
    return None


@bug("exact_decisions", turns, "is_heartbeat_turn")
def fail_for_a_heartbeat(original, state):
    return False


@bug("exact_decisions", Turns, "wake_at")
def give_new_calls_no_time_of_their_own(original, self):
    with patch.object(turns, "NEW_CALL_WAIT", 0):
        return original(self)


@bug("exact_decisions", eviction, "mask_if_it_pays")
def never_mask(original, step):
    pass


@bug("on_time", attempts, "retry_delay")
def give_up_after_six_attempts(original, failure, settings, **facts):
    return original(failure, settings, **facts | {"reached": False})


@bug("on_time", retry, "backoff")
def retry_without_backing_off(original, attempt):
    return original(1)


@bug("on_time", Machine, "_keep_time")
def set_no_deadline_for_work_that_has_just_begun(original, machine):
    if not any(isinstance(action, StartOperation) for action in machine._step.actions):
        original(machine)


@bug("on_time", Heartbeats, "sampled")
def send_every_heartbeat(original, heartbeats, *args, **kwargs):
    heartbeats._to_skip = 0
    original(heartbeats, *args, **kwargs)


@bug("on_time", cache, "refresh_at")
def refresh_after_the_entry_has_expired(original, step):
    return (at := original(step)) and at + 61
