"""Bills each request by its longest unexpired cached prefix.

A cache entry is written at the end of the instructions and at the end of every request. Its lifetime counts
from the start of the last request that used it, so no unexpired prefix is longer than the one that a request
shares with the previous request. A token lives only as long as was paid for when it was written, and only
while every token before it lives.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self, TypeAlias

from attrs import define, evolve, field, frozen

from harness import Usage
from harness.cost.sheets import SECONDS, Sheet

Purpose: TypeAlias = Literal[
    "work", "early wake", "heartbeat", "poll", "summary", "recall", "refresh", "wasted refresh"
]


@frozen
class Sent:
    """One request."""

    at: float
    purpose: Purpose
    prompt: int
    shared: int
    """The longest cache entry that this request shares with the previous cacheable request."""
    output: int = 0
    reasoning: int = 0
    cacheable: bool = True
    hour: bool = False
    """Whether it asks for an hour's cache."""
    cache_up_to: int | None = None
    """How many of its tokens it asks to have cached, if not all."""
    step: int = 0
    """How many of the workload's steps had been taken before it."""


@frozen
class Trace:
    requests: Sequence[Sent]
    seconds: float

    def without(self, *purposes: Purpose) -> "Trace":
        return Trace([sent for sent in self.requests if sent.purpose not in purposes], self.seconds)


@define
class Total:
    requests: int = 0
    usage: Usage = Usage()
    seconds: float = 0.0
    spent_on: Counter[Purpose] = field(factory=Counter)
    """Amounts in dollars."""

    @property
    def dollars(self) -> float:
        return math.fsum(self.spent_on.values())

    @classmethod
    def of(cls, totals: Iterable["Total"]) -> Self:
        pooled = cls()
        for each in totals:
            pooled.requests += each.requests
            pooled.usage += each.usage
            pooled.seconds += each.seconds
            pooled.spent_on.update(each.spent_on)
        return pooled

    def charge(self, sheet: Sheet, sent: Sent, cached: int, written: Mapping[str, int]) -> None:
        """Add a request that reads `cached` tokens, and writes the given number for each lifetime."""
        writes = sum(written.values())
        self.requests += 1
        self.usage += Usage(
            sent.prompt - cached - writes, cached, writes, sent.output - sent.reasoning, sent.reasoning
        )
        self.spent_on[sent.purpose] += price(sheet, sent, cached, written)  # type: ignore[assignment]


def is_cached(sheet: Sheet, sent: Sent) -> bool:
    return sent.cacheable and sent.prompt >= sheet.min_cached


def reusable(sheet: Sheet, sent: Sent) -> int:
    return sent.shared if sent.cacheable and sent.shared >= sheet.min_cached else 0


def price(sheet: Sheet, sent: Sent, cached: int, written: Mapping[str, int]) -> float:
    prompt = (sent.prompt - cached) * sheet.input + cached * sheet.read
    for lifetime, tokens in written.items():
        prompt += tokens * (sheet.write[lifetime] - sheet.input)
    prompt_rate, reply_rate = sheet.rates(sent.prompt)
    return prompt * prompt_rate + sent.output * sheet.output * reply_rate


@define
class Cache:
    """One session's cached prefix: a head that has the longer lifetime, and a rest that has the shorter."""

    sheet: Sheet
    lifetime: str | None = None
    """Overrides each request's own choice."""
    _head: int = 0
    _whole: int = 0
    _used_at: float = -math.inf

    def lifetime_of(self, sent: Sent) -> str:
        return self.lifetime or ("1h" if sent.hour and "1h" in self.sheet.write else self.sheet.shortest)

    def serve(self, sent: Sent) -> tuple[int, int]:
        """Return how many tokens the request reads, and how many it writes."""
        if not sent.cacheable:
            return 0, 0
        short, long = SECONDS[self.sheet.shortest], max(SECONDS[each] for each in self.sheet.write)
        idle = sent.at - self._used_at
        alive = self._whole if idle <= short else self._head if idle <= long else 0
        cached = min(alive, reusable(self.sheet, sent))
        asked = sent.prompt if sent.cache_up_to is None else sent.cache_up_to
        whole = max(cached, asked if asked >= self.sheet.min_cached else 0)
        extends_head = self.lifetime_of(sent) != self.sheet.shortest and cached <= self._head
        self._head, self._whole = whole if extends_head else min(self._head, cached), whole
        self._used_at = sent.at
        return cached, whole - cached


def bill(trace: Trace, sheet: Sheet, lifetime: str | None = None, *, since: int = 0) -> Total:
    """Bill a trace with one lifetime throughout or, by default, with those that its requests ask for.

    The requests for steps before `since` fill the cache, and are not charged.
    """
    total, cache = Total(seconds=trace.seconds), Cache(sheet, lifetime)
    for sent in _judge_refreshes(trace.requests, cache):
        cached, written = cache.serve(sent)
        if sent.step >= since:
            total.charge(sheet, sent, cached, {cache.lifetime_of(sent): written})
    return total


def _judge_refreshes(requests: Sequence[Sent], cache: Cache) -> Iterable[Sent]:
    """A refresh is wasted if the entry expires before another kind of request reads it."""
    judged, read_at = [], math.inf
    for sent in reversed(requests):
        if sent.purpose == "refresh" and read_at - sent.at > SECONDS[cache.lifetime_of(sent)]:
            sent, read_at = evolve(sent, purpose="wasted refresh"), math.inf
        else:
            read_at = sent.at
        judged.append(sent)
    return reversed(judged)
