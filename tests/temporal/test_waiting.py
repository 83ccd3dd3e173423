"""Calls that wait, through a real Temporal server."""

import asyncio

import pytest

import harness
from harness.testing import ScriptedModel, call
from tests.temporal.kit import cluster, on_asyncio


@on_asyncio
async def test_the_client_completes_a_call_once_and_its_resume_ends_a_sleep_that_is_due(address):
    def order():
        return harness.Wait("the supplier", 3600)

    def nap():
        return harness.Sleep(1)

    model = ScriptedModel([call("order"), call("nap"), "Done."])
    agent = harness.Agent(model, tools=[order, nap])
    async with cluster(address) as c, c.worker(lambda _: agent):
        await c.client.send("a", "Order.")
        key = (await c.client.wait("a")).waiting[0].key
        assert [await c.client.complete(key, "shipped") for _ in range(2)] == [True, False]
        with pytest.raises(harness.InputError):
            await c.client.complete(key, "lost")
        await c.client.wait("a")
        await asyncio.sleep(1)
        await c.client.resume("a")
        await c.workflow("a").result()
        assert (await c.client.wait("a")).status == "done"
    assert model.requests[1].items[-1].text == "shipped"
    assert "The sleep is over" in model.requests[2].items[-1].text
