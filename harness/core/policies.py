"""The two replaceable decisions, when to wake the model and what to send it, and their defaults."""

from collections.abc import Sequence
from typing import Protocol

from harness.records.classes import frozen
from harness.records.requests import Item
from harness.records.settings import Settings

TOKENS_PER_GRACE_SECOND = 4000
TOKENS_PER_OVERLAPPING_SECOND = 16_000
UNUSED_WAKE_FACTOR = 16
LONGEST_GRACE = 600.0


@frozen
class Pending:
    """The results that await delivery, when nothing more urgent does."""

    since: float
    """When the first result was logged, in seconds since the epoch."""
    results: int
    """The number of undelivered results."""
    batch_running: int
    """The number of foreground calls of the newest batch that are still running."""
    running: int
    """The number of all calls that are still running."""
    context_tokens: int
    """The estimated size of the context."""
    unused_wakes: int = 0
    """Recent wakes for part of a batch that the model answered without a call, less those that it used."""


class WakePolicy(Protocol):
    """Decides how long results wait for other calls before the model is woken."""

    def wake_at(self, pending: Pending, settings: Settings) -> float:
        """Choose when to deliver the results. Called again whenever anything happens.

        Args:
            pending: The waiting results and the running calls.
            settings: The session's settings.

        Returns:
            A time in seconds since the epoch. A time in the past means now.
        """


class GraceWindow:
    """Wake once the batch has ended, or after a window that is longer when a wake costs more.

    A model that works beside older calls, or has used early wakes, is likely to use the next, and waits less.
    One that has gone back to sleep after its last early wakes waits longer for each of them.
    """

    def wake_at(self, pending: Pending, settings: Settings) -> float:
        """Return the end of the grace window, or `pending.since` if the batch has ended."""
        if not pending.batch_running:
            return pending.since
        if settings.grace is not None:
            return pending.since + settings.grace
        overlapping = pending.running > pending.batch_running or pending.unused_wakes < 0
        rate = TOKENS_PER_OVERLAPPING_SECOND if overlapping else TOKENS_PER_GRACE_SECOND
        window = max(1, pending.context_tokens / rate) * UNUSED_WAKE_FACTOR ** min(
            max(pending.unused_wakes, 0), 3
        )
        return pending.since + min(window, LONGEST_GRACE)


class ContextBuilder(Protocol):
    """Chooses the items that each request holds."""

    def build(self, items: Sequence[Item]) -> Sequence[Item]:
        """Return the items to send. This must be a pure function, or a replay will differ.

        Args:
            items: The committed context, oldest first.
        """


class WholeContext:
    """The default context builder, which sends every item."""

    def build(self, items: Sequence[Item]) -> Sequence[Item]:
        """Return `items` unchanged."""
        return items
