"""Bugs in subagents."""

from attrs import evolve

from harness.core.machine import Machine
from harness.records.inputs import Approval
from harness.tools import subagent
from properties.bugs.planting import bug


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


@bug("decisions_come_from_above", subagent, "Submission")
def approve_whatever_was_decided(original, payload, *rest):
    return original(evolve(payload, approved=True) if isinstance(payload, Approval) else payload, *rest)
