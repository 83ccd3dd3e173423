"""Decides what the program's own checks run on, and what follows from their verdicts.

A call is `checking` from its admission if the agent has a hook, and from its approval if that edits it. An
answer is unchecked from its reply if the agent has a validator. The log says both, so a check that is cut
short runs again, and nothing starts or is `done` without a logged verdict.
"""

from attrs import field

from harness.core import answers, calls, prompts
from harness.core.arguments import parse_arguments
from harness.core.state import CallState
from harness.core.step import Check, DropCheck, StartCheck, StepBuilder
from harness.errors import ToolError
from harness.records.classes import define, frozen
from harness.records.log import AnswerAccepted, ToolCallStatus
from harness.records.operations import Outcome
from harness.records.text import JsonObject


@frozen
class Verdict:
    check: Check
    arguments: JsonObject | None = None
    """Set if a hook changed a call's arguments."""
    problem: str | None = None
    """Why the call is refused, or the answer sent back."""
    error: Exception | None = None
    """What the validator raised instead of judging."""


@define
class Checks:
    step: StepBuilder
    _running: list[Check] = field(factory=list)

    def update(self, *, may_start: bool) -> None:
        """Start the checks that are due, and drop those that no longer are."""
        due = self._due()
        for check in [check for check in self._running if check not in due]:
            self._running.remove(check)
            self.step.do(DropCheck(check))
        for check in [check for check in due if may_start and check not in self._running]:
            self._running.append(check)
            self.step.do(StartCheck(check))

    def finished(self, verdict: Verdict) -> None:
        step, check = self.step, verdict.check
        if check not in self._running:
            return
        self._running.remove(check)
        if check not in self._due():
            return
        if check.call:
            _call_checked(step, step.state.calls[check.call], verdict)
        elif verdict.error:
            step.fail(f"validate_answer raised {type(verdict.error).__name__}", error=verdict.error)
        elif verdict.problem is not None:
            answers.send_back(step, verdict.problem, "was not accepted")
        else:
            step.log(AnswerAccepted())

    def _due(self) -> list[Check]:
        state = self.step.state
        if state.lifecycle.phase != "active" and not state.lifecycle.failed:
            return []
        due = [Check(call.checking, call.id) for call in state.calls.values() if call.checking]
        if state.lifecycle.phase == "active" and state.answer_due:
            due.append(Check(state.answer.unchecked))
        return due


def _call_checked(step: StepBuilder, call: CallState, verdict: Verdict) -> None:
    assert call.operation
    if verdict.problem is not None:
        return calls.finish(step, call, Outcome.of("failed", prompts.not_run(verdict.problem)))
    logged = parse_arguments(call.arguments)
    given = logged if call.edit is None else call.edit
    final = given if verdict.arguments is None else verdict.arguments
    try:
        work = calls.translate(step, call.name, final)
        if call.edit is not None:
            ask = verdict.arguments is not None  # The approver has not seen these.
        else:
            # A rewrite must not hide from the predicate what the model asked for.
            ask = work.needs_approval or calls.translate(step, call.name, given).needs_approval
    except ToolError as error:
        if verdict.arguments is None and call.edit is not None:
            # A process that lacked the tool logged this edit, and could check it only against the schema.
            step.log(ToolCallStatus(call.id, "needs_approval", background=call.background))
            return step.log(call.operation)
        problem = str(error) if verdict.arguments is None else prompts.bad_change(str(error))
        return calls.finish(step, call, Outcome.of("failed", prompts.not_run(problem)))
    status = ToolCallStatus(
        call.id,
        "needs_approval" if ask else "accepted",
        background=work.background,
        arguments=None if final == logged else final,
    )
    return calls.enqueue(step, status, work)
