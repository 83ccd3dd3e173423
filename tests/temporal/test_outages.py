"""Temporal, a provider or a tool's server is away for a while."""

import asyncio
from contextlib import asynccontextmanager, closing, suppress

import pytest
import temporalio.client

import harness
import harness.temporal
from benchmarks.scale.fleet import until
from harness import aio
from harness.protocols import Failure
from harness.testing import ScriptedModel
from tests.temporal.kit import cluster, on_asyncio


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("harness.temporal.workflow.FIRST_PAUSE", 0.5)
    monkeypatch.setattr("harness.util.connections.CONNECT_TIMEOUT", 0)


async def until_done(store):
    """It asks the store, since `Client.wait` could itself resume the session."""

    async def done():
        return [info.closed for info in await aio.call(store.sessions)] == ["done"]

    await until(done)


class Gate:
    """A relay to Temporal that a test can shut."""

    def __init__(self, address):
        self.address, self.links, self.open = address, [], True

    async def relay(self, reader, writer):
        async def carry(reader, writer):
            with closing(writer), suppress(OSError):
                while data := await reader.read(2**16):
                    writer.write(data)

        if not self.open:
            return writer.close()
        self.links.append(writer)
        far_reader, far_writer = await asyncio.open_connection(*self.address.split(":"))
        return await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    def shut(self):
        self.open = False
        for link in self.links:
            link.close()


@on_asyncio
async def test_a_function_finishes_although_temporal_gave_its_worker_up(address):
    async def given_up():
        return any(
            each.attempt > 1 for each in (await c.workflow("s").describe()).raw_description.pending_activities
        )

    gate = Gate(address)
    with closing(await asyncio.start_server(gate.relay, "127.0.0.1", 0)) as server:
        gated = await temporalio.client.Client.connect(f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
        async with (
            cluster(address) as c,
            harness.temporal.Client(c.temporal, c.store, task_queue=c.queue, heartbeat_timeout=1) as client,
            harness.temporal.worker(gated, c.store, lambda id: c.agent, task_queue=c.queue, detach_timeout=0),
        ):
            await client.send("s", "block")
            await c.started.wait()
            gate.shut()
            async with c.worker():
                await until(given_up)
                gate.open = True
                await asyncio.sleep(3)
                c.go.set()
                result = await client.wait("s")
    assert (result.text, result.unknown, c.runs) == ("re: unblocked", (), 1)


@on_asyncio
async def test_a_parked_session_gives_its_error_and_then_resumes_by_itself(address):
    back = False

    def reply(request):
        return "Back." if back else Failure("retryable", "overloaded")

    agent = harness.Agent(ScriptedModel(reply), settings=harness.Settings(max_attempts=2))
    async with cluster(address) as c, c.worker(lambda id: agent):
        await c.client.send("s", "hello")
        with pytest.raises(harness.ModelError, match="overloaded"):
            await c.client.wait("s")
        await asyncio.sleep(1.5)
        back = True
        await until_done(c.store)
        await c.workflow("s").result()
        assert b"overloaded" not in await c.history_bytes("s")


@on_asyncio
async def test_a_stop_ends_the_workflow_of_a_parked_session(address, monkeypatch):
    monkeypatch.setattr("harness.temporal.workflow.FIRST_PAUSE", 300)
    model = ScriptedModel(lambda request: Failure("retryable", "overloaded"))
    agent = harness.Agent(model, settings=harness.Settings(max_attempts=1))
    async with cluster(address) as c, c.worker(lambda id: agent):
        await c.client.send("s", "hello")
        with pytest.raises(harness.ModelError):
            await c.client.wait("s")
        await c.client.stop("s")
        await c.workflow("s").result()
        assert ((await c.client.wait("s")).status, len(model.requests)) == ("stopped", 1)


@on_asyncio
async def test_an_input_waits_for_a_server_that_is_down(address):
    class Server:
        up = False

        @asynccontextmanager
        async def connect(self):
            if not self.up:
                raise harness.ServiceUnavailable("nothing listens there")
            yield []

    agent = harness.Agent(ScriptedModel(["Back."]), tools=[server := Server()])
    async with cluster(address) as c, c.worker(lambda id: agent):
        await c.client.send("s", "hello")
        with pytest.raises(harness.ServiceUnavailable, match="nothing listens there"):
            await c.client.wait("s")
        server.up = True
        await until_done(c.store)
