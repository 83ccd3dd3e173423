"""Adds to a drawn plan the mishaps that need something else in it: a budget, a long call, a subagent."""

from typing import TYPE_CHECKING

from attrs import evolve

from harness.testing.simulator.plan import Fault, Life, Outage, Plan, PlannedAnswer, PlannedCall, Step

if TYPE_CHECKING:
    from harness.testing.simulator.draw import Draw

_OUTAGES = ((0.5, 20), (1, 20), (0.5, 400), (200, 1000))
"""When each begins, and how long it lasts: past the quick retries, past all of them, and over a heartbeat."""


def with_mishaps(draw: "Draw", plan: Plan, *, service: bool) -> Plan:
    answers = [evolve(each, calls=tuple(_call(draw, call) for call in each.calls)) for each in plan.answers]
    lives = [_life(draw, life) for life in plan.lives]
    if draw.chance(0.2, "typed"):
        lives.append(Life(errand="retype"))
    outages = (Outage("provider", *draw.one(_OUTAGES)),) if draw.chance(0.3, "model") and not service else ()
    if outages and outages[0].at > 100:
        answers.insert(0, PlannedAnswer((PlannedCall(takes=700),)))
    return evolve(plan, lives=tuple(lives), answers=tuple(answers), outages=outages)


def _call(draw: "Draw", call: PlannedCall) -> PlannedCall:
    if call.tool in ("lookup", "action") and draw.chance(0.2, "bad_calls"):
        return evolve(call, ends="raises") if draw.chance(0.5) else evolve(call, unstorable=True)
    return call


def _life(draw: "Draw", life: Life) -> Life:
    if life.errand:
        return life
    if "max_cost" in life.settings and draw.chance(0.5):
        return evolve(life, steps=(*life.steps, Step("configure", draw.time(), refused=True)))
    if draw.chance(0.15, "agents"):  # Only a subagent is sent a "task", or reports usage.
        return evolve(life, faults=(*life.faults, Fault(draw.one(("write:task", "sync:task")), 2, "error")))
    return life
