"""Varies a drawn plan in what decisions turn on: prices, bills, retry hints, odd calls and long sessions."""

from random import Random
from typing import Any

from attrs import evolve

from harness.testing.simulator.plan import Life, Plan, PlannedAnswer, PlannedCall, Step

_ARGUMENTS = (" ", "[1]", '{"a": [1e999]}', '{"name": "a skill"}', '{"offset": -1}', '{"item": 1}')
_SETTINGS: dict[str, tuple[object, ...]] = {
    "effort": ("low",),
    "max_output_tokens": (4000,),
    "max_result_tokens": (100, 1000),
    "retry_timeout": (20, 60),
    "keep_background": (True,),
}


def varied(plan: Plan, random: Random) -> Plan:
    def one(*choices: Any) -> Any:
        return random.choice(choices)

    def rarely(usual: Any, *others: Any) -> Any:
        return one(*others) if random.random() < 0.15 else usual

    def call(each: PlannedCall) -> PlannedCall:
        if random.random() < 0.05:
            return PlannedCall(one("lookup", "LookUp", "SkillUse", "Recall"), arguments=one(*_ARGUMENTS))
        gives = rarely("text", "nothing", "marks", "documents")
        return evolve(each, gives=gives, light=rarely(False, True))

    def answer(each: PlannedAnswer) -> PlannedAnswer:
        return evolve(
            each,
            calls=tuple(map(call, each.calls)),
            says=rarely(each.says, "remark") if each.says == "text" else each.says,
            bill=rarely("priced", "unpriced", "unreported"),
            retry_after=rarely(None, 0, 4, 12) if each.fails else None,
            unreachable=bool(each.fails) and rarely(False, True),
        )

    def life(each: Life) -> Life:
        steps = (
            evolve(s, marks=rarely(False, True), n=one(1, 2) if s.do == "configure" else s.n)
            for s in each.steps
        )
        return evolve(each, steps=tuple(steps))

    if random.random() < 0.5:
        return plan
    plan = evolve(
        plan,
        lives=tuple(map(life, plan.lives)),
        answers=tuple(map(answer, plan.answers)),
        prices=one("unknown", "hourly", "hourly", "stepped"),
        settings={name: one(*values) for name, values in _SETTINGS.items() if rarely(False, True)}
        | plan.settings,
    )
    if plan.is_service or plan.window < 100_000 or random.random() > 0.08:
        return plan
    # A session that is long and large enough for masking, summaries and an hour's cache to pay.
    work = (
        PlannedAnswer(
            (PlannedCall("lookup", takes=one(0, 1, 280), size=one(0, 140, 2500, 6000)),) * one(0, 1, 1, 1),
            size=one(0, 0, 4000),
            misses=rarely(False, True),
        )
        for _ in range(14)
    )
    later = (Life((Step("send", n=n),), downtime=one(0, 400, 4000)) for n in (6, 7, 8))
    keeps = {"keep_turns": one(1, 2, 5), "keep_tokens": one(1000, 5000)}
    return evolve(
        plan, lives=(*plan.lives, *later), answers=(*plan.answers, *work), settings=keeps | plan.settings
    )
