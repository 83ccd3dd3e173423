"""The least that some requests can cost if every pause is known beforehand.

Each request chooses the lifetime of what it writes, and each pause chooses what to keep alive with the fewest
refreshes. A token lives as long as it was paid for, and long-lived tokens must precede short-lived ones. So the
cache is a long-lived head and a short-lived tail, and a shortest path over the head's size finds the optimum.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.cost.billing import Sent, Total, Trace, is_cached, price, reusable
from benchmarks.cost.sheets import SECONDS, Sheet


class _Plan(NamedTuple):
    """The last choices of a way to send the requests so far."""

    dollars: float
    before: "_Plan | None"
    refreshes: int
    cached: int
    lifetime: str


def best(trace: Trace, sheet: Sheet, *, lifetimes: tuple[str, ...] = ()) -> Total:
    """`lifetimes` narrows the choice."""
    requests = trace.without_refreshes().requests
    short, long = sheet.write
    plans = {0: _Plan(0.0, None, 0, 0, "")}
    previous, unsettled = None, 0
    for sent in requests:
        pause = sent.at - previous.at if previous else 0.0
        # Tokens that are written between the same two events share one fate, so one choice serves them all.
        unsettled = 2 if _is_event(sheet, previous, sent) else unsettled - 1
        following: dict[int, _Plan] = {}
        for head, plan in plans.items():
            head = min(head, reusable(sheet, sent))
            for cached, refreshes in _ways_to_wait(sheet, head, reusable(sheet, sent), pause):
                paid = plan.dollars + refreshes * _refresh_cost(sheet, cached)
                for lifetime in (lifetimes or (short, long)) if unsettled > 0 else (plan.lifetime,):
                    if lifetime == long and cached > head:
                        continue
                    grown = sent.prompt * is_cached(sheet, sent) if lifetime == long else min(head, cached)
                    dollars = paid + price(sheet, sent, cached, lifetime)[1]
                    if grown not in following or dollars < following[grown].dollars:
                        following[grown] = _Plan(dollars, plan, refreshes, cached, lifetime)
        plans, previous = following, sent

    total, chosen = Total(seconds=trace.seconds), min(plans.values(), key=lambda plan: plan.dollars)
    for sent in reversed(requests):
        total.charge(sheet, sent, chosen.cached, chosen.lifetime)
        for _ in range(chosen.refreshes):
            total.charge(sheet, Sent(0, "refresh", chosen.cached, chosen.cached), chosen.cached, short)
        chosen = chosen.before or chosen
    return total


def _is_event(sheet: Sheet, previous: Sent | None, sent: Sent) -> bool:
    """A pause that outlasts the short lifetime, a new prefix, or another price."""
    return (
        previous is None
        or sent.at - previous.at > SECONDS[sheet.shortest]
        or reusable(sheet, sent) < previous.prompt
        or sheet.rates(sent.prompt) != sheet.rates(previous.prompt)
    )


def _ways_to_wait(sheet: Sheet, head: int, whole: int, pause: float) -> Iterator[tuple[int, int]]:
    """How many tokens are cached after a pause, and the refreshes that this takes."""
    short, long = (max(0, math.ceil(pause / SECONDS[lifetime]) - 1) for lifetime in sheet.write)
    yield whole, short if whole > head else long * bool(whole)
    if short:
        yield head, long * bool(head)
    if long:
        yield 0, 0


def _refresh_cost(sheet: Sheet, tokens: int) -> float:
    return tokens * sheet.read * sheet.rates(tokens)[0]
