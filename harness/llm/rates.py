"""Turns a model's prices into the rates that a session plans with, and applies OpenAI's flex tier."""

from attrs import asdict, evolve

from harness.llm.chat import is_marked
from harness.llm.prices import Listing, Prices
from harness.llm.wire import Target
from harness.records.requests import Rates
from harness.records.settings import Settings

FLEX_SHARE = 0.5
FLEX_SILENCE = 1200.0
"""Seconds. OpenAI's examples allow a flex request 15 minutes."""


def is_flex(target: Target) -> bool:
    return target.body.get("service_tier") == "flex"


def listed_prices(target: Target, listing: Listing, prompt: int = 0) -> Prices | None:
    """The list's prices for a prompt of this size, in the tier that the target asks for."""
    prices = listing.prices(prompt)
    if prices is None or not is_flex(target):
        return prices
    return Prices(**{name: price * FLEX_SHARE for name, price in asdict(prices).items() if price is not None})


def deadlines(target: Target, settings: Settings) -> Settings:
    """A flex request may queue for longer than the default allows. A deadline that the user chose stands."""
    if is_flex(target) and settings.silence_timeout == Settings().silence_timeout:
        return evolve(settings, silence_timeout=FLEX_SILENCE)
    return settings


def rates_of(target: Target, protocol: str, prices: Prices | None, listing: Listing) -> Rates:
    """A free or unpriced model gets typical ratios, since rereading still costs it time."""
    marked = target.family.is_claude and (protocol == "messages" or is_marked(target))
    lifetime = 300 if marked else 1800 if target.family.prewarms else None
    match target.body.get("prompt_cache_options"):
        case {"ttl": "12h"}:
            lifetime = 12 * 3600
        case {"mode": "explicit"}:
            lifetime = None
    if prices is None or not prices.input:
        return Rates(hour_write=2 if marked else None, lifetime=lifetime)
    return Rates(
        input=prices.input,
        read=prices.input if prices.cached is None else prices.cached,
        write=prices.cache_write or prices.input,
        output=prices.output,
        hour_write=(prices.cache_write_1h or 2 * prices.input) if marked else None,
        lifetime=lifetime,
        step=listing.price_step,
    )
