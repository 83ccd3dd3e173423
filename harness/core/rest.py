"""Decides whether a session has come to rest, and with which status."""

from collections.abc import Callable
from typing import assert_never

from harness.core import calls
from harness.core.step import StepBuilder
from harness.records.log import Rest


def rest_of(step: StepBuilder, at_risk: Callable[[], bool]) -> Rest | None:
    """`at_risk` says whether closing now would lose work."""
    state = step.state
    statuses = {op.status for call, op in calls.operations(state) if call.running}
    match phase := state.lifecycle.phase:
        case "stopping" | "stopped":  # Only calls that were kept for a resume are still `awaiting`.
            return None if "canceling" in statuses or _is_ending_calls(step) else "stopped"
        case "limit_reached":
            return None if statuses else "limit_reached"
        case "failed" | "parked":
            return None if at_risk() else "failed"
        case "active":
            checking = state.answer_due or any(call.checking for call in state.calls.values())
            if state.turn.current or state.news or statuses or checking:
                return None
            if any(call.completion for call in state.calls.values()):
                return None
            if any(call.needs_approval for call in state.calls.values()):
                return "needs_approval"
            if any(call.wait for call in state.calls.values()):
                return "waiting"
            return "done" if not state.calls and (state.answer.whole or not state.answer.message_id) else None
        case _:
            assert_never(phase)


def stop_is_stuck(step: StepBuilder) -> bool:
    """Whether a stop has only cancels left that cannot be delivered."""
    stopping = step.state.lifecycle.phase in ("stopping", "stopped")
    return stopping and bool(step.unreached) and not _is_ending_calls(step)


def _is_ending_calls(step: StepBuilder) -> bool:
    return any(op.status == "canceling" or calls.is_subagent(op) for op in step.running())
