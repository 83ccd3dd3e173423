"""A researcher's own tools in the simulator, judged by the recovery that they declare."""

import json

import pytest
import trio

import harness
from harness.protocols import Outcome, ToolSpec, Work
from harness.testing import OwnTool, Plan, Simulator, effect


def charging(*, idempotent, keyed):
    def tools():
        charged = set()

        async def charge(cents: int, context: harness.ToolContext) -> str:
            """Charge the card."""
            await trio.sleep(1)
            if not cents:
                raise ValueError("there is nothing to charge")
            if not (keyed and context.key in charged):
                charged.add(context.key)
                effect("charge")
            return f"Charged {cents}."

        return [OwnTool(harness.tool(charge, idempotent=idempotent), [{"cents": 5}, {"cents": 0}, {}])]

    return tools


class Launch:
    """It re-attaches by a file in its directory."""

    spec, type, version, recovery = ToolSpec("launch", "Launch.", {"type": "object"}), "launch", 1, "reattach"

    def __init__(self, *, heeds_site=True):
        self.executor, self.heeds_site = self, heeds_site

    def translate(self, arguments):
        return Work({"rocket": 1})

    async def run(self, job):
        if not job.directory.exists():
            if job.canceled.is_set():
                return Outcome("canceled")
            if self.heeds_site and not job.at_site:
                return Outcome.of("failed", "It may have been launched.")
            job.directory.mkdir(parents=True)
            effect("launch")
        with trio.move_on_after(2):
            await job.canceled.wait()
            return Outcome("canceled")
        return Outcome.of("completed", "In orbit.")


def plan_of(tool, *faults, **arguments):
    life = {"steps": [{"do": "send"}], "faults": faults}
    answer = {"calls": [{"tool": tool, "arguments": json.dumps(arguments)}]}
    return Plan.from_json(json.dumps({"version": 1, "lives": [life], "answers": [answer]}))


def told(trace):
    return list(trace.evidence["main"].requests)[-1].items[-1].text


@pytest.mark.parametrize(
    ("idempotent", "keyed", "result"), [(False, False, "Outcome unknown"), (True, True, "Charged 5.")]
)
def test_a_function_that_keeps_its_word_has_one_effect_across_a_crash(idempotent, keyed, result):
    simulator = Simulator(tools=charging(idempotent=idempotent, keyed=keyed))
    trace = simulator.check(plan_of("charge", {"at": "finish"}, cents=5))
    assert trace.timeline().count("charge c1 has the effect 'charge'") == 1
    assert told(trace).startswith(result)


def test_a_function_that_is_wrongly_declared_idempotent_is_caught():
    simulator = Simulator(tools=charging(idempotent=True, keyed=False))
    (breach,) = simulator.run(plan_of("charge", {"at": "finish"}, cents=5)).breaches
    assert breach.message == "call c1 declares the recovery 'repeat', and had the effect 'charge' 2 times"


@pytest.mark.parametrize(("kind", "result"), [("kill", "In orbit."), ("power", "may have been launched")])
def test_an_executor_finds_its_evidence_unless_the_power_went(kind, result):
    plan = plan_of("launch", {"at": "finish", "kind": kind})
    assert result in told(Simulator(tools=lambda: [OwnTool(Launch())]).check(plan))
    careless = Simulator(tools=lambda: [OwnTool(Launch(heeds_site=False))]).run(plan)
    assert [each.guarantee for each in careless.breaches] == ["recovery_holds"] * (kind == "power")


def test_a_sync_function_runs_without_a_thread_and_keeps_its_options():
    @harness.tool(name="total", needs_approval=True)
    def add(a: int, b: int = 2) -> int:
        """Add."""
        effect("added")
        return a + b + trio.lowlevel.in_trio_task()

    trace = Simulator(tools=lambda: [OwnTool(add)]).check(plan_of("total", a=39))
    assert "call c1 needs_approval" in trace.timeline()
    assert told(trace) == "42"
    assert add(1) == 3  # Outside a simulation, `effect` does nothing.


def test_random_plans_call_your_tools_and_repeat_exactly():
    simulator = Simulator(tools=lambda: [*charging(idempotent=True, keyed=True)(), OwnTool(Launch())])
    timelines = [simulator.check(simulator.random_plan(number)).timeline() for number in range(12)]
    assert all(f"has the effect '{name}'" in "".join(timelines) for name in ("charge", "launch"))
    assert simulator.run(simulator.random_plan(11)).timeline() == timelines[11]


def lookup() -> None:
    """Look."""


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([OwnTool(Launch())], "a function that returns"),
        (lambda: [Launch()], "list of OwnTool"),
        (lambda: [OwnTool(lookup)], "another name"),
        (lambda: [OwnTool(Launch(), {"a": 1})], "list of one or more dicts"),
    ],
)
def test_tools_that_cannot_be_used_are_refused_with_the_cause(tools, cause):
    with pytest.raises(harness.ConfigError, match=cause):
        Simulator(tools=tools)
