"""The two decisions that a user can replace, and how they are made by default."""

from collections.abc import Sequence
from typing import Protocol

from attrs import frozen

from harness.records.requests import Item
from harness.records.settings import Settings

TOKENS_PER_GRACE_SECOND = 4000
TOKENS_PER_OVERLAPPING_SECOND = 16_000


@frozen
class Pending:
    """Undelivered results, and nothing more urgent."""

    since: float
    """When the first of them was logged."""
    results: int
    batch_running: int
    """Foreground calls of the newest batch that still run."""
    running: int
    """All calls that still run."""
    context_tokens: int


class WakePolicy(Protocol):
    def wake_at(self, pending: Pending, settings: Settings) -> float:
        """When the model is to hear of these results. It is asked again whenever anything happens."""


class GraceWindow:
    """Wake once the batch has ended, or after a window that is longer when a wake costs more.

    A model that has gone on working beside older calls is likely to use an early wake, so it waits less.
    """

    def wake_at(self, pending: Pending, settings: Settings) -> float:
        if not pending.batch_running:
            return pending.since
        if settings.grace is not None:
            return pending.since + settings.grace
        overlapping = pending.running > pending.batch_running
        rate = TOKENS_PER_OVERLAPPING_SECOND if overlapping else TOKENS_PER_GRACE_SECOND
        return pending.since + max(1, pending.context_tokens / rate)


class ContextBuilder(Protocol):
    def build(self, items: Sequence[Item]) -> Sequence[Item]:
        """What a request holds, given the committed prefix. It must be pure, or a replay will differ."""


class WholeContext:
    def build(self, items: Sequence[Item]) -> Sequence[Item]:
        return items
