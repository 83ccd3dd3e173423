"""Tokens and money."""

from attrs import astuple, frozen


@frozen
class Usage:
    """Five token counts that do not overlap: `input` leaves out the cache, and `output` the reasoning."""

    input: int = 0
    cached: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cached + self.cache_write

    @property
    def total(self) -> int:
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
    """What some requests came to."""

    usage: Usage = Usage()
    dollars: float = 0.0
    """The sum of the known prices."""
    unpriced: int = 0
    """Requests whose usage came, from a model without a price."""
    unreported: int = 0
    """Requests that may have been billed, but whose usage never came."""

    @classmethod
    def of(cls, usage: Usage | None, cost: float | None) -> "Bill":
        """The bill of one request."""
        if usage is None:
            return cls(unreported=1)
        return cls(usage, cost or 0.0, unpriced=int(cost is None))

    @property
    def cost(self) -> float | None:
        return None if self.unpriced else self.dollars

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(
            self.usage + other.usage,
            self.dollars + other.dollars,
            self.unpriced + other.unpriced,
            self.unreported + other.unreported,
        )

    def since(self, earlier: "Bill") -> "Bill":
        tokens = (now - then for now, then in zip(astuple(self.usage), astuple(earlier.usage), strict=True))
        return Bill(
            Usage(*tokens),
            self.dollars - earlier.dollars,
            self.unpriced - earlier.unpriced,
            self.unreported - earlier.unreported,
        )
