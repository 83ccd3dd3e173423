"""Token prices and context windows, from the user or from the data bundled with genai-prices."""

import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import trio
from attrs import Attribute, field

from harness.errors import ConfigError
from harness.records.classes import frozen
from harness.records.usage import Usage
from harness.util.lazy import collector_paused

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


def _check_price(_: object, attribute: "Attribute[Any]", value: Any) -> None:
    if value is None and attribute.default is None:
        return
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ConfigError(f"the price {attribute.name} must be a non-negative number, not {value!r}")


@frozen(kw_only=True)
class Prices:
    """A model's prices, in US dollars per million tokens. Pass them to `harness.model`.

    Raises:
        ConfigError: A price is not a finite, non-negative number.
    """

    input: float = field(validator=_check_price)
    """The price of uncached input tokens."""
    output: float = field(validator=_check_price)
    """The price of output tokens, including reasoning."""
    cached: float | None = field(default=None, validator=_check_price)
    """The price of tokens read from the prompt cache. Defaults to `input`."""
    cache_write: float | None = field(default=None, validator=_check_price)
    """The price of tokens written to the prompt cache. Defaults to `input`."""
    cache_write_1h: float | None = field(default=None, validator=_check_price)
    """The price of tokens written to the one-hour cache. Defaults to twice `input`."""


def cost(prices: Prices, usage: Usage, hour_writes: int = 0) -> float:
    """Return a request's cost in dollars. `hour_writes` of its cache writes went to the one-hour cache."""
    hour_writes = min(hour_writes, usage.cache_write)
    return (
        usage.input * prices.input
        + usage.cached * _or_default(prices.cached, prices.input)
        + (usage.cache_write - hour_writes) * _or_default(prices.cache_write, prices.input)
        + hour_writes * _or_default(prices.cache_write_1h, 2 * prices.input)
        + (usage.output + usage.reasoning) * prices.output
    ) / 1e6


def refreshes_per_miss(prices: Prices | None, *, hour: bool) -> float:
    """Return how many cache refreshes cost as much as one miss. Unknown prices use typical ratios."""
    if prices is None or not prices.cached:
        prices = Prices(input=1, output=0, cached=0.1)
    if hour:
        write = _or_default(prices.cache_write_1h, 2 * prices.input)
    else:
        write = _or_default(prices.cache_write, 1.25 * prices.input)
    return max(0, write / (prices.cached or 1) - 1)


def _or_default(price: float | None, default: float) -> float:
    return default if price is None else price


@frozen
class Listing:
    """A model's entry in genai-prices, if it has one."""

    entry: "ModelInfo | None" = None

    @property
    def window(self) -> int | None:
        return self.entry.context_window if self.entry else None

    @property
    def price_step(self) -> int | None:
        """The smallest prompt size above which input costs more."""
        price = self.entry and self.entry.get_prices(datetime.now(UTC)).input_mtok
        return min((tier.start for tier in getattr(price, "tiers", ())), default=None)

    def prices(self, prompt: int = 0) -> Prices | None:
        """Return the current prices for a prompt of this size. A tier's price applies to all its tokens."""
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


_MAKERS = {"mistralai": "mistral", "z-ai": "zai"}
_listings: dict[tuple[str, str | None, str | None], Listing] = {}
_loading = trio.lowlevel.RunVar[trio.Lock | None]("price list", None)


async def look_up(model: str, *, provider: str | None = None, url: str | None = None) -> Listing:
    """Find a model in the price list, which is loaded in a thread. Results are cached."""
    key = (model, provider, url)
    if key not in _listings:
        if (lock := _loading.get()) is None:
            _loading.set(lock := trio.Lock())
        async with lock:  # Sessions that start together would each take a thread.
            if key not in _listings:
                _listings[key] = await trio.to_thread.run_sync(_find, *key, abandon_on_cancel=True)
    return _listings[key]


def _find(model: str, provider: str | None, url: str | None) -> Listing:
    with collector_paused():
        from genai_prices.data_snapshot import get_snapshot

        snapshot = get_snapshot()
    places = [(model, provider, url)]
    if provider == "openrouter":  # It charges the maker's price, and is listed later than the maker.
        maker, _, name = model.partition("/")
        places += [(each, _MAKERS.get(maker, maker), None) for each in (name, name.replace(".", "-"))]
    for name, provider_id, address in places:
        with suppress(LookupError):
            return Listing(snapshot.find_provider_model(name, None, provider_id, address)[1])
    return Listing()
