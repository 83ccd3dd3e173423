"""What logged requests cost, and where the money went."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TypeAlias

from attrs import define, field

from harness.cost.entries import Entry, Log
from harness.cost.pricing import model_of
from harness.llm.prices import Prices, cost
from harness.records.usage import Usage

Amounts: TypeAlias = defaultdict[str, float]
UNLISTED = "unlisted"
SMALLEST_MISS = 2048
"""Tokens. Caches work in blocks, so a little of each prompt is sent again in any case."""
_TYPICAL = Prices(input=1, output=5, cached=0.1, cache_write=1.25)
"""Divides a cost that the log gives for an unlisted model."""
_WHOLE = {
    "poll": "polls",
    "wake": "early wakes",
    "recall": "recalls",
    "failed": "failed requests",
    "summary": "summaries",
    "refresh": "cache refreshes",
    "aside": "requests by tools",
}


def amounts() -> Amounts:
    return defaultdict(float)


@define
class Spend:
    requests: int = 0
    usage: Usage = Usage()
    dollars: float = 0.0
    unpriced: int = 0
    """The requests that `dollars` leaves out."""

    def add(self, entry: Entry, dollars: float | None) -> None:
        self.requests += 1
        self.usage += entry.usage
        self.dollars += dollars or 0
        self.unpriced += dollars is None


@define
class Ledger:
    """`by_token` and `by_cause` each add up to `total.dollars`."""

    total: Spend = field(factory=Spend)
    subagents: Spend = field(factory=Spend)
    by_model: defaultdict[str, Spend] = field(factory=lambda: defaultdict(Spend))
    by_token: Amounts = field(factory=amounts)
    by_cause: Amounts = field(factory=amounts)
    premium: int = 0
    unfinished: int = 0
    """Replies that were logged before their output was counted."""
    unfinished_dollars: float = 0.0
    """An estimate of the output that they leave out."""
    summary_dollars: float = 0.0
    """The least that unlogged summaries cost: the history read from the cache, and their text written."""

    def add(self, log: Log) -> Spend:
        """Add the requests that no other log has paid for, and return their sum."""
        own, contexts = Spend(), dict[Entry | None, tuple[int, Amounts]]()
        for entry in log.entries:
            before, held = contexts.get(entry.parent) or (0, amounts())
            kept, new = _contents(entry, before, held)
            now = amounts()
            for cause, tokens in (*kept.items(), *new.items()):
                now[cause] += tokens
            contexts[entry] = (entry.usage.prompt, now) if entry.usage.prompt else (before, held)
            if not entry.copied and (entry.usage.total or entry.dollars):
                own.add(entry, self._charge(entry, kept, new, unchanged=entry.usage.prompt >= before))
                self.summary_dollars += _unlogged_summary(entry, before)
        return own

    def _charge(self, entry: Entry, kept: Amounts, new: Amounts, *, unchanged: bool) -> float | None:
        model, usage = model_of(entry), entry.usage
        listed = model and model.prices(usage.prompt, entry.ended)
        parts = dict(_by_token(entry, listed or _TYPICAL))
        dollars = entry.dollars if entry.dollars is not None or not listed else sum(parts.values())
        for spend in (self.total, self.by_model[model.name if model else UNLISTED]):
            spend.add(entry, dollars)
        if entry.subagent:
            self.subagents.add(entry, dollars)
        self.premium += entry.premium
        if listed and entry.dollars is None and entry.output > entry.logged_output:
            self.unfinished += 1
            self.unfinished_dollars += (entry.output - entry.logged_output) * listed.output / 1e6
        if dollars:
            causes = _by_cause(entry, listed or _TYPICAL, parts, kept, new, unchanged)
            _spread(dollars, parts, self.by_token)
            _spread(dollars, causes, self.by_cause)
        return dollars


def _unlogged_summary(entry: Entry, history: int) -> float:
    model = model_of(entry) if entry.unlogged_summary else None
    prices = model and model.prices(history, entry.ended)
    return cost(prices, Usage(cached=history, output=entry.unlogged_summary)) if prices else 0


def _by_token(entry: Entry, prices: Prices) -> Iterator[tuple[str, float]]:
    usage = entry.usage
    yield "input", cost(prices, Usage(input=usage.input))
    yield "cached", cost(prices, Usage(cached=usage.cached))
    yield "cache_write", cost(prices, Usage(cache_write=usage.cache_write), entry.hour_writes)
    yield "output", cost(prices, Usage(output=usage.output))
    yield "reasoning", cost(prices, Usage(reasoning=usage.reasoning))


def _contents(entry: Entry, before: int, held: Amounts) -> tuple[Amounts, Amounts]:
    """The prompt's tokens by cause: those that its parent's prompt held too, and those that are new."""
    prompt, kept, new = entry.usage.prompt, amounts(), amounts()
    if not before:
        new["first prompt"] = prompt
        return kept, new
    added: Counter[str] = Counter(
        {"user": entry.typed, "replies": entry.parent.output if entry.parent else 0}
    )
    for call in entry.news:
        added[f"{call.kind} results"] += call.result
    if prompt >= before and not entry.compacted:
        _spread(prompt - before, dict(added) if added.total() else {"user": 1}, new)
        return held, new
    kept["first prompt"] = min(prompt, held["first prompt"])
    history = {cause: tokens for cause, tokens in held.items() if cause != "first prompt" and tokens}
    if entry.compacted or not history:
        new["summaries"] = prompt - kept["first prompt"]
    else:
        _spread(prompt - kept["first prompt"], history, kept)
    return kept, new


def _by_cause(
    entry: Entry, prices: Prices, parts: dict[str, float], kept: Amounts, new: Amounts, unchanged: bool
) -> dict[str, float]:
    """An item is charged once at the price of new input, and then for each request that reads it again."""
    if entry.role in _WHOLE:
        return {_WHOLE[entry.role]: 1}
    usage, causes = entry.usage, amounts()
    read = (prices.input if prices.cached is None else prices.cached) / 1e6
    fresh = (parts["input"] + parts["cache_write"]) / ((usage.prompt - usage.cached) or 1)
    missed = sum(kept.values()) - usage.cached if unchanged else 0
    causes["cache misses"] = missed * max(0, fresh - read) if missed >= SMALLEST_MISS else 0
    weights = {cause: kept.get(cause, 0) * read + new.get(cause, 0) * fresh for cause in (*kept, *new)}
    asking = parts["input"] + parts["cached"] + parts["cache_write"]
    _spread(asking - causes["cache misses"], weights, causes)
    causes["output"] = parts["output"] + parts["reasoning"]
    return causes


def _spread(amount: float, weights: dict[str, float], into: Amounts) -> None:
    whole = sum(weights.values())
    for name, weight in weights.items():
        if weight or not whole:
            into[name] += amount * (weight / whole if whole else 1 / len(weights))
