"""The two decisions that pass time without a record: retries, and the samples between heartbeats."""

import math

from attrs import define, field

from harness.records.requests import Failure
from harness.records.settings import Settings
from harness.testing.spec.decisions import cache, turns
from harness.testing.spec.decisions.given import Given


def retry_wait(
    failures: list[Failure], settings: Settings, elapsed: float, *, ever_answered: bool, has_fallback: bool
) -> tuple[float, float] | None:
    """The shortest and longest wait before the next attempt, or `None` if there is none."""
    last, attempts = failures[-1], len(failures)
    if settings.max_attempts is not None:
        enough = attempts >= settings.max_attempts
    else:
        reachable = ever_answered or not all(each.unreachable for each in failures)
        billed = sum(bool(each.billable or each.usage) for each in failures)
        enough = billed >= 6 or (attempts >= 6 and (elapsed >= settings.retry_timeout or not reachable))
    asked = last.retry_after or 0
    if last.kind != "retryable" or enough or asked > 600:
        return None
    if has_fallback and (attempts >= 3 or elapsed + asked > 10):
        return None
    backoff = min(30, 0.5 * 2 ** (attempts - 1))
    if last.retry_after is None:
        return 0.75 * backoff, backoff
    wait = max(asked, backoff) if attempts >= 6 else asked
    return wait, wait


@define
class Pulse:
    """Running calls are sampled at each interval. While nothing changes, 1, 3, 7... samples are skipped."""

    sampled_at: float
    shown: list[str] = field(factory=list)
    """The calls that the last heartbeat named. In a simulation, a call's output does not change."""
    skipped: int = 0
    to_skip: int = 0

    def next_sample(self, given: Given) -> float:
        session, interval = given.session, given.settings.heartbeat
        starts = [call.started_at or 0 for call in session.calls.values() if call.running]
        if not (starts and interval and turns.may_ask(given)) or session.news or turns.spent(given):
            return math.inf
        at = max(session.quiet_since, self.sampled_at, min(starts)) + interval
        refresh = cache.refresh_at(given)
        return refresh - 1 if refresh <= at <= refresh + interval / 8 else at

    def sample(self, given: Given, at: float) -> bool:
        """Return whether this sample becomes a heartbeat."""
        running = [call.id for call in given.session.calls.values() if call.running]
        self.sampled_at = at
        if running == self.shown and self.skipped < self.to_skip:
            self.skipped += 1
            return False
        self.to_skip = 2 * self.to_skip + 1 if running == self.shown else 1
        self.shown, self.skipped = running, 0
        return True
