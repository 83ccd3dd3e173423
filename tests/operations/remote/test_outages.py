"""A worker that is away costs no work."""

import PIL.Image
import pytest
import trio
from click.testing import CliRunner

import harness
from harness.cli import cleanup
from harness.testing import audit
from harness.testing.operations_rig import until
from harness.util import connections
from tests.host.kit import until_closed
from tests.operations.remote.workers import TOKEN, serving
from tests.operations.shells import WAIT, lives
from tests.tools.puppet import ScriptedModel, batch, call, puppet

HELD = f"echo $$ >>runs; {WAIT}; echo done; touch ended"


@pytest.fixture
async def served(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "CONNECT_TIMEOUT", 0)
    monkeypatch.setattr("harness.host.recovery.PAUSE", 0.05)
    async with serving(tmp_path) as served:
        yield served


@pytest.fixture
def model():
    return ScriptedModel(puppet)


@pytest.fixture
def store():
    return harness.MemoryStore()


@pytest.fixture
def agent(served, model, store):
    return harness.Agent(
        model,
        tools=[harness.tools.bash(), harness.tools.view_image()],
        operations=harness.Worker(served.url, token=TOKEN, patience=0.2),
        store=store,
        settings=harness.Settings(grace=600, kill_grace=0.2),
    )


async def started(served):
    runs = served.workspace / "runs"
    await until(lambda: runs.exists() and runs.read_text())
    return runs.read_text()


async def test_a_command_that_ends_in_time_gives_its_result_after_its_deadline(served, agent, model, store):
    with pytest.raises(harness.ServiceUnavailable, match="out of reach"):
        async with agent.open("s") as session:
            await session.send(batch(call("Bash", command=HELD, timeout=3)))
            deadline = trio.current_time() + 3
            pid = await started(served)
            served.stop()
            await trio.sleep(0.05)
            (served.workspace / "go").touch()
            await session.wait()
    await trio.sleep_until(deadline + 0.1)
    await served.start()
    result = await agent.run(session="s")
    assert (result.status, result.unknown, model.requests[-1].items[-1].text) == ("done", (), "done")
    assert await started(served) == pid
    assert not (await audit(store, "s")).breaches


async def test_calls_that_were_never_sent_run_when_the_worker_returns(served, agent, model):
    PIL.Image.new("RGB", (3, 2)).save(served.workspace / "a.png")
    async with agent:
        served.stop()
        with pytest.raises(harness.ServiceUnavailable):
            calls = batch(call("Bash", command="echo ran", timeout=2), call("ViewImage", path="a.png"))
            await agent.run(calls, session="s")
        await trio.sleep(2)
        await served.start()
    await agent.run(session="s")
    command, image = model.requests[-1].items[-2:]
    assert (command.text, image.content[0].width) == ("ran", 3)


async def test_a_command_that_was_never_sent_runs_on_a_worker_that_has_rebooted(
    served, model, store, monkeypatch
):
    worker = harness.Worker(served.url, token=TOKEN)
    agent = harness.Agent(model, tools=[harness.tools.bash()], operations=worker, store=store)
    async with agent.open("s") as session:
        served.stop()
        await trio.sleep(0.1)
        await session.send(batch(call("Bash", command="echo ran")))
        await until(lambda: any(each.started_at for each in session.snapshot.running))
        monkeypatch.setattr("harness.operations.directories.boot_id", lambda: "rebooted")
        await served.start()
    assert model.requests[-1].items[-1].text == "ran"


async def test_a_resume_does_not_extend_the_time_of_a_running_command(served, agent, model):
    async with agent.open("s") as session:
        await session.send(batch(call("Bash", command="echo $$ >runs; sleep 2; echo late", timeout=1.5)))
        await started(served)
        await session.detach()
    await trio.sleep(0.8)
    await agent.run(session="s")
    assert model.requests[-1].items[-1].text == "Timed out after 1.5 s."


@pytest.mark.parametrize("open_at_the_time", [True, False])
async def test_a_stop_is_carried_out_when_the_worker_returns(served, agent, store, open_at_the_time):
    async with harness.Host(store, lambda id: agent) as host:
        await host.send("s", batch(call("Bash", command=HELD)))
        pid = await started(served)
        if not open_at_the_time:
            await host.detach("s")
        served.stop()
        await host.stop("s")
        assert lives(pid)
        await served.start()
        await until(lambda: not lives(pid))
        await until_closed(store, "stopped", "s")


async def test_harness_stop_logs_the_stop_and_a_second_one_carries_it_out(
    served, model, tmp_path, monkeypatch
):
    async def stop():
        argv = ["s", "--store", str(tmp_path / "logs"), "--worker", served.url]
        return await trio.to_thread.run_sync(CliRunner().invoke, cleanup.stop, argv)

    monkeypatch.setenv("HARNESS_WORKER_TOKEN", TOKEN)
    worker = harness.Worker(served.url)
    agent = harness.Agent(model, tools=[harness.tools.bash()], operations=worker, store=tmp_path / "logs")
    async with agent.open("s") as session:
        await session.send(batch(call("Bash", command=HELD)))
        pid = await started(served)
        await session.detach()
    served.stop()
    first = await stop()
    assert (first.exit_code, "The stop is logged" in first.output, lives(pid)) == (0, True, True)
    records = [each.record async for each in harness.read_events(harness.FileStore(tmp_path / "logs"), "s")]
    assert "canceling" in [getattr(each, "status", "") for each in records]
    await served.start()
    assert ((await stop()).exit_code, lives(pid)) == (0, False)


@pytest.mark.parametrize(
    ("status", "passes"), [(502, True), (503, True), (429, True), (401, False), (404, False)]
)
async def test_only_a_status_that_may_pass_is_an_outage(status, passes, nursery):
    async def answer(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status)
        await trio.sleep_forever()

    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, answer, [listener])
    with pytest.raises(harness.ConfigError) as caught:
        async with harness.Worker(
            f"ws://127.0.0.1:{listener.socket.getsockname()[1]}", token=TOKEN
        ).connect():
            pass
    assert isinstance(caught.value, harness.ServiceUnavailable) == passes
