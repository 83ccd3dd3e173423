"""Servers that `Bash` starts, as real processes."""

import os
import signal

import pytest

import harness
from harness.testing import ScriptedModel, audit, call
from harness.tools import bash, cancel, peek
from tests.tools.test_bash import lives, until

SERVE = "echo $$ >>pid; echo starting; printf 'Listening \\033[1mon\\033[0m 80\\n'; exec sleep 300"
START = call("Bash", command=SERVE, server=True, ready="listening on")


@pytest.fixture
def rig(tmp_path):
    def make(*script, **options):
        model = ScriptedModel(list(script))
        tools = [bash(needs_approval=lambda call: call["command"] == "true"), peek(), cancel()]
        return harness.Agent(model, tools=tools, workspace=tmp_path, **options), model

    yield make
    if (tmp_path / "pid").exists() and lives(pid(tmp_path)):
        os.kill(pid(tmp_path), signal.SIGKILL)


def pid(tmp_path):
    return int((tmp_path / "pid").read_text())


def told(model):
    return "\n".join(item.text for item in model.requests[-1].items)


async def test_it_reports_once_ready_lets_the_session_rest_and_its_ending_is_told(
    rig, tmp_path, private_home
):
    agent, model = rig(START, call("Peek", call="c1"), "Up.", "Noted.")
    async with agent.open("s") as session:
        await session.send("Serve.")
        result = await session.wait()
        assert (result.status, [each.id for each in result.servers], lives(pid(tmp_path))) == (
            "done",
            ["c1"],
            True,
        )
    assert (
        model.requests[1].items[-1].text.startswith("The server is ready. It stays up as call c1.\nstarting")
    )
    assert "Listening on 80" in model.requests[2].items[-1].text
    assert (lives(pid(tmp_path)), len(model.requests)) == (False, 3)
    await agent.run("And now?", session="s")
    assert "The server of call c1 is no longer running: the session closed." in told(model)
    assert (await audit(harness.FileStore(), "s")).breaches == ()


@pytest.mark.parametrize("code", [0, 3])
async def test_one_that_ends_before_it_is_ready_fails_with_its_output(rig, code):
    agent, model = rig(call("Bash", command=f"echo no port; exit {code}", server=True, ready="up"), "Oh.")
    await agent.run("Serve.")
    result = model.requests[-1].items[-1]
    assert (result.failed, "The server has ended." in result.text, "no port" in result.text) == (True,) * 3


async def test_one_that_never_prints_the_text_runs_on_and_can_be_canceled(rig, tmp_path):
    start = call("Bash", command=SERVE, server=True, ready="never", timeout=0.3)
    agent, model = rig(
        start, call("Cancel", call="c1"), "Ended.", settings=harness.Settings(keep_background=True)
    )
    await agent.run("Serve.")
    assert "runs, but has not printed 'never' in 0.3 s" in told(model)
    assert ("no longer running: it was canceled" in told(model), lives(pid(tmp_path))) == (True, False)


async def test_it_lives_through_an_approval_and_a_stop_and_starts_once(rig, tmp_path):
    agent, model = rig(START, call("Bash", command="true"), call("Peek", call="c1"), "Still up.")
    assert (await agent.run("Serve.", session="s")).status == "needs_approval"
    assert lives(pid(tmp_path))
    async with agent.open("s", resume=False) as session:
        await session.stop()
    assert lives(pid(tmp_path))
    await agent.run("Look.", session="s")
    assert ("Listening on 80" in model.requests[-1].items[-1].text, lives(pid(tmp_path))) == (True, False)


async def test_its_death_is_logged_at_rest_passes_the_hook_and_wakes_nobody(rig, tmp_path):
    agent, model = rig(
        START, "Up.", "I see.", after_call=lambda call, output, deps: output.text.replace("80", "NN")
    )
    async with agent.open("s") as session:
        await session.send("Serve.")
        await session.wait()
        os.kill(pid(tmp_path), signal.SIGKILL)
        await until(lambda: not session.snapshot.servers)
        assert (session.snapshot.status, len(model.requests)) == ("done", 2)
        await session.send("Well?")
    assert "it exited or timed out" in told(model) and "on NN\n[killed by signal 9]" in told(model)


async def test_a_fork_is_told_that_the_server_stayed_behind(rig, tmp_path):
    agent, model = rig(START, "Up.", "I see.")
    async with agent.open("s") as session:
        await session.send("Serve.")
        await session.wait()
        await agent.run("Well?", session=await harness.fork(harness.FileStore(), "s"))
        assert ("it stayed with s" in told(model), lives(pid(tmp_path))) == (True, True)


async def test_the_result_of_run_lists_no_server_that_closing_has_ended(rig):
    assert (await rig(START, "Up.")[0].run("Serve.")).servers == ()
