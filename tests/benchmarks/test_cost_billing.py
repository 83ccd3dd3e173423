import math
import random
from functools import cache

import pytest
from attrs import evolve

from benchmarks.cost import hindsight
from benchmarks.cost.sheets import SHEETS
from harness import Usage
from harness.cost.billing import Sent, Trace, bill
from harness.cost.sheets import SECONDS, WINDOW, Sheet
from harness.llm.prices import look_up

SHEET = Sheet(model="anthropic/claude-x", input=10, read=1, write={"5m": 12.5, "1h": 20}, output=50)


def trace(*times, purposes=None):
    """Requests of 2,000 tokens, then 3,000, and so on."""
    purposes = purposes or ["work"] * len(times)
    requests, prompt = [], 0
    for at, purpose in zip(times, purposes, strict=True):
        shared, prompt = prompt, prompt + (0 if purpose == "refresh" else 1000 if prompt else 2000)
        requests.append(Sent(at, purpose, prompt, shared))
    return Trace(requests, times[-1])


@pytest.mark.parametrize("sheet", SHEETS, ids=lambda sheet: sheet.name)
async def test_each_sheet_is_the_one_that_genai_prices_lists(sheet):
    listing = await look_up(sheet.name, provider=sheet.model.partition("/")[0])
    assert listing.window >= WINDOW
    for prompt in (1000, 272_000, 272_001, 900_000):
        listed, (rate, reply_rate) = listing.prices(prompt), (1e6 * each for each in sheet.rates(prompt))
        ours = sheet.input * rate, sheet.read * rate, sheet.write[sheet.shortest] * rate
        assert (listed.input, listed.cached, listed.cache_write) == pytest.approx(ours)
        assert listed.output == pytest.approx(sheet.output * reply_rate)
        assert listed.cache_write_1h == sheet.write.get("1h")


def test_a_request_reads_what_is_live_and_writes_the_rest():
    total = bill(trace(0, 300, 601), SHEET, "5m")
    assert total.usage == Usage(cached=2000, cache_write=2000 + 1000 + 4000)
    assert total.dollars == pytest.approx((2000 * 1 + 7000 * 12.5) / 1e6)
    assert bill(trace(0, 300, 601), SHEET, "1h").dollars == pytest.approx((5000 * 1 + 4000 * 20) / 1e6)


def test_a_short_prompt_is_not_cached_and_reasoning_costs_as_output():
    total = bill(Trace([Sent(0, "work", 1000, 0, 30, 10), Sent(1, "work", 1100, 1000)], 1), SHEET, "5m")
    assert total.usage == Usage(input=1000, cache_write=1100, output=20, reasoning=10)
    assert total.dollars == pytest.approx((1000 * 10 + 1100 * 12.5 + 30 * 50) / 1e6)


@pytest.mark.parametrize(("back_at", "kind"), [(800, "refresh"), (900, "wasted refresh")])
def test_refreshes_are_paid_for_and_wasted_if_the_entry_dies_anyway(back_at, kind):
    total = bill(trace(0, 285, 570, back_at, purposes=["work", "refresh", "refresh", "work"]), SHEET, "5m")
    assert total.spent_on.keys() == {"work", kind}
    assert total.spent_on[kind] == pytest.approx(2 * 2000 / 1e6)


@pytest.mark.parametrize(
    ("pause", "micro_dollars"),
    [
        (10, 2000 * 12.5 + 2000 + 1000 * 10),
        (700, 2000 * 12.5 + 3 * 2000 + 1000 * 10),
        (3000, 2000 * 10 + 3000 * 10),
    ],
    ids=["read", "refreshed twice", "never written"],
)
def test_hindsight_on_two_requests(pause, micro_dollars):
    assert hindsight.best(trace(0, pause), SHEET).dollars == pytest.approx(micro_dollars / 1e6)


def test_hindsight_buys_the_hour_only_for_what_precedes_the_pauses():
    total = hindsight.best(trace(0, 1, 3000, 6000, 6001, 6002), SHEET)
    read = 2000 + 3000 + 4000 + 5000 + 6000
    assert total.dollars == pytest.approx((4000 * 20 + 2000 * 12.5 + 1000 * 10 + read) / 1e6)
    assert total.usage == Usage(input=1000, cached=read, cache_write=6000)


def exhaustive(requests, sheet):
    """Tries every token position for what is read, what lives long, and what is written at all."""
    (short, cheap), (long, dear) = sheet.write.items()

    def sizes(low, high):
        return [size for size in range(low, high + 1) if size == 0 or size >= sheet.min_cached]

    @cache
    def rest(at, head, whole):
        if at == len(requests):
            return 0
        sent, costs = requests[at], []
        pause = sent.at - requests[max(0, at - 1)].at
        for read in sizes(0, min(whole, sent.shared)):
            refreshes = max(0, math.ceil(pause / SECONDS[short if read > head else long]) - 1)
            waiting = refreshes * read * sheet.read * sheet.rates(read)[0]
            for end in sizes(read, sent.prompt):
                for lasting in sizes(read, end) if read <= head else [read]:
                    asking = read * sheet.read + (lasting - read) * dear + (end - lasting) * cheap
                    asking = (asking + (sent.prompt - end) * sheet.input) * sheet.rates(sent.prompt)[0]
                    costs.append(waiting + asking + rest(at + 1, lasting if read <= head else head, end))
        return min(costs)

    return rest(0, 0, 0)


def tiny(rng, sheet):
    short, long = (SECONDS[lifetime] for lifetime in sheet.write)
    pauses = [short, short + 1, 3 * short, long / 2, long, 3 * long, 15 * long, 60 * long]
    fixed, calm = rng.randint(1, 3), rng.random()
    requests = [Sent(0, "work", fixed + rng.randint(0, 2), 0)]
    for _ in range(rng.randint(0, 12)):
        last = requests[-1]
        shared = fixed if last.prompt > 8 or rng.random() < 0.05 else last.prompt
        pause = 1 if rng.random() < calm else rng.choice(pauses)
        requests.append(Sent(last.at + pause, "work", shared + rng.randint(0, 2), shared))
    return requests


def check_hindsight(seed):
    rng = random.Random(seed)
    sheet = evolve(rng.choice(SHEETS), min_cached=rng.choice([1, 1, 3]), tier=rng.choice([None, 5]))
    requests = tiny(rng, sheet)
    found = hindsight.best(Trace(requests, 0), sheet).dollars
    assert found == pytest.approx(exhaustive(requests, sheet), rel=1e-9), seed


def test_hindsight_equals_an_exhaustive_search():
    for seed in range(120):
        check_hindsight(seed)
