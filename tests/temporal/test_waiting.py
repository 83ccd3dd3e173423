"""Calls that wait, through a real Temporal server."""

import asyncio

import pytest

import harness
from harness.testing import ScriptedModel, call
from tests.temporal.kit import cluster, on_asyncio


@on_asyncio
async def test_the_client_completes_a_call_once_and_sleeps_end_by_themselves(address):
    def order():
        return harness.Wait("the supplier", 3600)

    def nap():
        return harness.Sleep(1)

    model = ScriptedModel([call("order"), call("nap"), call("nap"), "Done."])
    agent = harness.Agent(model, tools=[order, nap])
    async with cluster(address) as c, c.worker(lambda _: agent):
        await c.client.send("a", "Order.")
        key = (await c.client.wait("a")).waiting[0].key
        assert [await c.client.complete(key, "shipped") for _ in range(2)] == [True, False]
        with pytest.raises(harness.InputError):
            await c.client.complete(key, "lost")
        while len(model.requests) < 4:
            await asyncio.sleep(0.05)
        assert (await c.client.wait("a")).status == "done"
    assert model.requests[1].items[-1].text == "shipped"
    assert all("The sleep is over" in request.items[-1].text for request in model.requests[2:])


@on_asyncio
async def test_a_deadline_passes_on_another_worker_while_a_call_needs_approval(address):
    def order():
        return harness.Wait("the supplier", 2)

    @harness.tool(needs_approval=True)
    def pay():
        return "paid"

    model = ScriptedModel([[call("order"), call("pay")], "No word from the supplier."])
    agent = harness.Agent(model, tools=[order, pay])
    async with cluster(address) as c:
        async with c.worker(lambda _: agent):
            await c.client.send("a", "Order.")
            assert (await c.client.wait("a")).status == "needs_approval"
        async with c.worker(lambda _: agent):
            while (await c.client.wait("a")).waiting:
                await asyncio.sleep(0.05)
            assert (await c.client.wait("a")).status == "needs_approval"
