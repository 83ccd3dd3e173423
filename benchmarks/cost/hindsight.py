"""The minimum cost of a series of requests if every pause is known in advance.

Each request chooses how much of its prompt to write for the long lifetime, how much for the short one, and
how much not at all. Each pause chooses a prefix to keep alive, with the fewest refreshes. A token lives as
long as it was paid for, long-lived tokens precede short-lived ones, and a refresh only reads. So a cache is
two sizes, and a shortest path over them finds the optimum.

Three facts keep the search small, and a test compares it with one that tries every token position:
- Cost is linear in tokens, so a choice ends only where tokens differ: at what is cached, at a prefix that
  outlives a compaction, at the price tier, or at the prompt's end.
- Tokens written between the same two events expire together, so only requests beside an event choose.
- A cache that holds no more than another and cost no less cannot win.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

from harness.cost.billing import Sent, Total, Trace, is_cached, price, reusable
from harness.cost.sheets import SECONDS, Sheet


class _Plan(NamedTuple):
    """A way to send the requests so far, with its choices for the last of them."""

    dollars: float
    before: "_Plan | None"
    refreshes: int
    read: int
    head: int
    """The number of long-lived tokens that the plan leaves in the cache."""
    whole: int
    """The total number of tokens that the plan leaves in the cache."""


def best(trace: Trace, sheet: Sheet) -> Total:
    total, requests = Total(seconds=trace.seconds), []
    for sent in trace.without("refresh").requests:
        if sent.cacheable:
            requests.append(sent)
        else:
            total.charge(sheet, sent, 0, {})
    plan = _search(sheet, requests)
    for sent in reversed(requests):
        total.charge(sheet, sent, plan.read, _written(sheet, plan.read, plan.head, plan.whole))
        for _ in range(plan.refreshes):
            total.charge(sheet, Sent(sent.at, "refresh", plan.read, plan.read), plan.read, {})
        plan = plan.before or plan
    return total


def _search(sheet: Sheet, requests: Sequence[Sent]) -> _Plan:
    pairs = list(pairwise(requests))
    pauses = [0.0, *(sent.at - last.at for last, sent in pairs)]
    events = [True, *(_is_event(sheet, last, sent) for last, sent in pairs), True]
    marks = {sent.shared for last, sent in pairs if sent.shared < last.prompt}
    marks |= {sheet.tier} if sheet.tier else set()
    plans = [_Plan(0.0, None, 0, 0, 0, 0)]
    for at, (sent, pause) in enumerate(zip(requests, pauses, strict=True)):
        if any(events[max(0, at - 1) : at + 2]):
            plans = _undominated([new for old in plans for new in _choices(sheet, old, sent, pause, marks)])
        else:
            plans = [_carry_on(sheet, plan, sent) for plan in plans]
    return min(plans, key=lambda plan: plan.dollars)


def _is_event(sheet: Sheet, last: Sent, sent: Sent) -> bool:
    """A pause that outlasts the short lifetime, a new prefix, another price, or nothing new to write."""
    return (
        sent.at - last.at > SECONDS[sheet.shortest]
        or reusable(sheet, sent) < last.prompt
        or sheet.rates(sent.prompt) != sheet.rates(last.prompt)
        or last.prompt == last.shared
    )


def _choices(sheet: Sheet, plan: _Plan, sent: Sent, pause: float, marks: set[int]) -> Iterator[_Plan]:
    short, long = (max(0, math.ceil(pause / SECONDS[lifetime]) - 1) for lifetime in sheet.write)
    most = min(plan.whole, reusable(sheet, sent))

    def sizes(low: int, high: int, *others: int) -> list[int]:
        inner = (size for size in (*marks, *others, high) if max(low, sheet.min_cached) <= size <= high)
        return sorted({low, *inner})

    for read in sizes(0, most, plan.head):
        refreshes = (short if read > plan.head else long) if read else 0
        ends = sizes(read, sent.prompt) if is_cached(sheet, sent) else [read]
        if read > plan.head:
            caches = [(plan.head, whole) for whole in ends]
        else:
            caches = list(combinations_with_replacement(ends, 2))
        for head, whole in caches:
            yield _extend(sheet, plan, sent, refreshes, read, head, whole)


def _carry_on(sheet: Sheet, plan: _Plan, sent: Sent) -> _Plan:
    """Read everything cached, and write the rest with the previous request's lifetime."""
    head = sent.prompt if plan.head == plan.whole > 0 else plan.head
    return _extend(sheet, plan, sent, 0, plan.whole, head, sent.prompt)


def _extend(sheet: Sheet, plan: _Plan, sent: Sent, refreshes: int, read: int, head: int, whole: int) -> _Plan:
    waiting = refreshes * read * sheet.read * sheet.rates(read)[0]
    asking = price(sheet, sent, read, _written(sheet, read, head, whole))
    return _Plan(plan.dollars + waiting + asking, plan, refreshes, read, head, whole)


def _written(sheet: Sheet, read: int, head: int, whole: int) -> dict[str, int]:
    short, long = sheet.write
    return {long: max(0, head - read), short: whole - max(head, read)}


def _undominated(plans: list[_Plan]) -> list[_Plan]:
    kept: list[_Plan] = []
    for plan in sorted(plans, key=lambda plan: (plan.dollars, -plan.head, -plan.whole)):
        if not any(other.head >= plan.head and other.whole >= plan.whole for other in reversed(kept)):
            kept.append(plan)
    return kept
