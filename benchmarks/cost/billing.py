"""Bills each request by its longest unexpired cached prefix.

A cache entry is written at the end of the instructions and at the end of every request. Its lifetime counts
from the start of the last request that used it, so no unexpired prefix is longer than the one that a request
shares with the previous request.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self, TypeAlias

from attrs import define, evolve, field, frozen

from benchmarks.cost.sheets import SECONDS, Sheet
from harness import Usage

Purpose: TypeAlias = Literal[
    "work", "early wake", "heartbeat", "poll", "summary", "refresh", "wasted refresh"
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


@frozen
class Trace:
    requests: Sequence[Sent]
    seconds: float
    if_left_open: Sequence[Sent] = ()
    """The further requests that are sent if the session is never closed."""

    def without(self, *purposes: Purpose) -> "Trace":
        return Trace([sent for sent in self.requests if sent.purpose not in purposes], self.seconds)

    def left_open(self) -> "Trace":
        return evolve(self, requests=[*self.requests, *self.if_left_open], if_left_open=())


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


def bill(trace: Trace, sheet: Sheet, lifetime: str) -> Total:
    total, used_at = Total(seconds=trace.seconds), -math.inf
    for sent in _judge_refreshes(trace.requests, SECONDS[lifetime]):
        cached = reusable(sheet, sent) if sent.at - used_at <= SECONDS[lifetime] else 0
        total.charge(sheet, sent, cached, {lifetime: sent.prompt - cached} if is_cached(sheet, sent) else {})
        used_at = sent.at if sent.cacheable else used_at
    return total


def _judge_refreshes(requests: Sequence[Sent], lifetime: float) -> Iterable[Sent]:
    """A refresh is wasted if the entry expires before another kind of request reads it."""
    judged, read_at = [], math.inf
    for sent in reversed(requests):
        if sent.purpose == "refresh" and read_at - sent.at > lifetime:
            sent, read_at = evolve(sent, purpose="wasted refresh"), math.inf
        else:
            read_at = sent.at
        judged.append(sent)
    return reversed(judged)
