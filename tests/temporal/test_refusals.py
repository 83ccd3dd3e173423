"""Bad input and bad set-ups."""

from contextlib import suppress

import pytest
import temporalio.client

import harness
import harness.temporal
from harness import aio
from tests.stores.logs import LOG, write
from tests.temporal.kit import cluster, on_asyncio


@on_asyncio
async def test_a_refused_input_reaches_its_sender_and_harms_nothing(address):
    async with cluster(address) as c, c.worker():
        with pytest.raises(harness.InputError, match="window"):
            await c.client.send("s", "long " * 200_000)
        await c.client.send("s", "block", input_id="m")
        with pytest.raises(harness.InputError, match="c99"):
            await c.client.approve("s", "c99")
        with pytest.raises(harness.InputError, match="blank"):
            await c.client.send("s", " ")
        with pytest.raises(harness.ConfigError, match="session id"):
            await c.client.send("../s", "hello")
        for method in (c.client.wait, c.client.stop, c.client.resume):
            with pytest.raises(harness.SessionNotFound):
                await method("nobody")
        c.go.set()
        assert ((await c.client.wait("s")).text, await c.messages("s")) == ("re: unblocked", ["m"])


@on_asyncio
async def test_a_workers_own_error_is_named_but_not_quoted_and_the_session_can_go_on(address, caplog):
    def broken(session_id):
        raise KeyError("private")

    async with cluster(address) as c:
        async with c.worker():
            await c.client.send("s", "block")
            await c.started.wait()
        async with c.worker(broken):
            with pytest.raises(harness.HarnessError, match=r"tried again: .*raised KeyError"):
                await c.client.wait("s")
            history = await c.history_bytes("s")
            assert b"KeyError" in history and b"private" not in history and "private" in caplog.text
            with pytest.raises(harness.HarnessError, match="raised KeyError"):
                await c.client.send("s", "hello")
        async with c.worker():
            with suppress(harness.ServiceUnavailable):  # The broken worker's last run may end only now.
                await c.client.wait("s")
            assert (await c.client.wait("s")).status == "done"


@on_asyncio
async def test_a_client_on_another_store_than_its_workers_is_told(address):
    other = harness.MemoryStore()
    await aio.call(write, other, LOG, "unfinished")
    async with cluster(address) as c, c.worker(), c.new_client(other) as astray:
        with pytest.raises(harness.StorageError, match="the sender's store"):
            await astray.send("s", "hello")
        with pytest.raises(harness.StorageError, match="this client's store"):
            await astray.wait("unfinished")


@on_asyncio
async def test_a_worker_that_cannot_use_its_store_does_not_start(address, postgres):
    async with cluster(address) as c:
        c.store = harness.PostgresStore(postgres.url("absent"))
        with pytest.raises(harness.StorageError, match='database "absent" does not exist'):
            async with c.worker():
                pass


@on_asyncio
async def test_an_unknown_namespace_is_named(address):
    async with cluster(address, namespace="nowhere") as c:
        with pytest.raises(harness.StorageError, match=r"cannot use Temporal: .*nowhere"):
            await c.client.send("s", "hello")


@on_asyncio
async def test_bad_options_are_refused(address):
    temporal, store = await temporalio.client.Client.connect(address), harness.MemoryStore()
    for options in ({"temporal": address}, {"task_queue": "a/b"}, {"heartbeat_timeout": 0}):
        with pytest.raises(harness.ConfigError, match=f"{next(iter(options))} must be"):
            harness.temporal.Client(**{"temporal": temporal, "store": store} | options)
    with pytest.raises(harness.ConfigError, match="task_queue must be"):
        async with harness.temporal.worker(temporal, store, print, task_queue=""):
            pass
    with pytest.raises(harness.ConfigError, match="enter the client first"):
        await harness.temporal.Client(temporal, store).send("s", "hello")
