"""Seeded workloads, drawn from the quantiles of 26 recorded sessions of Codex, Claude Code and Pi."""

import random
from bisect import bisect_right

from harness.cost.workload import Call, Reuse, Step, Workload

SEED, SESSIONS = 0, 24

_AT = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99, 0.999, 1)
QUANTILES = {
    "steps": (20, 29, 36, 55, 100, 276, 450, 480, 492, 493),
    "prompt_tokens": (1700, 4400, 16_000, 22_700, 32_800, 43_400, 60_000, 100_000, 120_000, 122_000),
    "output_tokens": (10, 69, 104, 197, 418, 891, 2140, 3900, 12_000, 22_700),
    "result_tokens": (4, 34, 53, 172, 653, 1940, 5460, 9770, 13_000, 16_800),
    "user_tokens": (1, 5, 12, 22, 43, 141, 457, 1380, 2200, 2330),
    "run_s": (0.001, 0.001, 0.007, 0.025, 0.46, 4.1, 25, 78, 550, 1490),
    "user_wait_s": (0.001, 0.1, 22, 69, 182, 593, 2190, 4320, 45_000, 56_700),
    "approval_s": (5, 10, 25, 90, 300, 800, 2200, 2450, 2550, 2560),
}
CALLS = {0: 351, 1: 2003, 2: 118, 3: 105, 4: 79, 5: 22, 6: 19, 7: 2, 8: 3}
"""How many recorded replies made each number of calls."""
APPROVALS = 0.025
"""The fraction of replies with calls that were followed by a wait for the user."""
QUOTING, QUOTE_AGES = 0.24, (3, 500)
"""The fraction of replies with calls that quote an item of over 3 steps ago, and the range of its age."""


def _draw(rng: random.Random, name: str) -> float:
    """The tails are heavy, so values between two quantiles are spread evenly in their logarithm."""
    at = rng.random()
    index = bisect_right(_AT, at)
    low, high = QUANTILES[name][index - 1 : index + 1]
    return round(float(low * (high / low) ** ((at - _AT[index - 1]) / (_AT[index] - _AT[index - 1]))), 3)


def session(rng: random.Random) -> Workload:
    steps: list[Step] = []
    for left in reversed(range(round(_draw(rng, "steps")))):
        wait, typed = 0.0, 0
        if steps and not steps[-1].calls:
            wait, typed = _draw(rng, "user_wait_s"), round(_draw(rng, "user_tokens"))
        elif steps and rng.random() < APPROVALS:
            wait = _draw(rng, "approval_s")
        output = round(_draw(rng, "output_tokens"))
        count = rng.choices(list(CALLS), list(CALLS.values()))[0] if left else 0
        calls = tuple(Call(_draw(rng, "run_s"), round(_draw(rng, "result_tokens"))) for _ in range(count))
        seconds = round(3.9 + output / 76, 3)
        steps.append(
            Step(user_wait_s=wait, user_tokens=typed, model_s=seconds, output_tokens=output, calls=calls)
        )
    return Workload(
        round(_draw(rng, "prompt_tokens")), tuple(steps), _reuse(random.Random(len(steps)), steps)
    )


def _reuse(rng: random.Random, steps: list[Step]) -> tuple[Reuse, ...]:
    (low, high), reuse = QUOTE_AGES, []
    for index, step in enumerate(steps):
        quotes: tuple[tuple[str], ...] = ()
        if step.calls and index > low and rng.random() < QUOTING:
            age = round(low * (min(high, index) / low) ** rng.random())
            quotes = ((f"{rng.choice('ra')}{index - age}.0",),)
        each = step.output_tokens * 2 // 3 // max(1, len(step.calls))
        reuse.append(Reuse(0, (each,) * len(step.calls), quotes))
    return tuple(reuse)


def generate(seed: int = SEED, sessions: int = SESSIONS) -> dict[str, Workload]:
    rng = random.Random(seed)
    return {f"generated-{number:02}": session(rng) for number in range(1, sessions + 1)}
