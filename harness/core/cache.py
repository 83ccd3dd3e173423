"""Decisions about the provider's prompt cache: what to write, for how long, and when to refresh it.

A cached token is assumed to live only as long as was paid for when it was written. So the lifetime is raised
only when the whole prompt has to be written anyway.
"""

from attrs import evolve

from harness.core.cache_state import SHORT_LIFETIME
from harness.core.policies import WholeContext
from harness.core.state import HOUR
from harness.core.step import StepBuilder
from harness.records.log import CacheMiss, Summarise, Turn
from harness.records.requests import Rates, Refresh
from harness.records.usage import Usage

RESTING_MARGIN, WORKING_MARGIN, NARROW_MARGIN = 60.0, 30.0, 5.0
"""Seconds before expiry. Anthropic advises 60. While calls run, a result may make the refresh needless,
and once that has happened the margin narrows."""
RESTING_SHARE, RESTING_SECONDS = 1 / 3, 45 * 60
"""Nobody may come back to a session at rest. It refreshes for this share of a miss's price, and this long."""
MAX_FAILED_REFRESHES = 2
LEAST_MISS = 4096
"""Tokens. Some models cache nothing shorter."""


def rates(step: StepBuilder) -> Rates:
    """The model's rates, with the prices and lifetime of the cache that the session is using."""
    listed, ttl = step.model.rates, step.state.cache.ttl
    if step.state.setup.cache_ttl == "off" and listed.write > listed.input:
        return evolve(listed, read=listed.input, write=listed.input, lifetime=None)
    if ttl == "1h" and listed.hour_write is not None:
        return evolve(listed, write=listed.hour_write, lifetime=HOUR)
    return listed


def has_expired(step: StepBuilder) -> bool:
    """Whether even the instructions are gone from the cache. An unknown lifetime is taken to be an hour."""
    seen_at, offer = step.state.cache.seen_at, _offer(step)
    lifetime = rates(step).lifetime or (offer.lifetime if offer else HOUR)
    return seen_at is not None and step.now > seen_at + lifetime


def is_cold(step: StepBuilder) -> bool:
    """Whether the next request has to write the conversation afresh, so that changing it costs nothing."""
    return not step.state.context.sent or has_expired(step)


def next_turn(step: StepBuilder, plan: Summarise | None) -> Turn:
    """The record of the next turn, with its choices about the cache."""
    state = step.state
    if plan:  # The summary replaces what this request would write.
        unread = is_cold(step) or plan.start > 1
    else:
        unread = step.config.single_message and not (state.tools or state.turn.last_id)
    hour = state.setup.cache_ttl == "auto" and _wants_hour(step)
    new_effort = state.effort not in (None, state.cache.effort)
    return Turn(
        state.turn.last_id + 1,
        plan,
        cache_ttl="1h" if hour else None,
        cache_items=not unread,
        appends_effort=new_effort and step.model.appends_effort and not (plan or is_cold(step)),
    )


def _wants_hour(step: StepBuilder) -> bool:
    """Whether the misses that an hour prevents have cost more, so far, than its dearer writes would have."""
    cache, listed = step.state.cache, step.model.rates
    if listed.hour_write is None:
        return False
    on_hour = cache.ttl == "1h"
    if not (is_cold(step) if on_hour else has_expired(step)):
        return on_hour
    saved = cache.paused_tokens * (listed.write - listed.read)
    return saved > cache.written_tokens * (listed.hour_write - listed.write)


def _offer(step: StepBuilder) -> Refresh | None:
    offer, now = step.model.refresh, rates(step)
    if offer and step.state.setup.cache_ttl == "auto" and step.state.cache.ttl == "1h":
        return evolve(offer, lifetime=HOUR, per_miss=now.write / now.read - 1)
    return offer


def refresh_is_due(step: StepBuilder) -> bool:
    return (at := refresh_at(step)) is not None and step.due(at)


def refresh_at(step: StepBuilder) -> float | None:
    """Refresh just before the entry expires. While calls run, go on until that has cost as much as a miss."""
    state, cache, offer = step.state, step.state.cache, _offer(step)
    if not (offer and step.config.settings.keep_warm and cache.used_at and cache.holds_items):
        return None
    if cache.failed_refreshes >= MAX_FAILED_REFRESHES or state.context.tokens < offer.min_tokens:
        return None
    if not state.working and any(call.wait for call in state.calls.values()):
        return None
    expires = cache.used_at + offer.lifetime
    margin = NARROW_MARGIN if cache.refreshed_needlessly else WORKING_MARGIN
    due = expires - min(margin if state.working else RESTING_MARGIN, offer.lifetime / 5)
    if state.working:
        worth_it = cache.refreshes + 1 <= offer.per_miss
    else:
        recent = due <= state.turn.quiet_since + RESTING_SECONDS
        worth_it = recent and cache.refreshes + 1 <= offer.per_miss * RESTING_SHARE
    return due if worth_it and step.now < expires else None


def find_miss(step: StepBuilder, usage: Usage | None, sent_at: float | None) -> CacheMiss | None:
    """Compare a request's usage with what the cache should have held. Call this before logging the reply.

    Only the first miss is reported, and the first that shows refreshes not to work.
    """
    state, cache, now = step.state, step.state.cache, rates(step)
    refreshed = cache.refreshes > 0 or state.turn.current is None
    if cache.missed and not (refreshed and cache.failed_refreshes < MAX_FAILED_REFRESHES):
        return None
    if not (usage and sent_at and cache.used_at and cache.holds_items and (now.lifetime or cache.has_hit)):
        return None
    unchanged = state.context.sent and isinstance(step.config.context_builder, WholeContext)
    alive = sent_at < cache.used_at + (now.lifetime or SHORT_LIFETIME)
    expected = min(cache.prompt_tokens, usage.prompt)
    # A hit on the instructions alone is still a miss of the conversation.
    lost = expected - usage.cached
    if not (unchanged and alive) or lost < max(LEAST_MISS, (expected - state.context.fixed_tokens) / 2):
        return None
    paid = now.write if usage.cache_write else now.input
    return CacheMiss(lost, lost * (paid - now.read) / 1e6 if step.model.priced else None, refreshed)
