"""Tokens and money."""

from attrs import astuple

from harness.records.classes import frozen


@frozen
class Usage:
    """Five token counts that do not overlap: `input` leaves out the cache, and `output` the reasoning."""

    input: int = 0
    """Prompt tokens that were neither read from the cache nor written to it."""
    cached: int = 0
    """Prompt tokens read from the cache."""
    cache_write: int = 0
    """Prompt tokens written to the cache."""
    output: int = 0
    """Reply tokens, without reasoning."""
    reasoning: int = 0
    """Reasoning tokens."""

    @property
    def prompt(self) -> int:
        """All prompt tokens, cached or not."""
        return self.input + self.cached + self.cache_write

    @property
    def total(self) -> int:
        """The sum of all five counts."""
        return self.prompt + self.output + self.reasoning

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.cached + other.cached,
            self.cache_write + other.cache_write,
            self.output + other.output,
            self.reasoning + other.reasoning,
        )


@frozen
class Bill:
    """The usage and cost of some requests. Bills can be added."""

    usage: Usage = Usage()
    """The reported token counts."""
    dollars: float = 0.0
    """The sum of the known prices."""
    unpriced: int = 0
    """The number of requests that reported usage, but whose model has no price."""
    unreported: int = 0
    """The number of requests that may have been billed, but never reported usage."""

    @classmethod
    def of(cls, usage: Usage | None, cost: float | None) -> "Bill":
        """Return the bill of one request. Pass `None` for an unknown usage or cost."""
        if usage is None:
            return cls(unreported=1)
        return cls(usage, cost or 0.0, unpriced=int(cost is None))

    @property
    def cost(self) -> float | None:
        """The cost in dollars, or `None` if any request was unpriced."""
        return None if self.unpriced else self.dollars

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(
            self.usage + other.usage,
            self.dollars + other.dollars,
            self.unpriced + other.unpriced,
            self.unreported + other.unreported,
        )

    def since(self, earlier: "Bill") -> "Bill":
        """Return the difference between this bill and an earlier one."""
        tokens = (now - then for now, then in zip(astuple(self.usage), astuple(earlier.usage), strict=True))
        return Bill(
            Usage(*tokens),
            self.dollars - earlier.dollars,
            self.unpriced - earlier.unpriced,
            self.unreported - earlier.unreported,
        )
