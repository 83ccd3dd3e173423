"""Workers as real processes on PostgreSQL, which are killed and paused."""

import asyncio
from contextlib import closing, suppress
from functools import partial

import pytest

from benchmarks.scale import faults
from benchmarks.scale.fleet import fleet, read, until
from harness.protocols import Text, ToolCall
from harness.records.events import events_in
from harness.records.inputs import Input, Message
from harness.records.log import Commit, ModelResponse, ToolCallStatus
from tests.temporal.kit import message_ids, on_asyncio


@pytest.mark.parametrize("sandbox", [True, False])
@on_asyncio
async def test_a_dead_machines_command_is_re_attached_in_a_sandbox_and_otherwise_unknown(
    address, postgres_url, tmp_path, sandbox
):
    async def started():
        return (tmp_path / "ran").exists()

    async def taken_over():
        return any(getattr(event.record, "kind", "") == "crash" for event in await read(machines.store, "s"))

    async with fleet(tmp_path, postgres_url, address, lease=2) as machines:
        if sandbox:
            await machines.start_sandbox()
        first = await machines.start_machine()
        try:
            await machines.client.send(
                "s", "run echo once >>ran; until [ -e go ]; do sleep 0.1; done; echo ended"
            )
            await until(started)
            await machines.kill(first)
            await machines.start_machine()
            await until(taken_over)
        finally:
            (tmp_path / "go").touch()
        text = (await machines.client.wait("s")).text
    assert text == "ended" if sandbox else "outcome unknown" in text
    assert (tmp_path / "ran").read_text() == "once\n"


@on_asyncio
async def test_a_worker_that_loses_temporal_but_not_its_store_lets_its_sessions_go(
    address, postgres_url, tmp_path
):
    links = []

    async def carry(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def relay(reader, writer):
        links.append(writer)
        far_reader, far_writer = await asyncio.open_connection(*address.split(":"))
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    async with fleet(tmp_path, postgres_url, address, lease=2) as machines:
        server = await asyncio.start_server(relay, "127.0.0.1", 0)
        machines.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await machines.start_machine()
        try:
            await machines.client.send("s", "run until [ -e go ]; do sleep 0.1; done")
            for each in (server, *links):
                each.close()
            machines.address = address
            await machines.start_machine()
            await machines.client.send("s", "hello", input_id="m")
        finally:
            (tmp_path / "go").touch()
        assert "m" in message_ids(await read(machines.store, "s"))


@on_asyncio
async def test_a_kill_a_pause_and_a_database_crash_repeat_nothing_and_lose_nothing(
    address, postgres, tmp_path
):
    async with fleet(tmp_path, postgres.new_database(), address, lease=2) as machines:
        crash, plan = partial(postgres.restart, crash=True), ("pause", "crash database", "kill")
        done, breaches = await faults.run(machines, crash, sessions=8, faults=plan, seed=1)
    assert done["steady sessions moved by: kill"] and done["steady sessions moved by: pause"]
    assert not any(breaches.values()), breaches


def test_the_verdict_finds_each_kind_of_breach():
    a, b, c = "a" * 16, "b" * 16, "c" * 16
    calls = ToolCall("Bash", a, id="c1"), ToolCall("Bash", b, id="c2")
    records = (
        Input("m", Message((Text("work 2"),))),
        ModelResponse(1, calls),
        ToolCallStatus("c1", "canceled"),
    )
    _, breaches = faults.judge(
        {"s": events_in(Commit(1, 0, records))}, {("s", "m"), ("s", "lost")}, [a, a, c]
    )
    assert list(breaches.values()) == [1] * 5
