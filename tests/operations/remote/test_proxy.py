"""Operations through a worker, over a link that works and over one that fails."""

import shutil
from contextlib import asynccontextmanager

import PIL.Image
import pytest
import trio
from attrs import define, evolve

from harness.operations.remote import Worker, wire
from harness.testing.operations_conformance import OperationsConformance
from harness.testing.operations_rig import text, until
from harness.util.sources import SystemSources
from tests.operations.remote.workers import TOKEN, serving
from tests.operations.shells import WAIT, files_under, lives

HELD = f"echo $$ >>runs; {WAIT}; echo done"


@define
class WithItsWorker:
    workspace: object

    @asynccontextmanager
    async def connect(self):
        async with serving(self.workspace) as served, Worker(served.url, token=TOKEN).connect() as manager:
            yield manager


class TestProxy(OperationsConformance):
    @pytest.fixture
    def manager(self, tmp_path):
        return WithItsWorker(tmp_path)


@pytest.fixture
async def served(tmp_path):
    async with serving(tmp_path) as served:
        yield served


async def while_running(operations, operation, meanwhile):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(meanwhile)
        return await operations.run(operation)


def runs(rig):
    return len(rig.read("runs").split())


async def test_commands_and_file_tools_use_the_workers_workspace(served, tmp_path_factory, monkeypatch):
    rig, here = served.rig(), tmp_path_factory.mktemp("here")
    monkeypatch.setenv("GIVEN", "yes")
    rig.session = evolve(rig.session, workspace=here, env={**rig.session.env, "GIVEN": "yes"})
    PIL.Image.new("RGB", (3, 2)).save(served.workspace / "a.png")
    async with rig.open() as operations:

        async def run(kind, **state):
            operation = rig.operation(operations, kind, **state)
            outcome = await operations.run(operation)
            await operations.release(operation)
            return outcome

        await run("write", path="a.txt", content="one\n")
        await run("edit", path="a.txt", old="one", new="twö")
        assert text(await run("shell", command="cat a.txt; echo $WHERE $GIVEN")) == "twö\nworker yes"
        (image,) = (await run("view_image", path="a.png")).content
        await operations.sweep()
    assert (image.width, image.data[:4]) == (3, b"\x89PNG")
    assert (files_under(here), files_under(served.records)) == ([], [])
    assert not served.server._managers


@pytest.mark.parametrize("direction", ["up", "down"])
async def test_a_request_or_its_response_that_is_lost_runs_once(served, direction):
    rig = served.rig()

    async def cut():
        await until(
            lambda: b"outcome" in served.relay.swallowed or (direction == "up" and served.relay.swallowed)
        )
        served.relay.cut()

    async with rig.open() as operations:
        served.relay.mute.add(direction)
        operation = rig.operation(operations, "shell", command="echo ran | tee -a runs")
        assert (text(await while_running(operations, operation, cut)), runs(rig)) == ("ran", 1)
        await operations.release(operation)
    async with rig.open() as late:
        await late.run(operation)
    assert runs(rig) == 1


async def test_an_edit_whose_answer_is_lost_with_its_worker_happens_once(served):
    rig = served.rig()
    (served.workspace / "a").write_text("x")

    async def restart():
        await until(lambda: b"Saved" in served.relay.swallowed)
        served.stop()
        served.relay.cut()
        await served.start()

    async with rig.open() as operations:
        served.relay.mute.add("down")
        operation = rig.operation(operations, "edit", path="a", old="x", new="xy")
        assert (await while_running(operations, operation, restart)).status == "completed"
    assert rig.read("a") == "xy"


async def test_a_link_that_goes_silent_is_replaced(served, monkeypatch):
    monkeypatch.setattr(wire, "HEARTBEAT_INTERVAL", 0.05)
    rig = served.rig()

    async def go_silent():
        await until(lambda: runs(rig))
        monkeypatch.setattr(wire, "IDLE_TIMEOUT", 0.5)
        await trio.sleep(0.2)
        served.relay.mute.add("down")
        (served.workspace / "go").touch()
        await until(lambda: not operations.remote.link.connected)
        monkeypatch.setattr(wire, "IDLE_TIMEOUT", 15)
        served.relay.cut()

    async with rig.open() as operations:
        outcome = await while_running(operations, rig.operation(operations, "shell", command=HELD), go_silent)
    assert (text(outcome), runs(rig)) == ("done", 1)


async def test_a_cancel_made_while_the_worker_is_away_gets_through(served):
    rig = served.rig()

    async def cancel():
        await until(lambda: runs(rig))
        served.stop()
        await operations.cancel(operation)
        await trio.sleep(0.1)
        await served.start()

    async with rig.open() as operations:
        operation = rig.operation(operations, "shell", command=HELD)
        assert (await while_running(operations, operation, cancel)).status == "canceled"
    assert not lives(rig.read("runs"))


async def test_a_worker_that_comes_back_without_its_records_runs_nothing_again(served):
    rig = served.rig()

    async def replace():
        await until(lambda: b"outcome" in served.relay.swallowed)
        served.stop()
        shutil.rmtree(served.records)
        served.relay.cut()
        await served.start()

    async with rig.open() as operations:
        served.relay.mute.add("down")
        operation = rig.operation(operations, "shell", command="echo ran | tee -a runs")
        assert "outcome unknown" in text(await while_running(operations, operation, replace))
        assert text(await operations.run(rig.operation(operations, "shell", command="echo new"))) == "new"
    assert runs(rig) == 1


async def test_a_harness_on_another_machine_with_another_clock_re_attaches(served, tmp_path, monkeypatch):
    class Behind(SystemSources):
        def now(self):
            return super().now() - 86400

    rig = served.rig()
    rig.session = evolve(rig.session, sources=Behind())
    async with rig.open() as operations:
        operation = rig.operation(operations, "shell", command=HELD)
        await rig.abandon(operations, operation, "runs")
    monkeypatch.setenv("HARNESS_HOME", str(tmp_path / "another"))
    (tmp_path / "go").touch()
    async with rig.open() as operations:
        assert (text(await operations.run(evolve(operation, resumed=True))), runs(rig)) == ("done", 1)


async def test_what_is_too_large_for_the_link_fails_alone(served, monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE", 5000)
    rig = served.rig()
    async with rig.open() as operations:
        for command, start in [
            (": " + "x" * 5000, "Not run: it takes"),
            ("seq 2000", "Its result cannot be"),
        ]:
            result = text(await operations.run(rig.operation(operations, "shell", command=command)))
            assert result.startswith(start) and "at most 5,000" in result
        assert text(await operations.run(rig.operation(operations, "shell", command="echo ok"))) == "ok"


async def test_a_file_of_several_megabytes_gets_through(served):
    rig = served.rig()
    async with rig.open() as operations:
        await operations.run(rig.operation(operations, "write", path="big", content="é" * 2_000_000))
    assert rig.read("big") == "é" * 2_000_000
