"""Decisions about the model: when to wake it, what to ask, and what to make of its answer."""

from attrs import define, frozen

from harness.core import calls, compaction, prompts
from harness.core.policies import Pending
from harness.core.requests import refresh_request, turn_request
from harness.core.step import Ask, Interrupt, StepBuilder
from harness.records.content import Opaque, ToolCall
from harness.records.log import Halt, ModelResponse, Notice, Repair, Spend, Summarise, Turn
from harness.records.requests import Failure, Reply, Request
from harness.records.usage import Bill

MAX_CUT_REPLIES = 3
REFRESH_MARGIN = 15.0


@frozen
class Answer:
    """How a request ended, retries included."""

    ticket: int
    last: Reply | Failure
    bill: Bill


@define
class Turns:
    """At most one request is in flight: a turn's, or a refresh, which gives way to a turn."""

    ledger: StepBuilder
    opened_at: float
    ticket: int = 0
    refreshing_since: float | None = None

    def wake_at(self) -> float:
        """When the undelivered news is to be delivered."""
        state, rules = self.ledger.state, self.ledger.rules
        if any(news.urgent for news in state.news):
            return self.ledger.now
        running = [call for call in state.calls.values() if not call.needs_approval]
        pending = Pending(
            since=max(state.news[0].at, self.opened_at),
            results=len(state.news),
            batch_running=sum(call.batch == state.batch and not call.background for call in running),
            running=len(running),
            context_tokens=state.context.tokens,
        )
        # With nothing running, no policy can be waiting for anything.
        return rules.wake_policy.wake_at(pending, rules.settings) if running else self.ledger.now

    def take_turn(self) -> None:
        """Deliver the news, or first make room for it."""
        ledger, state = self.ledger, self.ledger.state
        compaction.evict_images(ledger)
        if plan := compaction.plan_summary(ledger):
            return self.begin(plan)
        if state.tried.overflowed:
            if not (repair := compaction.plan_truncation(state)):
                return ledger.log(
                    Halt("failed", f"the instructions and tools overflow the window of {state.model}")
                )
            ledger.log(repair)
        calls.answer_unfinished(ledger)
        return self.begin(None)

    def begin(self, plan: Summarise | None) -> None:
        ledger = self.ledger
        self.interrupt()
        turn = Turn(ledger.state.last_turn + 1, plan)
        ledger.log(turn)
        self._ask(turn_request(ledger.state, turn, ledger.rules.builder))

    def keep_warm(self) -> None:
        """Refresh the cache just before it expires, until that has cost as much as one miss."""
        ledger, state = self.ledger, self.ledger.state
        offer = ledger.rules.model_info(state.model).refresh
        if not (offer and ledger.rules.settings.keep_warm and state.cached_at) or self.refreshing_since:
            return
        expires = state.cached_at + offer.lifetime
        worth_it = state.refreshes + 1 <= offer.per_miss and state.context.tokens >= offer.min_tokens
        if (
            worth_it
            and ledger.now < expires
            and ledger.due(expires - min(REFRESH_MARGIN, offer.lifetime / 10))
        ):
            self.refreshing_since = ledger.now
            self._ask(refresh_request(state, ledger.rules.builder))

    def interrupt(self) -> None:
        """Drop the request in flight, if there is one. Its usage will never come."""
        ledger = self.ledger
        if turn := ledger.state.turn:
            ledger.log(ModelResponse(turn.id, stop="interrupted", bill=Bill(unreported=1)))
        elif self.refreshing_since:
            ledger.log(Spend("refresh", Bill(unreported=1)))
        else:
            return
        self.refreshing_since = None
        self.ticket += 1
        ledger.do(Interrupt())

    def answered(self, answer: Answer) -> None:
        if answer.ticket != self.ticket:
            return
        turn = self.ledger.state.turn
        if turn is None:
            sent_at = self.refreshing_since if isinstance(answer.last, Reply) else None
            self.ledger.log(Spend("refresh", answer.bill, sent_at=sent_at))
            self.refreshing_since = None
        elif isinstance(answer.last, Failure):
            self._failed(turn, answer.last, answer.bill)
        elif turn.summarise:
            self.ledger.log(ModelResponse(turn.id, answer.last.content, answer.last.stop, answer.bill))
            # Text beside a call is a remark on the way to more work, and no hand-over note.
            works_on = any(isinstance(part, ToolCall) for part in answer.last.content)
            if answer.last.stop != "refusal" and self.ledger.state.summary and not works_on:
                compaction.compact(self.ledger, turn.summarise)
        else:
            self._replied(turn, answer.last, answer.bill)

    def _ask(self, request: Request) -> None:
        self.ticket += 1
        self.ledger.do(Ask(self.ticket, request))

    def _failed(self, turn: Turn, failure: Failure, bill: Bill) -> None:
        ledger = self.ledger
        ledger.log(ModelResponse(turn.id, stop="failed", bill=bill, failure=failure))
        if failure.kind == "reasoning" and any(
            isinstance(part, Opaque) for part in ledger.state.context.parts()
        ):
            ledger.log(Repair("reasoning"))
        elif failure.kind == "images" and ledger.state.context.images:
            ledger.log(Repair("images", keep=0))
        elif failure.kind != "overflow" and not turn.summarise:
            ledger.log(Halt("failed", failure.message))

    def _replied(self, turn: Turn, reply: Reply, bill: Bill) -> None:
        ledger, state = self.ledger, self.ledger.state
        content = tuple(calls.name_calls(state, reply.content))
        ledger.log(
            ModelResponse(turn.id, content, reply.stop, bill, None, reply.usage.total if reply.usage else 0)
        )
        made = [part for part in content if isinstance(part, ToolCall)]
        for call in made:
            if reply.stop == "end":
                calls.admit(ledger, call)
            else:
                calls.refuse(
                    ledger, call, prompts.CUT_CALL if reply.stop == "length" else prompts.REFUSED_CALL
                )
        if reply.stop == "length":
            if not made:
                ledger.log(Notice("length", prompts.CUT_REPLY))
            if state.cut_replies >= MAX_CUT_REPLIES:
                message = f"the output limit cut {MAX_CUT_REPLIES} replies in a row: raise max_output_tokens"
                ledger.log(Halt("failed", message))
        elif not (state.calls or state.news):
            self._check_answer()

    def _check_answer(self) -> None:
        ledger, rules = self.ledger, self.ledger.rules
        if rules.check_answer and (problem := rules.check_answer(ledger.state.text)):
            ledger.log(Notice("output", prompts.wrong_answer(problem)))
            if ledger.state.wrong_answers > rules.settings.output_retries:
                ledger.log(Halt("failed", f"the answer does not fit the output type: {problem}"))
