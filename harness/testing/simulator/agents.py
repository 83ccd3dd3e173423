"""Builds the agent of each life in a simulation, from the plan and the simulated parts."""

from typing import Any, get_args

from attrs import define, field, frozen

from harness import errors
from harness.actors.inbox import SeenIds
from harness.agent import Agent
from harness.limited import LimitedModel
from harness.operations.local import LocalOperations
from harness.protocols import Store, Tool
from harness.records.inputs import Input
from harness.records.settings import Settings
from harness.testing.checkers.observations import (
    Configured,
)
from harness.testing.server.blocks import Wire
from harness.testing.simulator.hooks import HOOKS
from harness.testing.simulator.model import Script, SimulatedModel
from harness.testing.simulator.outside import (
    RECOVERIES,
    Machine,
    SimulatedTool,
    ToolServer,
)
from harness.testing.simulator.plan import Life
from harness.testing.simulator.worker import SimulatedWorker
from harness.testing.simulator.world import World

DEFAULTS: dict[str, Any] = {"operation_timeout": 900}
"""A call that never ends then meets one heartbeat, and not five."""
REFUSED = "refused"
_NO_BUDGETS: dict[str, Any] = {"max_turns": None, "max_cost": None, "max_time": None}


@frozen
class Count:
    """A typed answer."""

    count: int


class _Strict(SeenIds):
    def admit(self, item: Input) -> bool:
        if item.id == REFUSED:
            raise errors.InputError("the inbox refuses it")
        return super().admit(item)


@define
class Agents:
    world: World
    parts: dict[str, Any]
    """More arguments for `Agent`."""
    script: Script
    machine: Machine
    worker: SimulatedWorker | None
    own_tools: list[Tool] = field(factory=list)

    def of(self, life: Life, store: Store) -> Agent:
        world, plan = self.world, self.world.plan
        settings = DEFAULTS | plan.settings | life.settings | (_NO_BUDGETS if world.recovering else {})
        tools: list[Any] = [SimulatedTool(self.machine, name) for name in RECOVERIES]
        if any(each.of == "tools" for each in plan.outages):
            tools = [ToolServer(world, each) if each.type == "lookup" else each for each in tools]
        tools = plain = [*tools, *self.own_tools]
        model = SimulatedModel(self.script, plan.model)
        shared: dict[str, Any] = {
            "model": LimitedModel(model, plan.max_concurrent) if plan.max_concurrent else model,
            "fallbacks": [SimulatedModel(self.script, wire, n) for n, wire in enumerate(plan.fallbacks, 1)],
            "instructions": life.instructions,
            "workspace": "/",
            "store": store,
            "settings": Settings(**settings),
            "operations": self.worker.client() if self.worker else LocalOperations(self.machine),
            "sources": None if plan.is_service else world,
            **self.parts,
        }
        if any(step.refused for step in life.steps):
            shared["inbox"] = shared.get("inbox") or _Strict
        if any(call.tool == "agent" for answer in plan.answers for call in answer.calls):
            for _ in range(2):  # A child, and a grandchild.
                child = Agent(tools=tools, **shared).as_tool(
                    "agent", "Simulated.", needs_approval=lambda given: "approval" in str(given["task"])
                )
                tools = [*plain, child]
        agent = Agent(
            tools=tools, output=Count if plan.typed else None, **shared, **(HOOKS if plan.hooks else {})
        )
        self._declare(life, agent)
        return agent

    def _declare(self, life: Life, agent: Agent) -> None:
        """Tell the checkers what this process's decisions depend on."""
        config, plan = agent.config, self.world.plan
        models = [SimulatedModel(self.script, wire) for wire in get_args(Wire)]
        models += (SimulatedModel(self.script, wire, n) for n, wire in enumerate(plan.fallbacks, 1))
        self.world.see(
            Configured,
            instructions=life.instructions,
            settings=config.settings,
            models={each.name: each.info for each in models},
            fallbacks=config.fallbacks,
            tools={tool.spec.name: tool for tool in config.local_tools},
            answer_problem=config.output and config.output.problem,
            own_wake_policy=self.parts.get("wake_policy") is not None,
            limited=plan.max_concurrent is not None,
        )
