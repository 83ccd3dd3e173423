"""Price sheets, pinned so that the figures are stable. A test compares them with genai-prices."""

from collections.abc import Mapping

from attrs import evolve, field, frozen

import harness
from harness.protocols import ModelInfo, Rates

WINDOW = 1_000_000
SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43_200}


@frozen(kw_only=True)
class Sheet:
    """Dollars per million tokens."""

    model: str
    input: float
    read: float
    write: Mapping[str, float] = field(hash=False)
    """The write prices of the two cache lifetimes, the shorter first."""
    output: float
    min_cached: int = 1024
    tier: int | None = None
    """Above this prompt size, input costs twice as much and output 1.5 times as much."""

    @property
    def name(self) -> str:
        return self.model.partition("/")[2]

    @property
    def shortest(self) -> str:
        return next(iter(self.write))

    def rates(self, prompt: int) -> tuple[float, float]:
        """Return the factors that turn price times tokens into dollars, for a prompt and for its reply."""
        return (2e-6, 1.5e-6) if self.tier and prompt > self.tier else (1e-6, 1e-6)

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
        model = harness.model(self.model, api_key="none", base_url=unused, prices=prices, window=WINDOW)
        info = await model.describe(settings)
        rates = Rates(
            input=self.input,
            read=self.read,
            write=self.write[self.shortest],
            output=self.output,
            hour_write=self.write.get("1h"),
            lifetime=SECONDS[self.shortest],
            step=self.tier,
        )
        return evolve(info, rates=rates)


SHEETS = (
    Sheet(model="anthropic/claude-opus-4-8", input=5, read=0.5, write={"5m": 6.25, "1h": 10}, output=25),
    Sheet(model="anthropic/claude-opus-5-5", input=4, read=0.2, write={"5m": 5, "1h": 8}, output=20),
    # The price of 12 hours, 2.5 times the input's, is a third party's report.
    Sheet(
        model="openai/gpt-6.3-astra", input=8, read=0.4, write={"30m": 10, "12h": 20}, output=40, tier=272_000
    ),
)
