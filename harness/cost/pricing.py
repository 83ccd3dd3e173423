"""Finds the models that logs name in the bundled price list. Only the list's own names are ever shown."""

import dataclasses
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

import trio
from attrs import evolve, field, frozen
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo

import harness
from harness.cost.entries import Entry
from harness.cost.sheets import SECONDS, Sheet
from harness.llm.prices import Listing, Prices
from harness.llm.providers import PROVIDERS

_LOCAL = ("ollama", "lmstudio", "oss", "llama.cpp", "chat")
"""A model on the user's own server may share its name with one that is sold."""
_LISTED_AS = {name: each.listed_as for name, each in PROVIDERS.items() if each.listed_as}
_ADAPTERS = {listed: name for name, listed in _LISTED_AS.items()}
_LAST_DATE = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


@frozen
class Listed:
    """A model of the price list."""

    name: str
    _entry: ModelInfo = field(eq=False, repr=False)

    def prices(self, prompt: int, at: float | None = None) -> Prices | None:
        """The prices for a prompt of this size, at a time or else today."""
        entry = self._entry
        if at and 0 < at < _LAST_DATE:
            entry = dataclasses.replace(entry, prices=entry.get_prices(datetime.fromtimestamp(at, UTC)))
        return Listing(entry).prices(prompt)

    @lru_cache(maxsize=256)  # noqa: B019
    def sheet(self) -> Sheet:
        """Today's prices, with the cache as the model's adapter describes it."""
        listing, provider = Listing(self._entry), self.name.partition("/")[0]
        base, step = listing.prices(), listing.price_step
        above = listing.prices((step or 0) + 1)
        assert base and above
        sheet = Sheet(
            model=self.name if provider in PROVIDERS else f"chat/{self.name}",
            input=base.input,
            read=base.input if base.cached is None else base.cached,
            write={"5m": base.cache_write or base.input},
            output=base.output,
            tier=step,
            tier_factors=(above.input / (base.input or 1), above.output / (base.output or 1)),
            window=max(listing.window or harness.protocols.ModelInfo().window, 1000),
        )
        info = trio.run(sheet.describe, harness.Settings())
        lifetime = next((name for name, seconds in SECONDS.items() if seconds == info.rates.lifetime), "5m")
        write = {lifetime: sheet.write["5m"]}
        if info.rates.hour_write:
            write["1h"] = base.cache_write_1h or info.rates.hour_write
        least = (info.refresh and info.refresh.min_tokens) or sheet.min_cached
        return evolve(sheet, write=write, min_cached=least)


def model_of(entry: Entry) -> Listed | None:
    return None if entry.provider in _LOCAL else _find(entry.provider[:100], entry.model[:200])


def named(name: str) -> Listed:
    """Find the model that a user names, with or without its provider. Raises `ConfigError`."""
    provider, slash, model = name.strip().partition("/")
    found = _find(provider.lower(), model) if slash else _find("", provider)
    if found and provider.lower() not in _LOCAL:
        return found
    raise harness.ConfigError(
        f"{name!r:.100} is not in the price list: name a model such as openai/gpt-6.2-sol"
    )


@lru_cache(maxsize=1024)
def _find(provider: str, model: str) -> Listed | None:
    """A gateway or a subscription that the list lacks is priced as the model's maker."""
    model = model.removesuffix("[1m]")
    bare = model.rpartition("/")[2]
    places = [(model, _LISTED_AS.get(provider, provider))] if provider else []
    places += [(model, "aws")] if "anthropic." in model else []
    for name, where in (*places, (bare.replace(".", "-") if "claude" in bare else bare, None)):
        with suppress(LookupError):
            seller, entry = get_snapshot().find_provider_model(name, None, where, None)
            if Listing(entry).prices():
                return Listed(f"{_ADAPTERS.get(seller.id, seller.id)}/{entry.id}", entry)
    return None
