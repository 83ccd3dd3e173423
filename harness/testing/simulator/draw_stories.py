"""Opens some drawn plans with a chain of events that independent draws almost never make.

The rest of the plan stays, so that each story meets other steps, settings and faults.
"""

from random import Random

from attrs import evolve

from harness.testing.simulator.plan import Fault, Life, Outage, Part, Plan, PlannedAnswer, PlannedCall, Step

SHARE = 0.12


def with_story(plan: Plan) -> Plan:
    if (random := Random(plan.seed)).random() >= SHARE:
        return plan
    stories = (_start_in_an_outage,) if plan.is_service else _FOR_ONE_PROCESS
    return random.choice(stories)(plan, random)


def _long_call(plan: Plan, random: Random) -> Plan:
    """A call outlasts several heartbeats, and the provider may be down for one."""
    return evolve(
        plan,
        lives=(Life((Step("send"),)), *plan.lives),
        answers=(PlannedAnswer((PlannedCall(takes=850),)), *plan.answers),
        settings=plan.settings | {"heartbeat": 150, "retry_timeout": 60},
        outages=random.choice(((), (Outage("provider", 100, 200),))),
    )


def _crash_loop(plan: Plan, random: Random) -> Plan:
    """Process after process pays for a reply and fails to store it."""
    fault = Fault("write:model_response", kind=random.choice(("kill", "full")))
    life = Life((Step("send"),), (fault,), settings={"max_turns": random.choice((1, 2))})
    return evolve(plan, lives=(*[life] * 4, *plan.lives), answers=(*[PlannedAnswer()] * 3, *plan.answers))


def _delegation(plan: Plan, random: Random) -> Plan:
    """A subagent's command runs, and then its log fails or the process is gone for longer than a timeout."""
    fault = random.choice((Fault("start"), Fault("write:closed", kind="error")))
    work = PlannedAnswer((PlannedCall("agent"),)), PlannedAnswer((PlannedCall(takes=2),))
    lives = Life((Step("send"),), (fault,)), evolve(plan.lives[0], downtime=1000), *plan.lives[1:]
    return evolve(plan, lives=lives, answers=(*work, *plan.answers))


def _no_answer(plan: Plan, random: Random) -> Plan:
    """A remark and a call are followed by a reply that is no answer."""
    last = PlannedAnswer(says=random.choice(("nothing", "refusal", "call_as_text")))
    return evolve(plan, answers=(PlannedAnswer((PlannedCall(),)), last, *plan.answers))


def _start_in_an_outage(plan: Plan, random: Random) -> Plan:
    """The first host dies at work, and the others find its session while something that they need is down."""
    first, second, *others = plan.lives
    first = evolve(first, steps=(Step("send"), Step("kill", 1.5)))
    second = evolve(second, steps=(*second.steps, *random.choice(((), (Step("stop", 2),)))))
    parts: tuple[Part, ...] = ("program", "tools", "worker" if plan.worker else "store")
    return evolve(
        plan,
        lives=(first, second, *others),
        answers=(PlannedAnswer((PlannedCall(takes=4),)), *plan.answers),
        outages=(*plan.outages, Outage(random.choice(parts), 1, random.choice((14, 22, 35)))),
    )


_FOR_ONE_PROCESS = (_long_call, _crash_loop, _delegation, _no_answer)
