"""What depends on the program's agents: typed answers, and an `agent_for` that raises."""

import pytest

import harness
import harness.temporal
from harness import aio
from harness.testing import ScriptedModel
from tests.temporal.kit import cluster, on_asyncio
from tests.temporal.test_outages import quick, until_done  # noqa: F401


@on_asyncio
async def test_a_client_that_is_given_the_output_type_parses_the_answer(address):
    agent = harness.Agent(ScriptedModel(["[1, 2]"]), output=list[int])
    async with cluster(address) as made, made.worker(lambda id: agent):
        typed = harness.temporal.Client(made.temporal, made.store, task_queue=made.queue, output=list[int])
        async with typed:
            await typed.send("s", "Count.")
            assert (await typed.wait("s")).output == [1, 2]


@on_asyncio
async def test_a_worker_gets_the_metadata_that_a_client_sends(address):
    agents = {"ann": harness.Agent(ScriptedModel(["Hello, Ann."]))}
    async with cluster(address) as made, made.worker(lambda id, metadata: agents[metadata["user"]]):
        await made.client.send("s", "Hi.", metadata={"user": "ann"})
        assert (await made.client.wait("s")).text == "Hello, Ann."
        with pytest.raises(harness.InputError, match="never changes"):
            await made.client.send("s", "Mine.", metadata={"user": "bob"})


@on_asyncio
async def test_an_agent_for_that_raises_is_tried_again_with_a_back_off(address):
    async with cluster(address) as made:
        async with aio.Host(made.store, lambda id: made.agent, detach_timeout=0) as host:
            await host.send("s", "block")
            await made.started.wait()
        calls = []

        def agent_for(session_id):
            calls.append(session_id)
            if len(calls) <= 2:
                raise KeyError(session_id)
            return made.agent

        made.go.set()
        async with made.worker(agent_for):
            with pytest.raises(harness.ServiceUnavailable, match="a worker raised KeyError"):
                await made.client.wait("s")
            await until_done(made.store)
