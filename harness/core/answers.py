"""Decides whether the model has answered. A session is `done` only once it has.

A whole answer is a reply that ends normally, has text, makes no call, and comes after the last result.
"""

from harness.core import prompts
from harness.core.step import StepBuilder
from harness.records.log import Notice

MAX_CUT_REPLIES = 3
MAX_REMINDERS = 1


def after_cut(step: StepBuilder, *, had_calls: bool) -> None:
    if not had_calls:
        step.log(Notice("length", prompts.CUT_REPLY))
    if step.state.answer.cut_replies >= MAX_CUT_REPLIES:
        step.fail(f"the output limit cut {MAX_CUT_REPLIES} replies in a row: raise max_output_tokens")


def after_text(step: StepBuilder) -> None:
    """Check a reply that ended normally and made no call."""
    state, check = step.state, step.config.check_answer
    if state.answer.call_in_text:
        _remind(step, prompts.CALL_IN_TEXT, "the model keeps writing its tool calls as text")
    elif (
        state.answer.whole
        and check
        and not (state.calls or state.news)
        and (problem := check(state.answer.text))
    ):
        send_back(step, problem, "does not fit the output type")


def send_back(step: StepBuilder, problem: str, failure: str) -> None:
    step.log(Notice("output", prompts.wrong_answer(problem, typed=step.config.check_answer is not None)))
    if step.state.answer.wrong_answers > step.config.settings.output_retries:
        step.fail(f"the answer {failure}: {problem}")


def require_answer(step: StepBuilder) -> None:
    """Ask for the answer if the session would otherwise rest without one."""
    state = step.state
    if state.answer.message_id and not (state.answer.whole or state.calls or state.news):
        _remind(step, prompts.NO_ANSWER, "the model gave two empty replies")


def before_turn(step: StepBuilder) -> None:
    """A model that spoke while its calls ran may think that it has answered already."""
    state = step.state
    if state.answer.spoke_early and not state.calls:
        step.log(Notice("last_result", prompts.LAST_RESULT))


def _remind(step: StepBuilder, text: str, failure: str) -> None:
    if step.state.answer.reminders >= MAX_REMINDERS:
        step.fail(failure)
    else:
        step.log(Notice("no_answer", text))
