"""The attempts at one request: waiting for a slot, sending, and retrying."""

from contextlib import nullcontext
from itertools import count

import trio
from attrs import field

from harness.actors.outages import OUTAGES
from harness.core.retry import FALLBACK_PATIENCE, MAX_RETRY_AFTER, is_transient, retry_delay
from harness.core.step import SendRequest
from harness.core.turns import RequestFinished
from harness.errors import HarnessError
from harness.limited import LimitedModel, unlimited
from harness.logs.events import EventBroadcaster
from harness.protocols import Bill, Exchange, Failure, Model, Reply, Sources
from harness.records.classes import define
from harness.records.requests import FailureKind
from harness.telemetry.observer import RequestObserver
from harness.util.containment import as_exception, must_pass
from harness.util.retries import announce_retry


@define(kw_only=True)
class Attempts:
    action: SendRequest
    model: Model
    """As the agent holds it, and so shared with other sessions."""
    connected: Model
    """This session's connection to it, without any limit."""
    exchange: Exchange
    sources: Sources
    events: EventBroadcaster
    observer: RequestObserver
    reached: bool
    """Whether a server has ever answered the session."""
    queued: float = field(default=0.0, init=False)
    """Seconds spent waiting for a slot, which no timeout counts."""
    _error: Exception | None = field(default=None, init=False)
    _sent: bool = field(default=False, init=False)
    """Whether the latest attempt left, rather than meeting a failure that another session had found."""

    async def run(self) -> RequestFinished:
        action, began, bill, billed = self.action, trio.current_time(), Bill(), 0
        for attempt in count(1):
            last = await self._attempt()
            if isinstance(last, Reply) or last.billable or last.usage:
                bill, billed = bill + Bill.of(last.usage, last.cost), billed + 1
            if isinstance(last, Reply) or not self._sent or action.request.purpose == "refresh":
                break
            self.reached |= not last.unreachable
            delay = retry_delay(
                last,
                self.exchange.settings,
                attempt=attempt,
                billed=billed,
                elapsed=trio.current_time() - began - self.queued,
                reached=self.reached,
                jitter=self.sources.random(),
                has_fallback=action.has_fallback,
            )
            if delay is None:
                if last.kind == "retryable" and action.has_fallback:
                    OUTAGES.began(unlimited(self.model), last, self.sources.now())
                break
            self.observer.retrying(last, delay)
            self.events.reset(announce_retry(last.message, delay))
            await trio.sleep(delay)
        return RequestFinished(action.request_id, last, bill, self._error, attempt)

    async def _attempt(self) -> Reply | Failure:
        self._error, self._sent, asked_at = None, False, trio.current_time()
        if known := self._known_outage(sending=False):
            return known
        gate = self.model.gate if isinstance(self.model, LimitedModel) else None
        patience = FALLBACK_PATIENCE if self.action.has_fallback else MAX_RETRY_AFTER
        async with gate.slot(patience) if gate else nullcontext() as paused:
            self.queued += trio.current_time() - asked_at
            if known := paused or self._known_outage(sending=True):
                return known
            self._sent = True
            outcome = await self._respond()
            if gate:
                gate.report(outcome)
        if isinstance(outcome, Reply):
            OUTAGES.ended(unlimited(self.model), self.sources.now())
        return outcome

    def _known_outage(self, *, sending: bool) -> Failure | None:
        """A session that has nowhere else to go always asks."""
        if not self.action.has_fallback:
            return None
        return OUTAGES.check(unlimited(self.model), self.sources.now(), sending=sending)

    async def _respond(self) -> Reply | Failure:
        """A model of the program's own may raise. That must not cost the session its running calls."""
        try:
            return await self.connected.respond(self.action.request, self.exchange)
        except BaseException as error:
            if must_pass(error):
                raise
            self._error = error if isinstance(error, Exception) else as_exception(error)
            return failure_of(error)


def failure_of(error: BaseException) -> Failure:
    # Only our own messages are known to hold no secret, and this one is logged.
    detail = f": {error}" if isinstance(error, HarnessError) else ""
    kind: FailureKind = "retryable" if is_transient(error) else "final"
    return Failure(kind, f"the model raised {type(error).__name__}{detail}", unreachable=True)
