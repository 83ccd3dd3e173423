"""What a type checker infers. `test_static_types.py` checks this file; nothing runs it."""

from dataclasses import dataclass
from typing import Any, Literal, assert_type

import harness
import harness.aio
from harness import Agent, Result, ToolContext


@dataclass
class Yes:
    reason: str


@dataclass
class No:
    code: int


async def the_output_type_reaches_the_result() -> None:
    agent = Agent(output=Yes)
    assert_type(agent.run_sync("Go"), Result[Yes])
    assert_type((await agent.run("Go")).output, Yes | None)
    assert_type(await harness.aio.run(agent, "Go"), Result[Yes])
    async with agent.open() as session:
        assert_type(await session.wait(), Result[Yes])
        assert_type(session.stream("Go").result, Result[Yes])
        assert_type(await session.stop(), Result[Yes])
    async with harness.aio.open(agent) as bridged:
        assert_type(await bridged.wait(input_id="a"), Result[Yes])
    async with harness.Host("sessions", lambda session_id: agent) as host:
        assert_type(await host.wait("s"), Result[Yes])
    async with harness.aio.Host("sessions", lambda session_id: agent) as bridged_host:
        assert_type(await bridged_host.wait("s"), Result[Yes])


def other_forms_of_output() -> None:
    assert_type(Agent(output=list[Yes]).run_sync("Go"), Result[list[Yes]])
    assert_type(Agent(output=Yes | No).run_sync("Go"), Result[Yes | No])
    assert_type(Agent(output={"type": "object"}).run_sync("Go"), Result[Any])
    assert_type(Agent().run_sync("Go"), Result[Any])


def bare_names_take_any_type(
    agent: Agent[Yes], context: ToolContext[Yes]
) -> tuple[Agent, Result, ToolContext]:
    assert_type(context.deps, Yes)
    return agent, agent.run_sync("Go"), context


class Shop:
    @harness.tool(idempotent=True)
    def price(self, item: str) -> int:
        return len(item)


assert_type(Shop().price("tea"), int)


async def events_narrow_by_their_type(session: harness.Session) -> None:
    async for event in session.events():
        if event.type == "tool_call_status":
            assert_type(event.record.final, bool)
            assert_type(event.seq, int)
        elif event.type == "progress":
            assert_type(event.record, None)
            assert_type(event.type, Literal["progress"])
