"""Operation types of a user's own, made of the primitives."""

import signal
import subprocess
import sys

import pytest
import trio

import harness
from harness.primitives import timer
from harness.protocols import Outcome, ToolSpec, Work
from tests.tools.puppet import Rig, batch, call, text


class Wait:
    spec = ToolSpec("Wait", "", {"type": "object"})
    recovery = "reattach"

    def __init__(self, type="wait", version=1):
        self.type, self.version, self.executor = type, version, self

    def translate(self, arguments):
        return Work(arguments, timeout=500)

    async def run(self, job):
        rang = await timer(job, job.state["seconds"])
        return Outcome.of("completed", f"{trio.current_time():.0f}") if rang else Outcome("canceled")


@pytest.fixture
def clock(mock_clock):
    """Releasing an operation takes a moment in a thread, which must not pass for idleness."""
    mock_clock.autojump_threshold = 0.02
    return mock_clock


async def start_and_leave(rig, seconds):
    async with rig.agent.open("s") as session:
        await session.send(batch(call("Wait", seconds=seconds)))
        while not session.snapshot.running:
            await trio.lowlevel.checkpoint()
        await session.detach()


@pytest.mark.parametrize(
    ("seconds", "away", "result"),
    [(300, 100, "300"), (300, 400, "400"), (300, 9000, "9000"), (501, 9000, "Timed out after 500 s.")],
)
async def test_a_timer_keeps_its_deadline_across_restarts(clock, seconds, away, result):
    rig = Rig([Wait()])
    await start_and_leave(rig, seconds)
    clock.jump(away)
    await rig.agent.run(session="s")
    assert [text(each) for each in await rig.results("s")] == [result]


@pytest.mark.parametrize(
    ("tool", "known"),
    [(Wait(version=2), "only version 2 is known"), (Wait("other"), "that type is not known")],
)
async def test_an_unknown_type_or_version_fails_only_its_operation(tool, known):
    await start_and_leave(old := Rig([Wait()]), 300)
    assert (await Rig([tool], store=old.store).agent.run(session="s")).status == "done"
    [result] = await old.results("s")
    assert text(result) == f"Cannot run version 1 of the operation 'wait': {known}."


EDIT_AND_DIE = """
import os, sys, harness
from harness.testing import ScriptedModel, call

def replace(source, target, real=os.replace, **where):
    if str(target).endswith("notes"):
        if sys.argv[1] == "after":
            real(source, target, **where)
        os.kill(os.getpid(), 9)
    real(source, target, **where)

os.replace = replace
model = ScriptedModel([call("Edit", path="notes", old="a", new="a+")])
harness.Agent(model, tools=[harness.tools.edit()], store="store").run_sync("Edit.", session="s")
"""


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_an_edit_killed_around_its_rename_happens_once(tmp_path, moment):
    (tmp_path / "notes").write_text("a")
    assert (
        subprocess.run([sys.executable, "-c", EDIT_AND_DIE, moment], cwd=tmp_path).returncode
        == -signal.SIGKILL
    )
    rig = Rig([harness.tools.edit()], tmp_path, harness.FileStore(tmp_path / "store"))
    await rig.agent.run(session="s")
    assert [text(each) for each in await rig.results("s")] == ["Saved notes."]
    assert (tmp_path / "notes").read_text() == "a+"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["notes", "store"]
