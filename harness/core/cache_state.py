"""The part of the fold that follows the provider's cache. It counts tokens and times, and knows no prices."""

import math

from harness.core.state import HOUR, State
from harness.records.log import CacheMiss, ModelResponse, Spend, Turn
from harness.records.requests import CacheTtl

SHORT_LIFETIME = 300.0
"""Seconds. No provider's entries live less long."""


def ttl_of(state: State, turn: Turn) -> CacheTtl:
    return turn.cache_ttl or ("5m" if state.setup.cache_ttl == "auto" else state.setup.cache_ttl)


def turn_sent(state: State, turn: Turn) -> None:
    cache = state.cache
    if cache.ttl != (ttl := ttl_of(state, turn)):
        cache.ttl, cache.used_at = ttl, None
    if turn.summarise:
        return
    cache.holds_items = turn.cache_items and cache.ttl != "off"
    cache.refreshed_needlessly |= cache.refreshes > 0 and state.at < cache.turn_at + SHORT_LIFETIME
    context = state.context
    if turn.appends_effort:
        cache.earlier_efforts += (
            (len(context.items) + len(context.slots) + len(context.staged), cache.effort),
        )
    elif not context.sent or cache.effort != state.effort:
        cache.earlier_efforts = ()
    cache.turn_at, cache.effort = state.at, state.effort


def turn_answered(state: State, response: ModelResponse, *, outdated: bool) -> None:
    cache, usage = state.cache, response.bill.usage
    cache.used_at, cache.seen_at = None if outdated else state.turn.sent_at, state.turn.sent_at
    cache.refreshes, cache.pause_counted = 0, False
    cache.prompt_tokens = max(0, response.context_tokens - usage.output - usage.reasoning)
    cache.written_tokens += usage.cache_write
    cache.has_hit |= usage.cached > 0


def person_returned(state: State, at: float) -> None:
    """A message or an approval has come to a session at rest."""
    cache = state.cache
    if cache.seen_at is not None and not cache.pause_counted:
        cache.paused_tokens += state.context.tokens * (SHORT_LIFETIME < at - cache.seen_at <= HOUR)
        cache.pause_counted = True


def refreshed(state: State, spend: Spend) -> None:
    cache = state.cache
    cache.refreshes += 1
    cache.used_at, cache.seen_at = cache.used_at and spend.sent_at, spend.sent_at or cache.seen_at
    if not spend.sent_at:
        cache.failed_refreshes += not spend.bill.unreported  # A turn that interrupts one is no failure.
    elif cache.failed_refreshes < math.inf:
        cache.failed_refreshes = 0


def missed(state: State, miss: CacheMiss) -> None:
    state.cache.missed = True
    if miss.refreshed:
        state.cache.failed_refreshes = math.inf
