"""The provider's prompt cache: how long an entry is bought for, when it is refreshed, and what is a miss."""

import math

from attrs import evolve

from harness.records.log import CacheMiss, Summarise, Turn
from harness.records.requests import Rates, Refresh
from harness.records.usage import Usage
from harness.testing.spec.decisions.given import Given, Records


def rates(given: Given) -> Rates:
    listed, session = given.model.rates, given.session
    if session.setup.cache_ttl == "off" and listed.write > listed.input:
        return evolve(listed, read=listed.input, write=listed.input, lifetime=None)
    if session.cache.ttl == "1h" and listed.hour_write is not None:
        return evolve(listed, write=listed.hour_write, lifetime=3600)
    return listed


def _offer(given: Given) -> Refresh | None:
    offer, session = given.model.refresh, given.session
    if offer and (session.setup.cache_ttl, session.cache.ttl) == ("auto", "1h"):
        return Refresh(3600, rates(given).write / rates(given).read - 1, offer.min_tokens)
    return offer


def _expired(given: Given) -> bool:
    offer, seen_at = _offer(given), given.session.cache.seen_at
    lifetime = rates(given).lifetime or (offer.lifetime if offer else 3600)
    return seen_at is not None and given.now > seen_at + lifetime


def is_cold(given: Given) -> bool:
    return _expired(given) or not given.session.conversation.sent


def turn(given: Given, plan: Summarise | None) -> Turn:
    """An hour is chosen, or given up, only when the prompt has to be written anyway."""
    session, cache, listed, cold = given.session, given.session.cache, given.model.rates, is_cold(given)
    hour = False
    if session.setup.cache_ttl == "auto" and listed.hour_write is not None:
        hour = cache.ttl == "1h"
        if cold if hour else _expired(given):
            saved = cache.paused * (listed.write - listed.read)
            hour = saved > cache.written * (listed.hour_write - listed.write)
    one_off = bool(session.parent) and not session.tools and not session.last_turn
    new_effort = session.effort is not None and session.effort != session.sent_effort
    return Turn(
        session.last_turn + 1,
        plan,
        cache_ttl="1h" if hour else None,
        cache_items=not (cold or plan.start > 1) if plan else not one_off,
        appends_effort=new_effort and given.model.appends_effort and not plan and not cold,
    )


def refresh_at(given: Given) -> float:
    """When the next refresh is sent, if nothing happens first."""
    session, cache, offer = given.session, given.session.cache, _offer(given)
    if (
        not (offer and cache.used_at and cache.holds_items and given.settings.keep_warm)
        or cache.failures >= 2
    ):
        return math.inf
    expires = cache.used_at + offer.lifetime
    margin = 60 if not session.working else 5 if cache.needless else 30
    at = expires - min(margin, offer.lifetime / 5)
    if session.working:
        pays = cache.refreshes + 1 <= offer.per_miss
    else:
        pays = cache.refreshes + 1 <= offer.per_miss / 3 and at <= session.quiet_since + 45 * 60
        pays &= not any(call.wait for call in session.calls.values())
    return at if pays and given.now < expires and session.tokens >= offer.min_tokens else math.inf


def miss(given: Given, usage: Usage | None, sent_at: float | None) -> Records:
    """The first miss is reported, and so is the first of a prefix that was being refreshed."""
    session, cache, price = given.session, given.session.cache, rates(given)
    refreshed = cache.refreshes > 0 or not session.turn
    is_news = not cache.missed or (refreshed and cache.failures < 2)
    unchanged = cache.holds_items and session.conversation.sent and not given.own_builder
    if not (is_news and unchanged and usage and sent_at and cache.used_at):
        return
    if not (price.lifetime or cache.has_hit) or sent_at >= cache.used_at + (price.lifetime or 300):
        return
    expected = min(cache.prompt, usage.prompt)
    if (lost := expected - usage.cached) >= max(4096, (expected - session.fixed_tokens) / 2):
        extra = lost * ((price.write if usage.cache_write else price.input) - price.read) / 1e6
        yield CacheMiss(lost, extra if given.model.priced else None, refreshed)
