"""A session's decisions, with no I/O.

The Coordinator sets the time, reports what has happened, and calls `step`. It then stores the step's commit,
and only after that takes the step's actions. So everything that happened together is one commit and one sync,
and nothing has an effect before its record is durable.

A new or closed session is dormant until it accepts an input, is resumed, or has a wait that is due. A dormant
session writes nothing and starts nothing, so a refused or repeated input leaves no trace.
"""

import math
from collections.abc import Mapping
from typing import assert_never

from attrs import evolve

from harness.core import (
    answers,
    budget,
    calls,
    compaction,
    fallbacks,
    long_history,
    prompts,
    wait_state,
    waits,
)
from harness.core.checks import Checks
from harness.core.heartbeats import Heartbeats
from harness.core.rest import rest_of, stop_is_stuck
from harness.core.results import Result, result_of
from harness.core.servers import Servers
from harness.core.state import State
from harness.core.step import (
    Action,
    CancelOperation,
    MachineConfig,
    ReleaseOperation,
    SendRequest,
    StartOperation,
    Step,
    StepBuilder,
    internal_input,
)
from harness.core.turns import RequestFinished, Turns
from harness.records import inputs
from harness.records.content import Text
from harness.records.inputs import Input
from harness.records.log import (
    Closed,
    CloseReason,
    Created,
    Halt,
    ModelResponse,
    Notice,
    Paused,
    Rest,
    Setup,
    Spend,
    ToolCallStatus,
    cache_key_for,
)
from harness.records.operations import Outcome, Site
from harness.records.usage import Bill

SETTLE = 0.1
"""A resumed session waits this long before it wakes the model, so that results which are already there, and
the message that it was opened for, share one turn."""
PARKED_PAUSE = 120.0
"""A parked session that running functions keep open tries again after this long, by itself."""


def crash_record(state: State, torn_bytes: int) -> Input | None:
    """The record that a new owner logs first, if the last one did not close the session."""
    return internal_input(state, inputs.Crash(torn_bytes)) if torn_bytes or not state.closed else None


class Machine:
    def __init__(self, state: State, config: MachineConfig, now: float, *, offline: bool = False) -> None:
        self.state = state
        self._step = StepBuilder(state, config, now)
        self._turns = Turns(self._step, opened_at=now)
        self._opened_at = now
        self._settled_at = now + SETTLE if state.seq else now
        self._dormant: Result | None = None
        """While dormant, the result that the stored log gives."""
        self._resumed: set[str] = set()
        self._heartbeats = Heartbeats(self._step, sampled_at=now)
        self._checks = Checks(self._step)
        self._servers = Servers(self._step)
        self._offline = offline
        """It only logs inputs, because its tools or its worker cannot be reached."""
        self._closing = False
        self._retry_at: float | None = None
        self._detach_by: float | None = None
        self.check_finished = self._checks.finished

    def open(
        self,
        setup: Setup | None,
        nonce: str,
        *,
        torn_bytes: int = 0,
        parent: str = "",
        metadata: Mapping[str, str] | None = None,
        resume: bool = True,
        reset_model: bool = False,
    ) -> None:
        """Log the records that creating or reopening calls for. Without `setup`, the logged one stands."""
        step, state, was_closed = self._step, self.state, self.state.closed
        session_id = step.config.session_id
        if not (resume or torn_bytes) and (not state.seq or was_closed not in (None, "detached")):
            self._dormant = result_of(session_id, state, was_closed or "done")
        if not state.seq:
            step.log(Created(cache_key_for(session_id), nonce, parent, dict(metadata or {})))
        elif crash := crash_record(state, torn_bytes):
            step.log(crash)
        if setup and setup != state.setup:
            step.log(setup)
        # Found by its name alone, a private model could be a server that was never meant to see the session.
        if setup and state.first_model != setup.model and (reset_model or state.private_model):
            step.log_input(inputs.Configure(setup.model))
        if setup:
            fallbacks.return_if_withdrawn(step)
        if resume and was_closed and state.lifecycle.allows("resume"):
            step.log_input(inputs.Resume())
        calls.recover(step)
        self._resumed |= step.suspended

    # Events

    def set_time(self, now: float) -> None:
        self._step.now = now
        if now < self._opened_at or now < self.state.at:  # The wall clock was set back.
            self._opened_at = self._turns.opened_at = self._heartbeats.sampled_at = now
            self._settled_at = min(self._settled_at, now + SETTLE)
        if self._dormant and self._step.records:  # They will get the time of the commit that ends dormancy.
            self.state.at = now

    def accept(self, item: Input) -> None:
        step, state, payload = self._step, self.state, item.payload
        self._dormant = None
        if isinstance(payload, inputs.Message):
            self._before_message(payload)
        was_stopped = state.lifecycle.phase == "stopped"
        step.log(item)
        match payload:
            case inputs.Message():
                self._settled_at = step.now
            case inputs.HardStop():
                self._closing = True
                step.unreached.clear()
                self._turns.interrupt()
                calls.stop_all(step, payload, was_stopped=was_stopped)
                if payload.servers:
                    self._servers.end_all(payload.reason or "the session was stopped")
            case inputs.StopWhenIdle():
                self._closing = True
            case inputs.Cancel():
                if target := state.calls.get(payload.call):
                    calls.cancel(step, target, payload.reason or "on request")
                elif target := state.servers.get(payload.call):
                    self._servers.end(target, f"it was canceled ({payload.reason or 'on request'})")
            case inputs.Approval():
                if (
                    (target := state.calls.get(payload.call))
                    and target.needs_approval
                    and not payload.approved
                ):
                    calls.cancel(step, target, prompts.denied(payload.reason))
            case (
                inputs.Configure()
                | inputs.Compact()
                | inputs.Completion()
                | inputs.Resume()
                | inputs.Heartbeat()
                | inputs.Note()
                | inputs.Crash()
            ):
                pass  # The fold has done all there is to do.
            case _:
                assert_never(payload)

    def complete(self, item: Input, completion: inputs.Completion) -> bool:
        """Accept a completion, and say whether it is new. Raises `InputError` to refuse it."""
        if new := item.id not in self.state.input_ids:
            wait_state.check_completion(self.state, completion, self._step.now)
            self.accept(item)
        return new

    def _before_message(self, message: inputs.Message) -> None:
        """If the user cut the last request short, say so, or the model would take it for a standing order."""
        step, state = self._step, self.state
        if message.interrupt and state.turn.current and not state.turn.current.summarise:
            self._turns.interrupt()
        elif (
            state.lifecycle.phase == "stopped"
            and state.lifecycle.abandoned
            and message.content == state.answer.message
        ):
            return  # The run is being repeated, so the calls that were kept go on.
        elif state.lifecycle.phase in ("stopping", "stopped") and (state.news or state.calls):
            calls.stop_all(step, inputs.HardStop())
        else:
            return
        step.log(Notice("interrupted", prompts.INTERRUPTED))

    def request_finished(self, answer: RequestFinished) -> None:
        if not (answer.request_id == self._turns.request_id and fallbacks.pass_on(self._step, answer)):
            self._turns.request_finished(answer)

    def operation_finished(self, call_id: str, outcome: Outcome) -> None:
        if call := self.state.calls.get(call_id):
            if outcome.wait:
                waits.begin(self._step, call, outcome, outcome.wait)
            else:
                calls.finish(self._step, call, outcome)
            if self.state.lifecycle.allows("retry") and self._detach_by is None:
                self._step.log_input(inputs.Resume(automatic=True))
        elif server := self.state.servers.get(call_id):
            self._servers.finished(server, outcome)

    def operation_unreachable(self, call_id: str, reason: str, *, parked: bool = False) -> None:
        """The operation may still run, somewhere that cannot be reached now."""
        if server := self.state.servers.get(call_id):
            self._servers.unreachable(server, reason)
        if not ((call := self.state.calls.get(call_id)) and call.operation):
            return
        step, operation, phase = self._step, call.operation, self.state.lifecycle.phase
        canceling = operation.status == "canceling"
        if canceling and parked:  # The two have crossed. It is started again, to be cancelled.
            self.operation_suspended(call_id)
            return
        if canceling and (operation.recovery != "reattach" or phase == "limit_reached"):
            calls.finish(step, call, Outcome("failed", (Text(prompts.not_confirmed(reason)),), unknown=True))
            return
        self.operation_suspended(call_id)
        step.fail(reason, outage="operation")
        if canceling:
            step.unreached.add(call_id)
            self._closing |= phase in ("stopping", "stopped")

    def operation_suspended(self, call_id: str) -> None:
        """No task waits for the operation any more, and it has not ended."""
        if call_id in self.state.calls:
            self._step.suspended.add(call_id)
            self._resumed.add(call_id)

    def operation_paused(self, record: Paused, delivered: int) -> None:
        if record.call in self.state.calls:
            self._resumed.add(record.call)
            calls.pause(self._step, record, delivered)

    def usage_reported(self, call_id: str, total: Bill, turns: int) -> None:
        step, call = self._step, self.state.calls.get(call_id)
        if call and (total, turns) != (call.spent, call.turns_spent):
            new_turns = turns - call.turns_spent
            step.log(Spend("operation", total.since(call.spent), call_id, turns=new_turns))
            # An operation that spends would go on spending, so it is not left to finish.
            if reason := budget.over_cost(step) or (new_turns and budget.over_turns(step)):
                self._reach_limit(reason)

    def output_sampled(self, outputs: Mapping[str, str]) -> None:
        self._heartbeats.sampled(outputs, may_ask=self._may_ask())

    def close(self, detach_timeout: float | None) -> None:
        if detach_timeout is None:
            self._closing = True
        else:
            self._detach_by = min(self._step.now + detach_timeout, self._detach_by or math.inf)

    # Decisions

    def queued_types(self) -> set[str]:
        """The types of the operations that the next step may start, and whose sites it needs."""
        waiting = (call for call in self.state.calls.values() if not (call.started or call.needs_approval))
        return {call.operation.type for call in waiting if call.operation and not self._offline}

    def step(self, sites: Mapping[str, Site | None]) -> Step:
        step, leaving = self._step, self._closing or self._detach_by is not None
        step.wake_at = math.inf
        if self._dormant and not step.due(wait_state.wake_at(self.state) or math.inf):
            return Step(None, (), step.wake_at, None, "done" if leaving else None)
        self._dormant = None
        waits.settle(step)
        if not self._offline:
            self._decide(sites)
        rest = rest_of(step, self._at_risk)
        closed = self._close(rest) if leaving else None
        actions = () if self._offline else tuple(filter(None, map(self._current, step.actions)))
        return Step(step.take_commit(), actions, step.wake_at, rest, closed)

    def result(self, last: Step) -> Result:
        """The result to show once the step `last` is durable."""
        status = last.closed or last.rest
        return self._dormant or result_of(self._step.config.session_id, self.state, status or "working")

    def is_busy(self) -> bool:
        return self.state.working or self._at_risk() or bool(self._step.running())

    def has_unstored_work(self, last: Step) -> bool:
        """Whether giving up on storing `last` would lose a reply, a result or a running function."""
        records = last.commit.records if last.commit else ()
        ended = any(isinstance(each, ModelResponse | ToolCallStatus) for each in records)
        return ended or any(op.recovery == "report" for op in self._step.running())

    @property
    def error(self) -> Exception | None:
        return self._step.error

    def _decide(self, sites: Mapping[str, Site | None]) -> None:
        step, lifecycle = self._step, self.state.lifecycle
        self._keep_time()
        staying = self._detach_by is None
        self._retry_if_due(held_open=staying and lifecycle.allows("retry") and self._at_risk())
        calls.restart_suspended(
            step, only_to_cancel=not (staying and lifecycle.phase in ("active", "failed"))
        )
        if staying and (lifecycle.phase == "active" or (lifecycle.failed and not self._closing)):
            calls.start_queued(step, sites)
        if lifecycle.phase == "active" and not self.state.turn.current:
            answers.require_answer(step)
        if self._may_ask():
            try:
                self._wake()
            except Exception as error:  # From the program's wake policy or context builder.
                self._turns.interrupt()
                step.fail(f"preparing a request raised {type(error).__name__}", error=error)
        self._keep_time()  # Work that this step has begun needs the deadline too.
        calls.restart_suspended(step, only_to_cancel=True)
        self._checks.update(may_start=staying)
        self._servers.watch()

    def _keep_time(self) -> None:
        if reason := budget.over_time(self._step, self._opened_at):
            self._reach_limit(reason)

    def _retry_if_due(self, *, held_open: bool) -> None:
        self._retry_at = (self._retry_at or self._step.now + PARKED_PAUSE) if held_open else None
        if self._retry_at and self._step.due(self._retry_at):
            self._retry_at = None
            self._step.log_input(inputs.Resume(automatic=True))

    def _may_ask(self) -> bool:
        state = self.state
        return self._detach_by is None and state.lifecycle.phase == "active" and not state.turn.current

    def _wake(self) -> None:
        step, state, turns = self._step, self.state, self._turns
        if reason := budget.over_turns(step) or budget.over_cost(step) or budget.over_message(step):
            # Calls that the model has already made are allowed to finish.
            due = (call.checking or (call.running and not call.background) for call in state.calls.values())
            if state.news and not any(due):
                self._reach_limit(reason)
        elif state.news and (reason := budget.over_waste(step)):
            step.fail(reason)
        elif state.news and step.due(max(turns.wake_at(), self._settled_at)):
            fallbacks.return_if_due(step)
            if piece := long_history.plan_piece(step):
                turns.begin(piece)
            else:
                turns.take_turn()
        elif state.compaction.requested and (
            plan := long_history.plan_piece(step) or compaction.plan_summary(step)
        ):
            turns.begin(plan)
        else:
            self._heartbeats.sample_when_due()
            turns.keep_warm()

    def _reach_limit(self, reason: str) -> None:
        if self.state.lifecycle.allows("limit_reached"):
            self._turns.interrupt()
            self._step.log(Halt("limit_reached", reason))
            self._step.unreached.clear()
            for call in [call for call in self.state.calls.values() if call.running]:
                calls.cancel(self._step, call, reason)

    def _at_risk(self) -> bool:
        """Whether closing now would lose a request or a function, or leave a cancel unfinished."""
        unsafe = (op.recovery != "reattach" or op.status == "canceling" for op in self._step.running())
        return not self._offline and (self.state.turn.current is not None or any(unsafe))

    def _close(self, rest: Rest | None) -> CloseReason | None:
        step, state = self._step, self.state
        reason: CloseReason
        if rest == "needs_approval" and state.parent:
            reason = "detached"  # Whoever lists the sessions that need approval must find the parent alone.
        elif rest:
            reason = "parked" if state.lifecycle.phase == "parked" else rest
        elif stop_is_stuck(step):
            reason = "detached"  # A host finishes the sessions that closed like this.
        elif self._offline or (
            self._detach_by is not None and (not self._at_risk() or step.due(self._detach_by))
        ):
            reason = "detached"
        else:
            return None
        if not self._offline:
            self._servers.before_close(reason)
            if self._servers.ending:
                if self._detach_by is None or not step.due(self._detach_by):
                    return None
                reason = "detached"
        self._turns.interrupt()
        if state.closed != reason:
            step.log(Closed(reason, wait_state.wake_at(state)))
        return reason

    def _current(self, action: Action) -> Action | None:
        """Bring an action up to date: a later event in the same step may have overtaken it."""
        match action:
            case StartOperation(operation=op) | CancelOperation(operation=op) if op.id in self.state.servers:
                return action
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
            case SendRequest() if self.state.turn.current and fallbacks.next_model(self._step):
                return evolve(action, has_fallback=True)
        return action
