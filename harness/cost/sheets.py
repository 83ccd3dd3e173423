"""The prices, cache lifetimes and window that a replay is billed with."""

from collections.abc import Mapping

from attrs import evolve, field, frozen

import harness
from harness.protocols import ModelInfo

WINDOW = 1_000_000
SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43_200}


@frozen(kw_only=True)
class Sheet:
    """Dollars per million tokens."""

    model: str
    input: float
    read: float
    write: Mapping[str, float] = field(hash=False)
    """The write prices of the one or two cache lifetimes, the shorter first."""
    output: float
    min_cached: int = 1024
    tier: int | None = None
    """The prompt size above which prices are multiplied by `tier_factors`."""
    tier_factors: tuple[float, float] = (2, 1.5)
    """For the prompt, and for the reply."""
    window: int = WINDOW

    @property
    def name(self) -> str:
        return self.model.partition("/")[2]

    @property
    def shortest(self) -> str:
        return next(iter(self.write))

    def rates(self, prompt: int) -> tuple[float, float]:
        """Return the factors that turn price times tokens into dollars, for a prompt and for its reply."""
        asking, answering = self.tier_factors if self.tier and prompt > self.tier else (1, 1)
        return asking * 1e-6, answering * 1e-6

    async def describe(self, settings: harness.Settings) -> ModelInfo:
        """Return the real adapter's description of this model. No request is sent."""
        prices = harness.Prices(
            input=self.input,
            output=self.output,
            cached=self.read,
            cache_write=self.write[self.shortest],
            cache_write_1h=self.write.get("1h"),
        )
        unused = "http://127.0.0.1/v1"
        model = harness.model(self.model, api_key="none", base_url=unused, prices=prices, window=self.window)
        info = await model.describe(settings)
        return evolve(info, rates=evolve(info.rates, step=self.tier))
