"""Judges when a simulated session acts. Exact times are judged only in an opening that is `steady`."""

import math

from attrs import define, field

from harness.records import inputs, log
from harness.records.requests import Failure
from harness.testing.checkers import observations as saw
from harness.testing.checkers.causes import INITIATIVES
from harness.testing.checkers.openings import Opening
from harness.testing.checkers.program import OWN_TOOLS
from harness.testing.spec.decisions import cache, turns
from harness.testing.spec.decisions.given import Given
from harness.testing.spec.decisions.timers import Pulse, retry_wait

SLACK = 0.003
"""Seconds. Times are rounded to a millisecond, and a session sleeps for one at least."""
TIME_TO_DIE = 5


@define
class Breached(Exception):
    guarantee: str
    message: str


@define
class Exchange:
    """The attempts at the request in flight."""

    ever_answered: bool = False
    has_fallback: bool = False
    sent: list[saw.Asked] = field(factory=list)
    ends: list[saw.Replied] = field(factory=list)


@define
class Clock:
    given: Given
    epoch: float
    """The log's time, less the observations'."""
    steady: bool
    unhindered: bool
    """It is steady, and no request waits for a slot."""
    last: float
    """When the session last acted, by the log's time."""
    dormant: bool
    """It was opened without being resumed, and has had no input."""
    pulse: Pulse | None
    sample_due: bool = False
    exchange: Exchange | None = None
    detached_at: float = math.inf

    @classmethod
    def of(cls, given: Given, opening: Opening, agent: saw.Configured, first: saw.Offered) -> "Clock":
        session, epoch = given.session, first.commit.at - first.at
        steady = opening.steady and all(abs(e.commit.at - e.at - epoch) < SLACK for e in opening.offered)
        opened_at = round(epoch + opening.began, 3)
        if steady:
            given.opened_at, given.settled_at = opened_at, opened_at + 0.1 if session.seq else -math.inf
        torn = getattr(getattr(first.commit.records[0], "payload", None), "torn_bytes", 0)
        at_rest = session.closed not in (None, "detached")
        dormant = bool(given.staying) and at_rest and not (agent.resumes or torn)
        pulse = Pulse(opened_at) if steady and given.staying else None
        return cls(given, epoch, steady, steady and not agent.limited, opened_at, dormant, pulse)

    def detaching(self, asked: saw.Detaching) -> None:
        self.reach(asked.at)
        given, self.pulse = self.given, None
        self.detached_at = min(self.detached_at, asked.at)
        given.detach_by = min(given.detach_by, self.epoch + asked.at + asked.timeout)
        given.staying = given.staying and None

    def reach(self, at: float) -> None:
        """Time has passed, and the session has done nothing since it last acted."""
        given, now = self.given, self.epoch + at
        if not self.steady:
            return
        if at > self.detached_at + SLACK:
            given.staying = False
        given.now, given.strict, given.ahead = self.last, True, ()
        if now - SLACK > self.last:
            self._nothing_is_late(now - SLACK)
        given.now = self.last
        self.sample_due = bool(
            self.pulse and not self.dormant and self.pulse.next_sample(given) <= now + SLACK
        )

    def _nothing_is_late(self, now: float) -> None:
        given, session = self.given, self.given.session
        if self.unhindered and (exchange := self.exchange) and len(exchange.ends) == len(exchange.sent) > 0:
            longest = max(wait[1] if wait else 0 for wait in self._waits(exchange))
            if now > self.epoch + exchange.ends[-1].at + longest:
                raise Breached("on_time", "an attempt has ended, and is neither logged nor repeated in time")
        if given.staying is None or self.dormant:
            return
        if self.unhindered and not given.refreshing and self._refresh_at() < now:
            raise Breached("on_time", f"the refresh of {self._refresh_at() - self.epoch:.3f} s was not sent")
        if any(call.running and call.tool not in OWN_TOOLS for call in session.calls.values()):
            self.pulse = None
        while self.pulse and (at := max(self.last, self.pulse.next_sample(given))) < now:
            if self.pulse.sample(given, at):
                raise Breached("on_time", f"the heartbeat of {at - self.epoch:.3f} s did not come")
        given.now = now
        for rule in INITIATIVES:
            if due := next(rule(given), None):
                raise Breached("on_time", f"by {now - self.epoch:.3f} s, the log lacks {due!r:.500}")
        for call in session.calls.values() if session.phase == "active" and given.staying else ():
            if call.running and call.tool in OWN_TOOLS and now > max(call.deadline, self.last) + TIME_TO_DIE:
                raise Breached("on_time", f"call {call.id} outlives its deadline")
        for call in (*session.calls.values(), *session.servers.values()):
            within_reach = call.tool in OWN_TOOLS and "outage" not in call.arguments
            if call.status == "canceling" and within_reach and now > self.last + TIME_TO_DIE:
                raise Breached("on_time", f"call {call.id} outlives its cancellation")

    def commit_begins(self, commit: log.Commit) -> None:
        given, session = self.given, self.given.session
        payloads = [each.payload for each in commit.records if isinstance(each, inputs.Input)]
        if any(isinstance(each, inputs.Heartbeat) for each in payloads):
            if self.pulse and not (self.sample_due and self.pulse.sample(given, commit.at)):
                raise Breached("on_time", "a heartbeat comes, and none is due")
        elif self.sample_due:  # Nothing says whether the sample came before this commit.
            self.pulse = None
        if self.dormant:
            sent = (each for each in commit.records if isinstance(each, inputs.Input))
            waits = (
                call.wait.until for call in session.calls.values() if call.wait and session.phase == "active"
            )
            own = f"{session.nonce}-"
            self.dormant = all(each.id.startswith(own) for each in sent) and not any(map(given.due, waits))
            works = not all(
                isinstance(each, log.Created | log.Setup | inputs.Input) for each in commit.records
            )
            if self.dormant and works:
                raise Breached("exact_decisions", "a session works that nobody has resumed")
        self.last = commit.at

    def _refresh_at(self) -> float:
        given = self.given
        return cache.refresh_at(given) if turns.may_ask(given) and not turns.spent(given) else math.inf

    def refresh_sent(self, asked: saw.Asked) -> None:
        given, now = self.given, self.epoch + asked.at
        self.reach(asked.at)
        given.strict = False
        if given.refreshing or not given.settings.keep_warm:
            raise Breached("on_time", "a refresh is sent beside another, or against the settings")
        if self.unhindered and now > self.last + SLACK and abs(self._refresh_at() - now) > SLACK:
            raise Breached("on_time", f"a refresh is sent at {asked.at:g} s, and none is due")
        self.exchange, given.refreshing = Exchange(sent=[asked]), True

    def sent_at(self, logged: float | None) -> float:
        """When the refresh in flight was decided on."""
        assert self.exchange
        sent = self.epoch + self.exchange.sent[0].at
        return logged if logged and (abs(logged - sent) < SLACK or not self.unhindered) else sent

    def attempt_sent(self, asked: saw.Asked) -> None:
        assert self.exchange
        if self.exchange.ends:
            waited = asked.at - self.exchange.ends[-1].at
            waits = [wait for wait in self._waits(self.exchange) if wait]
            if self.unhindered and not any(least - SLACK <= waited <= most + SLACK for least, most in waits):
                raise Breached(
                    "on_time", f"an attempt comes {waited:.3f} s after the last, and {waits} is due"
                )
        elif self.unhindered and self.epoch + asked.at > self.last + SLACK:
            raise Breached("on_time", "a turn's request leaves late")
        self.exchange.sent.append(asked)

    def gave_up(self) -> None:
        if self.unhindered and self.exchange and all(self._waits(self.exchange)):
            raise Breached("on_time", "a request fails, and should have been tried again")

    def _waits(self, exchange: Exchange) -> list[tuple[float, float] | None]:
        """The wait before the next attempt, for either end of the rounding of times."""
        failures = [each.outcome for each in exchange.ends if isinstance(each.outcome, Failure)]
        if len(failures) < len(exchange.ends) or self.given.refreshing:
            return [None]
        elapsed = exchange.ends[-1].at - exchange.sent[0].at
        facts = {"ever_answered": exchange.ever_answered, "has_fallback": exchange.has_fallback}
        return [
            retry_wait(failures, self.given.settings, elapsed + error, **facts) for error in (-SLACK, SLACK)
        ]
