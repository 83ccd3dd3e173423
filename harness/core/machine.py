"""A session's decisions, with no I/O.

The Coordinator sets the time, reports what has happened, and calls `step`. It then stores the step's commit,
and only after that takes the step's actions. So all that happened together is one commit and one sync, and
nothing has an effect before its record is durable.
"""

import hashlib
from collections.abc import Mapping

from attrs import evolve, frozen

from harness.core import calls, compaction, prompts
from harness.core.state import State
from harness.core.step import Action, Ask, Peek, Release, Rules, Run, Signal, StepBuilder
from harness.core.turns import Turns
from harness.records.inputs import Approval, Cancel, Crash, HardStop, Heartbeat, Input, Message, StopWhenIdle
from harness.records.log import Closed, CloseReason, Commit, Created, Halt, Rest, Setup, Spend
from harness.records.operations import Outcome
from harness.records.text import clip
from harness.records.usage import Bill

SETTLE = 0.1
"""A resumed session waits this long before it wakes the model, so that results which are already there, and
the message that it was opened for, share one turn."""
HEARTBEAT_TOKENS = 200
MAX_UNMETERED = 3


@frozen
class Step:
    commit: Commit | None
    actions: tuple[Action, ...]
    wake_at: float
    """Step again at this time, if nothing happens before."""
    rest: Rest | None
    closed: CloseReason | None


class Machine:
    def __init__(self, state: State, rules: Rules, now: float) -> None:
        self.state = state
        self._ledger = StepBuilder(state, rules, now)
        self._turns = Turns(self._ledger, opened_at=now)
        self._opened_at = now
        self._settled_at = now + SETTLE if state.seq else now
        self._resumed: set[str] = set()
        self._peeking = False
        self._closing = False
        self._detach_by: float | None = None
        self.answered = self._turns.answered

    def open(self, setup: Setup | None, nonce: str, torn_bytes: int, parent: str = "") -> None:
        """Log what creating or resuming calls for. Without `setup`, the logged one stands."""
        ledger, state = self._ledger, self.state
        if not state.seq:
            cache_key = hashlib.sha256(ledger.rules.session_id.encode()).hexdigest()[:32]
            ledger.log(Created(cache_key, nonce, parent))
        elif not state.closed or torn_bytes:
            ledger.log(Input(ledger.rules.new_id(), Crash(torn_bytes)))
        if setup and setup != state.setup:
            ledger.log(setup)
        self._resumed.update(calls.recover(ledger))

    def leave_word(self, item: Input, torn_bytes: int) -> Commit:
        """In place of `open` and `step`: log one input for the next owner to act on, and start nothing."""
        ledger, seq = self._ledger, self.state.seq + 1
        if not self.state.closed or torn_bytes:
            ledger.log(Input(ledger.rules.new_id(), Crash(torn_bytes)))
        self.accept(item)
        ledger.log(Closed("detached"))
        return Commit(seq, ledger.now, tuple(ledger.records))

    # What has happened

    def set_time(self, now: float) -> None:
        self._ledger.now = now

    def accept(self, item: Input) -> None:
        ledger, state = self._ledger, self.state
        ledger.log(item)
        match item.payload:
            case Message(interrupt=interrupt):
                self._settled_at = ledger.now
                if interrupt and state.turn and not state.turn.summarise:
                    self._turns.interrupt()
            case HardStop(reason=reason):
                self._closing = True
                self._turns.interrupt()
                for call in list(state.calls.values()):
                    calls.cancel(ledger, call, reason or "the session was stopped")
            case StopWhenIdle():
                self._closing = True
            case Cancel(call=call_id, reason=reason) if call_id in state.calls:
                calls.cancel(ledger, state.calls[call_id], reason or "on request")
            case Approval(call=call_id, approved=False, reason=reason):
                if call_id in state.calls and state.calls[call_id].needs_approval:
                    calls.cancel(ledger, state.calls[call_id], f"the user denied it. {reason}".strip())

    def ended(self, call_id: str, outcome: Outcome) -> None:
        if call := self.state.calls.get(call_id):
            calls.finish(self._ledger, call, outcome)

    def spent(self, call_id: str, total: Bill) -> None:
        call = self.state.calls.get(call_id)
        if call and total != call.spent:
            self._ledger.log(Spend("operation", total.since(call.spent), call_id))
            # An operation that spends would go on spending, so it is not left to finish.
            if message := self._over_cost():
                self._reach_limit(message)

    def peeked(self, outputs: Mapping[str, str]) -> None:
        ledger, state = self._ledger, self.state
        self._peeking = False
        running = [state.calls[call_id] for call_id in outputs if call_id in state.calls]
        if running and self._may_ask() and not state.news:
            each = min(HEARTBEAT_TOKENS, ledger.window // 8 // len(running))
            lines = [(c.id, c.name, ledger.now - c.started_at, clip(outputs[c.id], each)) for c in running]
            ledger.log(Input(ledger.rules.new_id(), Heartbeat(prompts.heartbeat(lines))))

    def close_at_rest(self) -> None:
        self._closing = True

    def detach(self, timeout: float) -> None:
        if self._detach_by is None:
            self._detach_by = self._ledger.now + timeout

    def patience(self, now: float) -> float:
        """What is left of the time that a detach gives running work."""
        return 0 if self._detach_by is None else max(0, self._detach_by - now)

    # What to do

    def step(self) -> Step:
        ledger, state = self._ledger, self.state
        ledger.wake_at = float("inf")
        self._watch_time()
        if self._may_start():
            calls.start_queued(ledger)
        if self._may_ask():
            self._wake()
        if self._closing and state.halt:
            self._cancel_started("the session closed")
        rest = self._rest()
        closed = self._close(rest)

        records, actions = tuple(ledger.records), tuple(filter(None, map(self._current, ledger.actions)))
        ledger.records, ledger.actions = [], []
        commit = Commit(state.seq - len(records) + 1, ledger.now, records) if records else None
        return Step(commit, actions, ledger.wake_at, rest, closed)

    def _may_start(self) -> bool:
        halt = self.state.halt
        ending = halt is not None and (halt.status == "limit_reached" or self._closing)
        return not (ending or self.state.stopped or self._detach_by is not None)

    def _may_ask(self) -> bool:
        return self._may_start() and not (self.state.halt or self.state.turn)

    def _wake(self) -> None:
        ledger, state, turns = self._ledger, self.state, self._turns
        if message := self._over_turns() or self._over_cost():
            # What the model has already asked for is allowed to finish.
            if state.news and not any(call.started and not call.background for call in state.calls.values()):
                self._reach_limit(message)
        elif state.news and ledger.due(max(turns.wake_at(), self._settled_at)):
            turns.take_turn()
        elif state.compact_requested and (plan := compaction.plan_summary(ledger)):
            turns.begin(plan)
        else:
            self._beat()
            turns.keep_warm()

    def _beat(self) -> None:
        ledger, state, interval = self._ledger, self.state, self._ledger.rules.settings.heartbeat
        if state.news or self._peeking or not interval:
            return
        running = [(call, op) for call, op in calls.operations(state) if call.started]
        if running:
            since = max(state.quiet_since, self._opened_at, min(call.started_at for call, _ in running))
            if ledger.due(since + interval):
                self._peeking = True
                ledger.do(Peek(tuple(op for _, op in running)))

    def _over_turns(self) -> str | None:
        most = self._ledger.rules.settings.max_turns
        return (
            f"the budget of {most} turns is spent" if most is not None and self.state.turns >= most else None
        )

    def _over_cost(self) -> str | None:
        most = self._ledger.rules.settings.max_cost
        if most is not None and self.state.unmetered >= MAX_UNMETERED:
            return f"the budget of ${most:g} cannot be kept, because the provider reports no usage"
        if most is not None and self.state.bill.dollars >= most:
            return f"the budget of ${most:g} is spent"
        return None

    def _watch_time(self) -> None:
        state, most = self.state, self._ledger.rules.settings.max_time
        if most is not None and (state.working or (state.closed and (state.news or state.calls))):
            since = max(state.at, self._opened_at)
            if self._ledger.due(round(since + most - state.seconds, 3)):
                self._reach_limit(f"the budget of {most:g} seconds is spent")

    def _reach_limit(self, message: str) -> None:
        if not (self.state.halt or self.state.stopped):
            self._turns.interrupt()
            self._ledger.log(Halt("limit_reached", message))
            self._cancel_started(message)

    def _cancel_started(self, reason: str) -> None:
        for call in self.state.calls.values():
            if call.started:
                calls.cancel(self._ledger, call, reason)

    def _rest(self) -> Rest | None:
        state = self.state
        running = any(call.started for call in state.calls.values())
        if state.stopped:
            return None if running else "stopped"
        if state.halt:
            return None if running and state.halt.status == "limit_reached" else state.halt.status
        if state.turn or state.news or running:
            return None
        if any(call.needs_approval for call in state.calls.values()):
            return "needs_approval"
        return None if state.calls else "done"

    def _close(self, rest: Rest | None) -> CloseReason | None:
        ledger, state = self._ledger, self.state
        if not self._closing and self._detach_by is None:
            return None
        running = [op for call, op in calls.operations(state) if call.started]
        reason: CloseReason
        if rest and not running:
            reason = rest
        elif self._detach_by is None:
            return None
        else:
            at_risk = state.turn or any(
                op.recovery != "reattach" or op.status == "canceling" for op in running
            )
            if at_risk and not ledger.due(self._detach_by):
                return None
            reason = "detached"
        self._turns.interrupt()
        if state.closed != reason:
            ledger.log(Closed(reason))
        return reason

    def _current(self, action: Action) -> Action | None:
        """An action as the whole step left it: what came later in the step may have overtaken it."""
        match action:
            case Run(operation=op):
                now = self.state.calls[op.id].operation
                return Run(evolve(now or op, resumed=op.id in self._resumed))
            case Signal(operation=op) if op.id not in self.state.calls:
                return None
            case Release(operation=op) if op.id in self._resumed:
                self._resumed.remove(op.id)
                return Release(evolve(op, resumed=True))
            case Ask(ticket=ticket) if ticket != self._turns.ticket:
                return None
        return action
