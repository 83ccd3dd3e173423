"""A session's decisions, with no I/O.

The Coordinator sets the time, reports what has happened, and calls `step`. It then stores the step's commit,
and only after that takes the step's actions. So everything that happened together is one commit and one sync,
and nothing has an effect before its record is durable.

A new or closed session is dormant until it accepts an input or is resumed. A dormant session writes nothing
and starts nothing, so a refused or repeated input leaves no trace.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import assert_never

from attrs import evolve

from harness.core import budget, calls, compaction, prompts
from harness.core.results import Result, result_of
from harness.core.state import State
from harness.core.step import (
    Action,
    CancelOperation,
    MachineConfig,
    ReleaseOperation,
    SampleOutput,
    SendRequest,
    StartOperation,
    Step,
    StepBuilder,
)
from harness.core.turns import Turns
from harness.records import inputs
from harness.records.inputs import Input
from harness.records.log import Closed, CloseReason, Created, Halt, Rest, Setup, Spend
from harness.records.operations import Outcome, Site
from harness.records.text import clip
from harness.records.usage import Bill

SETTLE = 0.1
"""A resumed session waits this long before it wakes the model, so that results which are already there, and
the message that it was opened for, share one turn."""
HEARTBEAT_TOKENS = 200


def internal_input(state: State, payload: inputs.Payload) -> Input:
    """An input that the session sends to itself. Its place in the log makes its id unique."""
    return Input(f"{state.nonce}-{state.seq + 1}", payload)


def crash_record(state: State, torn_bytes: int) -> Input | None:
    """The record that a new owner logs first, if the last one did not close the session."""
    return internal_input(state, inputs.Crash(torn_bytes)) if torn_bytes or not state.closed else None


class Machine:
    def __init__(self, state: State, config: MachineConfig, now: float) -> None:
        self.state = state
        self._step = StepBuilder(state, config, now)
        self._turns = Turns(self._step, opened_at=now)
        self._opened_at = now
        self._settled_at = now + SETTLE if state.seq else now
        self._dormant: Result | None = None
        """While dormant, the result that the stored log gives."""
        self._resumed: set[str] = set()
        self._sampling = False
        self._closing = False
        self._detach_by: float | None = None
        self.request_finished = self._turns.request_finished

    def open(
        self,
        setup: Setup | None,
        nonce: str,
        *,
        torn_bytes: int = 0,
        parent: str = "",
        resume: bool = True,
        reset_model: bool = False,
    ) -> None:
        """Log the records that creating or reopening calls for. Without `setup`, the logged one stands."""
        step, state, was_closed = self._step, self.state, self.state.closed
        session_id = step.config.session_id
        if not (resume or torn_bytes) and (not state.seq or was_closed not in (None, "detached")):
            self._dormant = result_of(session_id, state, was_closed or "done")
        if not state.seq:
            step.log(Created(hashlib.sha256(session_id.encode()).hexdigest()[:32], nonce, parent))
        elif crash := crash_record(state, torn_bytes):
            step.log(crash)
        if setup and setup != state.setup:
            step.log(setup)
        # Found by its name alone, a private model could be a server that was never meant to see the session.
        if setup and state.model != setup.model and (reset_model or state.private_model):
            step.log(internal_input(state, inputs.Configure(setup.model)))
        if resume and was_closed and state.lifecycle.allows("resume"):
            step.log(internal_input(state, inputs.Resume()))
        self._resumed.update(calls.recover(step))

    # Events

    def set_time(self, now: float) -> None:
        self._step.now = now

    def accept(self, item: Input) -> None:
        step, state, payload = self._step, self.state, item.payload
        self._dormant = None
        step.log(item)
        match payload:
            case inputs.Message():
                self._settled_at = step.now
                if payload.interrupt and state.turn.current and not state.turn.current.summarise:
                    self._turns.interrupt()
            case inputs.HardStop():
                self._closing = True
                self._turns.interrupt()
                for call in list(state.calls.values()):
                    calls.cancel(step, call, payload.reason or "the session was stopped")
            case inputs.StopWhenIdle():
                self._closing = True
            case inputs.Cancel():
                if target := state.calls.get(payload.call):
                    calls.cancel(step, target, payload.reason or "on request")
            case inputs.Approval():
                if (target := state.calls.get(payload.call)) and target.needs_approval:
                    calls.cancel(step, target, prompts.denied(payload.reason))
            case (
                inputs.Configure() | inputs.Compact() | inputs.Resume() | inputs.Heartbeat() | inputs.Crash()
            ):
                pass  # The fold has done all there is to do.
            case _:
                assert_never(payload)

    def operation_finished(self, call_id: str, outcome: Outcome) -> None:
        if call := self.state.calls.get(call_id):
            calls.finish(self._step, call, outcome)

    def usage_reported(self, call_id: str, total: Bill) -> None:
        call = self.state.calls.get(call_id)
        if call and total != call.spent:
            self._step.log(Spend("operation", total.since(call.spent), call_id))
            # An operation that spends would go on spending, so it is not left to finish.
            if reason := budget.over_cost(self._step):
                self._reach_limit(reason)

    def output_sampled(self, outputs: Mapping[str, str]) -> None:
        step, state = self._step, self.state
        self._sampling = False
        running = [state.calls[call_id] for call_id in outputs if call_id in state.calls]
        if running and self._may_ask() and not state.news:
            each = min(HEARTBEAT_TOKENS, step.window // 8 // len(running))
            lines = [(c.id, c.name, step.now - c.started_at, clip(outputs[c.id], each)) for c in running]
            step.log(internal_input(state, inputs.Heartbeat(prompts.heartbeat(lines))))

    def close(self, detach_timeout: float | None) -> None:
        if detach_timeout is None:
            self._closing = True
        elif self._detach_by is None:
            self._detach_by = self._step.now + detach_timeout

    def detach_time_left(self, now: float) -> float:
        return 0 if self._detach_by is None else max(0, self._detach_by - now)

    # Decisions

    def queued_types(self) -> set[str]:
        """The types of the operations that the next step may start, and whose sites it needs."""
        waiting = (call for call in self.state.calls.values() if not (call.started or call.needs_approval))
        return {call.operation.type for call in waiting if call.operation}

    def step(self, sites: Mapping[str, Site | None]) -> Step:
        step, leaving = self._step, self._closing or self._detach_by is not None
        if self._dormant:
            return Step(None, (), math.inf, None, "done" if leaving else None)
        step.wake_at = math.inf
        if reason := budget.over_time(step, self._opened_at):
            self._reach_limit(reason)
        if self._may_start():
            calls.start_queued(step, sites)
        if self._may_ask():
            self._wake()
        if self._closing and self.state.lifecycle.phase in ("failed", "limit_reached"):
            self._cancel_started("the session closed")
        rest = self._rest()
        closed = self._close(rest) if leaving else None
        actions = tuple(filter(None, map(self._current, step.actions)))
        return Step(step.take_commit(), actions, step.wake_at, rest, closed)

    def result(self, last: Step) -> Result:
        """The result to show once the step `last` is durable."""
        status = last.closed or last.rest
        return self._dormant or result_of(self._step.config.session_id, self.state, status or "working")

    def _may_start(self) -> bool:
        phase = self.state.lifecycle.phase
        return self._detach_by is None and (phase == "active" or (phase == "failed" and not self._closing))

    def _may_ask(self) -> bool:
        state = self.state
        return self._detach_by is None and state.lifecycle.phase == "active" and not state.turn.current

    def _wake(self) -> None:
        step, state, turns = self._step, self.state, self._turns
        if reason := budget.over_turns(step) or budget.over_cost(step):
            # Calls that the model has already made are allowed to finish.
            if state.news and not any(call.started and not call.background for call in state.calls.values()):
                self._reach_limit(reason)
        elif state.news and step.due(max(turns.wake_at(), self._settled_at)):
            turns.take_turn()
        elif state.compaction.requested and (plan := compaction.plan_summary(step)):
            turns.begin(plan)
        else:
            self._heartbeat()
            turns.keep_warm()

    def _heartbeat(self) -> None:
        step, state, interval = self._step, self.state, self._step.config.settings.heartbeat
        if state.news or self._sampling or not interval:
            return
        if running := [(call, op) for call, op in calls.operations(state) if call.started]:
            first_start = min(call.started_at for call, _ in running)
            if step.due(max(state.turn.quiet_since, self._opened_at, first_start) + interval):
                self._sampling = True
                step.do(SampleOutput(tuple(op for _, op in running)))

    def _reach_limit(self, reason: str) -> None:
        if self.state.lifecycle.allows("limit_reached"):
            self._turns.interrupt()
            self._step.log(Halt("limit_reached", reason))
            self._cancel_started(reason)

    def _cancel_started(self, reason: str) -> None:
        for call in self.state.calls.values():
            if call.started:
                calls.cancel(self._step, call, reason)

    def _rest(self) -> Rest | None:
        state = self.state
        running = any(call.started for call in state.calls.values())
        match phase := state.lifecycle.phase:
            case "stopping" | "stopped":
                return None if running else "stopped"
            case "limit_reached":
                return None if running else "limit_reached"
            case "failed":
                return "failed"
            case "active":
                if state.turn.current or state.news or running:
                    return None
                if any(call.needs_approval for call in state.calls.values()):
                    return "needs_approval"
                return None if state.calls else "done"
            case _:
                assert_never(phase)

    def _close(self, rest: Rest | None) -> CloseReason | None:
        step, state = self._step, self.state
        running = [op for call, op in calls.operations(state) if call.started]
        reason: CloseReason
        if rest and not running:
            reason = rest
        elif self._detach_by is None:
            return None
        else:
            at_risk = any(op.recovery != "reattach" or op.status == "canceling" for op in running)
            if (at_risk or state.turn.current) and not step.due(self._detach_by):
                return None
            reason = "detached"
        self._turns.interrupt()
        if state.closed != reason:
            step.log(Closed(reason))
        return reason

    def _current(self, action: Action) -> Action | None:
        """Bring an action up to date: a later event in the same step may have overtaken it."""
        match action:
            case StartOperation(operation=op):
                latest = self.state.calls[op.id].operation
                return StartOperation(evolve(latest or op, resumed=op.id in self._resumed))
            case CancelOperation(operation=op) if op.id not in self.state.calls:
                return None
            case ReleaseOperation(operation=op) if op.id in self._resumed:
                self._resumed.remove(op.id)
                return ReleaseOperation(evolve(op, resumed=True))
            case SendRequest(request_id=request_id) if request_id != self._turns.request_id:
                return None
        return action
