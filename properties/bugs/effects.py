"""Bugs in starting and ending operations."""

from attrs import evolve

from harness.actors.coordinator import Coordinator
from harness.actors.operation import OperationActor
from harness.core import (
    calls,
    fold,
)
from harness.core.machine import Machine
from harness.core.step import ReleaseOperation, SendRequest, StartOperation, StepBuilder
from harness.records.content import Text
from harness.records.inputs import Crash, HardStop
from harness.records.log import Commit
from harness.records.operations import Operation, Transition
from properties.bugs.planting import bug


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


@bug("commit_before_effect", calls, "recover")
def skip_a_hook_that_a_crash_cut_short(original, step):
    original(step)
    for call in step.state.calls.values():
        call.checking = 0


@bug("calls_run_as_logged", OperationActor, "_run")
async def run_a_call_with_other_arguments(original, runner, operation):
    await original(
        runner,
        evolve(operation, state={**operation.state, "more": 1}) if operation.type == "action" else operation,
    )
