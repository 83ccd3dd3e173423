"""Each request is charged to one message."""

import trio

import harness
from harness.protocols import Failure, Reply, Text
from harness.testing import ScriptedModel, call


def reply(tokens, part="Done."):
    return Reply((Text(part) if isinstance(part, str) else part,), usage=harness.Usage(tokens), cost=tokens)


async def test_a_message_pays_for_its_retries_and_the_totals_go_on(autojump_clock):
    billed = Failure("retryable", "cut off", billable=True, usage=harness.Usage(20), cost=20)
    agent = harness.Agent(ScriptedModel([reply(1), billed, reply(300)]), store=harness.MemoryStore())
    await agent.run("One.", session="s", input_id="1")
    second = await agent.run("Two.", session="s")
    first = await agent.run("One.", session="s", input_id="1")
    assert (second.message_usage.input, second.message_cost, second.cost) == (320, 320, 321)
    assert (first.message_usage.input, first.message_cost, first.cost) == (1, 1, 321)


async def test_a_request_and_a_subagent_that_outlast_the_next_message_stay_with_their_own(autojump_clock):
    child = harness.Agent(ScriptedModel([reply(20)], delay=100), store=harness.MemoryStore())
    model = ScriptedModel([reply(1, call("ask", task="Look.")), reply(300), reply(4000)], delay=2)
    tools = [child.as_tool("ask", "Asks.")]
    async with harness.Agent(model, tools=tools, store=harness.MemoryStore()).open() as session:
        await session.send("One.", input_id="1")
        await trio.sleep(1)
        await session.send("Two.", input_id="2")
        first, second = await session.wait(input_id="1"), await session.wait(input_id="2")
    assert (first.message_cost, second.message_cost, second.cost) == (21, 4300, 4321)


async def test_an_unpriced_message_leaves_the_next_ones_cost_known(autojump_clock):
    agent = harness.Agent(ScriptedModel(["Unpriced.", reply(5)]), store=harness.MemoryStore())
    assert (await agent.run("One.", session="s")).message_cost is None
    second = await agent.run("Two.", session="s")
    assert (second.message_cost, second.cost) == (5, None)
