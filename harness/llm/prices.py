"""What tokens cost and how many fit, from the user or from the data that genai-prices ships."""

import math
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import trio
from attrs import Attribute, field, frozen

from harness.errors import ConfigError
from harness.records.usage import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


def _price(_: object, attribute: "Attribute[Any]", value: Any) -> None:
    if value is None and attribute.default is None:
        return
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ConfigError(f"the price {attribute.name} must be a number from 0 up, not {value!r}")


@frozen(kw_only=True)
class Prices:
    """Dollars per million tokens."""

    input: float = field(validator=_price)
    output: float = field(validator=_price)
    """Reasoning too."""
    cached: float | None = field(default=None, validator=_price)
    """As `input` by default."""
    cache_write: float | None = field(default=None, validator=_price)
    """As `input` by default."""
    cache_write_1h: float | None = field(default=None, validator=_price)
    """Twice `input` by default."""


def cost(prices: Prices, usage: Usage, hour_writes: int = 0) -> float:
    hour_writes = min(hour_writes, usage.cache_write)
    return (
        usage.input * prices.input
        + usage.cached * _given(prices.cached, prices.input)
        + (usage.cache_write - hour_writes) * _given(prices.cache_write, prices.input)
        + hour_writes * _given(prices.cache_write_1h, 2 * prices.input)
        + (usage.output + usage.reasoning) * prices.output
    ) / 1e6


def refreshes_per_miss(prices: Prices | None, *, hour: bool) -> float:
    """A miss writes what a refresh reads. Where prices are lacking, the providers' usual ratios stand in."""
    if prices is None or not prices.cached:
        prices = Prices(input=1, output=0, cached=0.1)
    if hour:
        write = _given(prices.cache_write_1h, 2 * prices.input)
    else:
        write = _given(prices.cache_write, 1.25 * prices.input)
    return max(0, write / (prices.cached or 1) - 1)


def _given(price: float | None, default: float) -> float:
    return default if price is None else price


@frozen
class Listing:
    """What genai-prices knows of a model."""

    entry: "ModelInfo | None" = None

    @property
    def window(self) -> int | None:
        return self.entry.context_window if self.entry else None

    def prices(self, prompt: int = 0) -> Prices | None:
        """Now, for a prompt of that many tokens: past a tier's start, every token has the tier's price."""
        if self.entry is None:
            return None
        listed = vars(self.entry.get_prices(datetime.now(UTC)))

        def rate(name: str) -> float | None:
            price = listed.get(f"{name}_mtok")
            if price is not None and hasattr(price, "tiers"):
                price = next(
                    (tier.price for tier in reversed(price.tiers) if prompt > tier.start), price.base
                )
            return None if price is None else float(price)

        if (input_ := rate("input")) is None or (output := rate("output")) is None:
            return None
        return Prices(
            input=input_,
            output=output,
            cached=rate("cache_read"),
            cache_write=rate("cache_write"),
            cache_write_1h=rate("cache_write_1h"),
        )


_listings: dict[tuple[str, str | None, str | None], Listing] = {}


async def look_up(model: str, *, provider: str | None = None, url: str | None = None) -> Listing:
    key = (model, provider, url)
    if key not in _listings:
        _listings[key] = await trio.to_thread.run_sync(_find, *key, abandon_on_cancel=True)
    return _listings[key]


def _find(model: str, provider: str | None, url: str | None) -> Listing:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return Listing(get_snapshot().find_provider_model(model, None, provider, url)[1])
    except LookupError:
        return Listing()
