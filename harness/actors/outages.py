"""The models that are known to be down, so that sessions with a fallback need not each find that out.

The list is the process's, because a service may make a new agent for each session. Models are compared with
`==`: two results of `harness.model` are the same model if their name, address and key are.
"""

import threading

from harness.protocols import Failure, Model
from harness.records.classes import define

PROBE_EVERY = 30.0
"""Seconds between the requests that find out whether a model is back."""
FORGET_AFTER = 600.0
"""Seconds for which an outage is kept after its probe was due."""
MOST_KNOWN = 100


@define(eq=False)
class _Outage:
    model: Model
    message: str
    probe_at: float


class Outages:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: list[_Outage] = []

    def check(self, model: Model, now: float, *, sending: bool) -> Failure | None:
        """Return the failure that a request would meet. If a probe is due, one `sending` caller is it."""
        with self._lock:
            for outage in self._known:
                if outage.model == model:
                    if now < outage.probe_at:
                        return Failure("retryable", f"not asked, as it has just failed: {outage.message}")
                    if sending:
                        outage.probe_at = now + PROBE_EVERY
        return None

    def began(self, model: Model, failure: Failure, now: float) -> None:
        outage = _Outage(model, failure.message, now + max(PROBE_EVERY, failure.retry_after or 0))
        with self._lock:
            self._known = [*self._others(model, now), outage][-MOST_KNOWN:]

    def ended(self, model: Model, now: float) -> None:
        with self._lock:
            self._known = self._others(model, now)

    def _others(self, model: Model, now: float) -> list[_Outage]:
        return [each for each in self._known if each.model != model and now < each.probe_at + FORGET_AFTER]


OUTAGES = Outages()
