"""Decisions about the model: when to wake it, what to ask, and what to make of its answer."""

from typing import assert_never

from harness.core import answers, cache, calls, compaction, documents, eviction, overflow, prompts
from harness.core.fold import is_heartbeat_turn
from harness.core.policies import Pending
from harness.core.requests import refresh_request, turn_request
from harness.core.step import InterruptRequest, SendRequest, StepBuilder
from harness.records.classes import define, frozen
from harness.records.content import Opaque, ToolCall, text_of
from harness.records.log import ModelResponse, Notice, Repair, Spend, Summarise, Turn
from harness.records.requests import Failure, Reply, Request
from harness.records.text import clip
from harness.records.usage import Bill

REFUSAL_TOKENS = 200
REPEATS_BEFORE_NOTICE = 3
NEW_CALL_WAIT = 1.0
"""Seconds that a reply's calls get to finish, before results that were waiting already wake the model."""


@frozen
class RequestFinished:
    """How a request ended, retries included."""

    request_id: int
    last: Reply | Failure
    bill: Bill
    error: Exception | None = None
    """The exception behind `last`, if the model raised one."""
    attempts: int = 1


@define
class Turns:
    """At most one request is in flight: a turn's, or a refresh, which gives way to a turn."""

    step: StepBuilder
    opened_at: float
    request_id: int = 0
    refreshing_since: float | None = None

    def wake_at(self) -> float:
        """When the undelivered news is to be delivered."""
        state, config = self.step.state, self.step.config
        if any(news.kind != "result" for news in state.news):
            return self.step.now
        running = [call for call in state.calls.values() if not call.idle]
        pending = Pending(
            since=max(self._past(state.news[0].at), self.opened_at),
            results=len(state.news),
            batch_running=state.batch_running,
            running=len(running),
            context_tokens=state.context.tokens,
            unused_wakes=state.turn.unused_wakes,
        )
        # With nothing running, no policy can be waiting for anything.
        at = config.wake_policy.wake_at(pending, config.settings) if running else self.step.now
        if pending.batch_running:
            wait = min(
                NEW_CALL_WAIT, config.settings.grace if config.settings.grace is not None else NEW_CALL_WAIT
            )
            at = max(at, self._past(state.turn.quiet_since) + wait * (state.batch == state.turn.last_id))
        return at

    def _past(self, at: float) -> float:
        """A logged time lies ahead once the wall clock is set back. It then counts from that moment."""
        return at if at <= self.step.now else self.opened_at

    def take_turn(self) -> None:
        """Deliver the news, or first make room for it."""
        step, state = self.step, self.step.state
        compaction.evict_images(step)
        if plan := compaction.plan_summary(step):
            return self.begin(plan)
        if state.compaction.tried.overflowed:
            if not (repair := overflow.plan_repair(state)):
                return step.fail(overflow.explain(state))
            step.log(repair)
        eviction.mask_if_it_pays(step)
        answers.before_turn(step)
        repeats = state.answer.repeats
        if repeats.turns >= REPEATS_BEFORE_NOTICE and step.config.settings.max_repeats and not repeats.warned:
            step.log(Notice("repeating", prompts.REPEATING))
        calls.answer_unfinished(step)
        return self.begin(None)

    def begin(self, plan: Summarise | None) -> None:
        step = self.step
        self.interrupt()
        turn = cache.next_turn(step, plan)
        step.log(turn)
        self._send(turn_request(step.state, turn, step.config.context_builder))

    def keep_warm(self) -> None:
        if not self.refreshing_since and cache.refresh_is_due(self.step):
            self.refreshing_since = self.step.now
            self._send(refresh_request(self.step.state, self.step.config.context_builder))

    def interrupt(self) -> None:
        """Drop the request in flight, if there is one. Its usage will never come."""
        step = self.step
        if turn := step.state.turn.current:
            step.log(ModelResponse(turn.id, stop="interrupted", bill=Bill(unreported=1)))
        elif self.refreshing_since:
            step.log(Spend("refresh", Bill(unreported=1)))
        else:
            return
        self.refreshing_since = None
        self.request_id += 1
        step.do(InterruptRequest())

    def request_finished(self, answer: RequestFinished) -> None:
        if answer.request_id != self.request_id:
            return
        turn = self.step.state.turn.current
        if turn is None:
            sent_at = self.refreshing_since if isinstance(answer.last, Reply) else None
            self._report_miss(answer.last, self.refreshing_since)
            self.step.log(Spend("refresh", answer.bill, sent_at=sent_at))
            self.refreshing_since = None
        elif isinstance(answer.last, Failure):
            self._failed(turn, answer.last, answer.bill, answer.error)
        elif turn.summarise:
            last = answer.last
            self.step.log(ModelResponse(turn.id, last.content, last.stop, answer.bill, refusal=last.refusal))
            # Text beside a call is a remark on the way to more work, not a summary.
            works_on = any(isinstance(part, ToolCall) for part in answer.last.content)
            if answer.last.stop == "end" and self.step.state.compaction.summary and not works_on:
                compaction.compact(self.step, turn.summarise)
        else:
            # After retries, nothing says when the request that was answered left.
            if answer.attempts == 1:
                self._report_miss(answer.last, self.step.state.turn.sent_at)
            self._replied(turn, answer.last, answer.bill)

    def _report_miss(self, last: Reply | Failure, sent_at: float | None) -> None:
        if miss := cache.find_miss(self.step, last.usage, sent_at):
            self.step.log(miss)

    def _send(self, request: Request) -> None:
        self.request_id += 1
        self.step.do(SendRequest(self.request_id, request))

    def _failed(self, turn: Turn, failure: Failure, bill: Bill, error: Exception | None) -> None:
        step, heartbeat = self.step, is_heartbeat_turn(self.step.state)
        step.log(ModelResponse(turn.id, stop="failed", bill=bill, failure=failure))
        if failure.kind == "reasoning" and any(
            isinstance(part, Opaque) for part in step.state.context.parts()
        ):
            step.log(Repair("reasoning"))
        elif failure.kind == "images" and len(step.state.context.attachments) > documents.must_keep(
            step.state
        ):
            step.log(Repair("images", keep=documents.must_keep(step.state)))
        elif failure.kind != "overflow" and not (turn.summarise or heartbeat):
            step.fail(failure.message, outage="model" if failure.kind == "retryable" else None, error=error)

    def _replied(self, turn: Turn, reply: Reply, bill: Bill) -> None:
        step, state = self.step, self.step.state
        content = tuple(calls.name_calls(state, reply.content))
        tokens = reply.usage.total if reply.usage else 0
        step.log(ModelResponse(turn.id, content, reply.stop, bill, None, tokens, reply.refusal))
        made = [part for part in content if isinstance(part, ToolCall)]
        for call in made:
            if reply.stop == "end":
                calls.admit(step, call)
            else:
                calls.refuse(step, call, prompts.CUT_CALL if reply.stop == "length" else prompts.REFUSED_CALL)
        match reply.stop:
            case "length":
                answers.after_cut(step, had_calls=bool(made))
            case "refusal":
                step.fail(f"the model refused: {why_refused(reply)}")
            case "end":
                if not made:
                    answers.after_text(step)
            case _:
                assert_never(reply.stop)


def why_refused(reply: Reply) -> str:
    """One short line. Without an explanation of its own, a refusal's text is the best there is."""
    words = reply.refusal.split() or text_of(reply.content).split()
    return clip(" ".join(words), REFUSAL_TOKENS) or "no reason was given"
