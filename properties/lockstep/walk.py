"""A random walk: events that could really happen to a session, each with the specification's rule for it."""

import math
from functools import partial
from itertools import chain, count

import pytest

from harness.core import admission
from harness.core.checks import Verdict
from harness.core.turns import RequestFinished
from harness.errors import InputError
from harness.records import inputs, log
from harness.records.content import Text, text_of
from harness.records.operations import Outcome
from harness.records.text import clip
from harness.records.usage import Bill, Usage
from harness.testing.spec import wording
from harness.testing.spec.decisions import calls, closing, replies, turns
from harness.testing.spec.decisions.admission import is_needless, refusal, unapproved
from harness.testing.spec.decisions.inputs import accept
from properties.lockstep.draw import Draw, words
from properties.lockstep.pair import Pair, set_counter

PAUSES = [0.05, 0.5, 1, 3, 20, 120, 280, 300, 700, 3600, 4000]
NEAR_LIMITS = {
    "unused_wakes": [-8, -7, -1, 1, 2, 3],
    "wasted": [18, 19],
    "lost": [1, 2],
    "unmetered": [1, 2],
    "cache.failures": [1, 2],
    "detour.departures": [1, 4],
    "strikes.cuts": [1, 2],
    "strikes.wrong_answers": [2, 3],
    "strikes.repeats": [2, 3, 8],
    "tried.summaries": [1, 2],
    "tried.summaries_overflowed": [1, 4],
}
"""A walk is too short to count this far by itself, so now and then a counter is set on both sides."""
NOT_CONFIRMED = "Outcome unknown: the call was canceled, but that could not be confirmed, because it is down."
NO_WAITING = (
    "The tool ran, and then asked to wait, which a subagent cannot do. No result can arrive. Only the main "
    "agent can use this tool."
)


def _wrong(text):
    return "it is wrong" if "wrong" in text else None


class Walk(Pair):
    def __init__(self, seed, theme=None, parent=""):
        super().__init__()
        self.draw = draw = Draw(seed, theme)
        self.models, self.settings = draw.models(), draw.settings()
        self.parent, self.problem = (
            parent or "p" * draw.often("subagent", 0.12),
            _wrong if draw.often("typed", 0.2) else None,
        )
        self.messages, self.decided, self.spent, self.output = [], {}, {}, draw.one([1, 300])
        self.numbers = count()
        self.reopen()

    def run(self, steps):
        for _ in range(steps):
            self._step_unless_closed()
            self._next_event()()
            if not (self.sample or self.closed) and self.draw.often(
                "control", 0.03
            ):  # Two events then share a step.
                self._accept(self.draw.one([inputs.HardStop(), inputs.Compact(), inputs.Configure("b")]))
        self._step_unless_closed()
        return self

    def _step_unless_closed(self):
        if not self.closed:
            self.step()

    def _next_event(self):
        draw, session = self.draw, self.session
        if self.closed:
            return self.reopen
        if self.sample:
            return self.sampled
        for event, share in (
            (self.reopen, 0.02),
            (self.leave, 0.025),
            (self.wait, 0.15),
            (self.set_clock_back, 0.01),
        ):
            if draw.often(event.__name__, share):
                return event
        if draw.often("control", 0.15):
            return self.control
        events = [self.answered] * 3 * bool(self.request) + [self.verdict] * 3 * bool(self.checks)
        if self.tasks and draw.often("cancels", 0.05):
            return partial(self._offer, inputs.Cancel(draw.one(sorted(self.tasks))))
        if (self.tasks or self.servers) and draw.often("out of reach", 0.08):
            return self.out_of_reach
        if self.tasks and not self.request and draw.often("slow", 0.3):
            return self.sleep
        events += [self.finished] * 2 * bool(self.tasks) + [self.server_ended] * bool(self.servers)
        events += [self.wait] * (self.wake_at < math.inf and not session.turn)
        events += [self.decide] * bool(unapproved(session))
        events += [self.complete] * any(call.wait for call in session.calls.values())
        if not self.leaving and (not session.working or draw.often("impatient", 0.3)):
            events += [self.message] + [self.control] * (session.phase != "active")
        return draw.one(events or [self.wait])

    # Processes and time

    def reopen(self):
        """The process has closed the session, or dies now."""
        draw, session = self.draw, self.session
        self.now = round(self.now + draw.one(PAUSES), 3)
        if draw.often("new settings", 0.4) or not session.seq or session.phase == "limit_reached":
            self.settings = draw.settings()
        fallbacks = draw.one([("small",), ("spare", "small")]) if draw.often("fallbacks", 0.6) else ()
        resume, torn = not draw.often("unresumed", 0.3), 7 * draw.often("torn", 0.1)
        dormant = not (resume or torn) and (not session.seq or session.closed not in (None, "detached"))
        configuration = self.settings, self.models, fallbacks, self.problem
        self.open(draw.setup(self.settings), *configuration, resume=resume, torn=torn, parent=self.parent)
        if dormant:
            deadlines = [call.wait.until for call in session.calls.values() if call.wait]
            first = min(deadlines, default=math.inf) if session.phase == "active" else math.inf
            if first > self.now:
                step = self.machine.step({})
                assert (step.commit, step.actions, step.wake_at) == (None, (), first)
                assert self.machine.result(step).seq == session.seq
                self._accept(inputs.Note("[harness] A note."))

    def leave(self):
        given, timeout = self.given, self.draw.one([None, None, 0, 1, 30])
        self.machine.close(timeout)
        if timeout is None:
            given.attended = False
        else:
            given.staying, given.detach_by = False, min(given.detach_by, self.now + timeout)

    def wait(self):
        self.pass_time(round(self.now + self.draw.one(PAUSES), 3))

    def sleep(self):
        """Samples that wake nobody do not count as steps of the walk."""
        self.pass_time(round(self.now + 5000, 3))
        for _ in range(8):
            self.step()
            if self.request or self.closed or self.wake_at == math.inf:
                return
            self.sampled() if self.sample else self.pass_time(round(self.now + 5000, 3))

    def set_clock_back(self):
        given = self.given
        self.now = round(self.now - self.draw.one(PAUSES), 3)
        self.machine.set_time(self.now)
        if self.now < max(given.opened_at, self.session.at):
            given.opened_at = self.pulse.sampled_at = self.now
            given.settled_at = min(given.settled_at, self.now + 0.1)

    # Inputs

    def message(self):
        draw, first = self.draw, not self.messages
        content = self.session.task.content if not first and draw.often("again", 0.2) else draw.content()
        history = draw.history() if first and draw.often("history", 0.3) else ()
        metadata = {"k": draw.one("vw")} if draw.often("metadata", 0.1) else {}
        message = inputs.Message(content, draw.often("interrupts", 0.3), history, metadata)
        self.messages += filter(None, [self._offer(message)])

    def decide(self):
        draw = self.draw
        call = draw.one([*unapproved(self.session) * 4, *self.session.calls, "c1"])
        edit = draw.arguments() if draw.often("edits", 0.3) else None
        self._offer(inputs.Approval(call, not draw.often("denies", 0.3), draw.one(["", "No."]), edit))

    def complete(self):
        keys = [call.operation.key for call in self.session.calls.values()]
        keys += [call.operation.key for call in self.session.calls.values() if call.wait] * 3
        self._offer(
            inputs.Completion(self.draw.one([*keys, "s/other/c1"]), "It came.", self.draw.one([0, 1]) > 0)
        )

    def control(self):
        one, session = self.draw.one, self.session
        target = one([*session.calls, *session.servers, *unapproved(session), "c1"])
        choices = [
            *[inputs.Cancel(target, one(["", "enough"]))] * 2,
            inputs.HardStop(one(["", "enough"]), one([True, False]), one([True, False])),
            *[inputs.Resume(one([True, False])), inputs.Compact()] * 2,
            inputs.Configure(one("ab"), private=one([True, False])),
            *[inputs.Configure(effort=one(["low", "high"]))] * 2,
            one(
                [
                    inputs.Note("[harness] A note."),
                    inputs.StopWhenIdle(),
                    inputs.Crash(),
                    inputs.Heartbeat(""),
                ]
            ),
            None,
        ]
        if payload := one(choices):
            self._offer(payload)
        else:
            one([self.decide, self.complete])()

    def _offer(self, payload):
        """Returns the input's id, if it is accepted."""
        if not (why := refusal(self.given, payload)):
            admission.check_input(self.state, payload, (self.given.window, 0))
            return self._accept(payload)
        with pytest.raises(InputError) as refused:
            admission.check_input(self.state, payload, (self.given.window, 0))
            self.machine.complete(inputs.Input("refused", payload), payload)
        assert why in str(refused.value)
        return None

    def _accept(self, payload):
        item = inputs.Input(f"i{next(self.numbers)}", payload)
        if isinstance(payload, inputs.Completion):
            assert self.machine.complete(item, payload)
            assert not self.machine.complete(item, payload)
        else:
            self.machine.accept(item)
        assert admission.is_redundant(self.state, item.id, payload)
        if "." in getattr(payload, "call", ""):
            self.decided[payload.call.partition(".")[0]] = self.state.seq
        self.rules.append(accept(self.given, item))
        return item.id

    def _compare(self, step):
        super()._compare(step)
        if step.rest == "stopped":  # A subagent that is kept stops itself first.
            assert not any(self.session.calls[call].is_subagent for call in self.tasks)
        if step.closed:
            stops = inputs.HardStop(), inputs.HardStop(servers=True)
            for payload in (*stops, inputs.Resume(), inputs.Resume(automatic=True), inputs.Compact()):
                assert admission.is_redundant(self.state, "new", payload) == is_needless(
                    self.session, payload
                )

    # The model

    def answered(self):
        given, turn, sent, self.request = self.given, self.session.turn, self.request, None
        attempts = [self.draw.answer(self.session.tokens)]
        if turn and self.draw.often("retries", 0.2):
            attempts.insert(0, self.draw.failure("retryable"))
        for name, values in NEAR_LIMITS.items():
            if self.draw.often("near limits", 0.03):
                set_counter(self.state, self.session, name, self.draw.one(values))
        stale = RequestFinished(sent.request_id - 1, attempts[-1], Bill())
        self.machine.request_finished(stale)
        bill = replies.bill_of(attempts)
        self.machine.request_finished(
            RequestFinished(sent.request_id, attempts[-1], bill, None, len(attempts))
        )
        if turn:
            self.rules.append(replies.ended(given, turn, attempts))
        else:
            self.rules.append(replies.refreshed(given, attempts[-1], self.refreshed_at))

    # Calls

    def finished(self):
        draw, given = self.draw, self.given
        call, outcome = self.session.calls[draw.one(sorted(self.tasks))], draw.outcome()
        if call.is_subagent and draw.one([0, 1, 1]):
            return draw.one([self._spends, self._pauses])(call)
        self.tasks.remove(call.id)
        self.machine.operation_finished(call.id, outcome)
        if not outcome.wait:
            rule = calls.end(given, call, outcome)
        elif call.completion or call.status == "canceling":
            rule = calls.end(given, call, Outcome("canceled"))
        elif self.session.parent:
            rule = calls.end(given, call, Outcome.of("failed", NO_WAITING))
        else:
            until = round(max(self.now + outcome.wait.seconds, outcome.wait.at), 3)
            what = "" if outcome.wait.sleep else clip(text_of(outcome.content), 200)
            rule = [log.Waiting(call.id, until, what, outcome.wait.sleep)]
        return self.rules.append(chain(rule, closing.retry_for_result(given)))

    def _spends(self, call):
        bill, replies_made = Bill(Usage(8), 0.5), self.draw.one([0, 1, 2])
        before = self.spent.get(call.id, (Bill(), 0))
        self.spent[call.id] = total = before[0] + bill, before[1] + replies_made
        for _ in range(2):  # A total that has not grown is not logged.
            self.machine.usage_reported(call.id, *total)
        self.rules.append(
            turns.subagent_spent(self.given, log.Spend("operation", bill, call.id, turns=replies_made))
        )

    def _pauses(self, call):
        """If a decision has yet to reach the subagent, it is started again instead."""
        waiting = tuple(
            log.WaitingCall(name, "action", "{}") for name in ["c1", "c2"][: self.draw.one([1, 2])]
        )
        late = call.id in self.decided and self.draw.one([True, False])
        record = log.Paused(call.id, "child", waiting)
        self.tasks.remove(call.id)
        self.machine.operation_paused(record, self.decided.get(call.id, 0) - late)
        if call.status == "awaiting" and not late:
            self.decided.pop(call.id, None)
            self.rules.append([record])

    def out_of_reach(self):
        given, session = self.given, self.session
        call = (session.calls | session.servers)[self.draw.one(sorted(self.tasks | self.servers))]
        canceling, is_command = call.status == "canceling", call.tool == "command"
        if call.id in self.servers:
            self.servers.remove(call.id)
            self.watch_at = self.now + 30
            text = f"{call.cancel_reason}, but it may still run, because it is down"
            self.rules.append([log.ServerStatus(call.id, "ended", text)] * canceling)
        elif canceling and (call.recovery != "reattach" or session.phase == "limit_reached"):
            self.tasks.remove(call.id)
            self.rules.append(calls.end(given, call, Outcome("failed", (Text(NOT_CONFIRMED),), unknown=True)))
        elif is_command:
            self.tasks.remove(call.id)
            self.unreached |= {call.id} if canceling else set()
            given.attended &= not (canceling and session.phase in ("stopping", "stopped"))
            self.rules.append(given.fail("it is down", "operation"))
        else:
            return
        self.machine.operation_unreachable(call.id, "it is down")

    def server_ended(self):
        server, outcome = self.session.servers[self.draw.one(sorted(self.servers))], self.draw.outcome()
        self.servers.remove(server.id)
        self.machine.operation_finished(server.id, outcome)
        why = "its outcome is unknown" if outcome.unknown else "it exited or timed out"
        why = server.cancel_reason if (server.status, outcome.status) == ("canceling", "canceled") else why
        text = f"{why}\n{clip(text_of(outcome.content), 300)}".strip()
        self.rules.append([log.ServerStatus(server.id, "ended", text)])

    def verdict(self):
        draw, given = self.draw, self.given
        self.checks.remove(check := draw.one(sorted(self.checks, key=lambda check: check.seq)))
        problem = "it is wrong" if draw.often("rejects", 0.25) else None
        changed = draw.arguments() if draw.often("rewrites", 0.4) and not problem else None
        error = KeyError() if not check.call and draw.often("raises", 0.1) else None
        for _ in range(2):  # A verdict counts once.
            self.machine.check_finished(Verdict(check, changed, problem, error))
        if check.call:
            self.rules.append(calls.checked(given, self.session.calls[check.call], problem or changed))
        elif error:
            assert self.machine.error is error
            self.rules.append(given.fail("validate_answer raised KeyError"))
        else:
            sent_back = problem and replies.send_back(given, problem, "was not accepted")
            self.rules.append(sent_back or [log.AnswerAccepted()])

    def sampled(self):
        given, names, self.sample = self.given, self.sample, None
        if self.draw.often("new output", 0.2):
            self.output, self.pulse.shown = self.output + self.draw.one([1, 150, 400]), []
        output = words(self.output).text
        self.machine.output_sampled(dict.fromkeys(["gone", *names], output))
        if self.pulse.sample(given, self.now):
            shown = clip(output, min(200, given.window // 8 // len(names)))
            lines = ["[harness] These calls still run. To go on waiting, end your turn."]
            for call in map(self.session.calls.get, names):
                lines.append(
                    wording.fenced(
                        call.id, call.tool, f"running for {self.now - call.started_at:.0f} s", shown
                    )
                )
            self.rules.append([given.own_input(inputs.Heartbeat("\n".join(lines)))])
