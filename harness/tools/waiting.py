"""The values by which a tool hands its call to the outside world, or sleeps."""

from datetime import datetime

from harness.errors import ConfigError
from harness.records.classes import frozen
from harness.records.content import Text
from harness.records.operations import Deadline, Outcome

LONGEST = 10 * 365 * 86_400
"""Seconds. It keeps every deadline a date that can be stored and shown."""


@frozen
class Wait:
    """Return this from a tool, and its call stays open until someone gives `ToolContext.key` to `complete`.

    Args:
        what: What the call waits for, such as "the supplier's reply". The model and the user read it.
        timeout: Seconds, up to ten years, after which the call fails and a result is refused.

    Raises:
        ConfigError: An argument is invalid.
    """

    what: str
    timeout: float

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.what, str) and self.what.strip()):
            raise ConfigError(f"a Wait must say in words what it waits for, not {self.what!r:.80}")
        _check_seconds("timeout", self.timeout)

    def outcome(self) -> Outcome:
        """The outcome for an executor to return."""
        return Outcome("completed", (Text(self.what),), wait=Deadline(seconds=float(self.timeout)))


@frozen
class Sleep:
    """Return this from a tool, and its call completes at a later time. Give one of the two arguments.

    Args:
        seconds: How long to sleep, up to ten years.
        until: When to wake, with a time zone. A time that has passed ends the sleep at once.

    Raises:
        ConfigError: An argument is invalid.
    """

    seconds: float | None = None
    until: datetime | None = None

    def __attrs_post_init__(self) -> None:
        if (self.seconds is None) == (self.until is None):
            raise ConfigError("a Sleep takes either seconds or until")
        if self.seconds is not None:
            _check_seconds("seconds", self.seconds)
        elif not (isinstance(self.until, datetime) and self.until.utcoffset() is not None):
            raise ConfigError(f"until must be a datetime with a time zone, not {self.until!r:.80}")
        elif self.until.year > 9000:
            raise ConfigError(f"until must be no later than the year 9000, not {self.until}")

    def outcome(self) -> Outcome:
        """The outcome for an executor to return."""
        at = self.until.timestamp() if self.until else 0.0
        return Outcome("completed", wait=Deadline(float(self.seconds or 0), at, sleep=True))


def _check_seconds(name: str, seconds: float) -> None:
    if type(seconds) not in (int, float) or not 0 <= seconds <= LONGEST:
        raise ConfigError(f"{name} must be from 0 to {LONGEST:,} seconds, not {seconds!r:.80}")
