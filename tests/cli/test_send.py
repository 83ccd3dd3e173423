"""`harness send`, `approve` and `stop` reach a session that another process runs."""

from functools import partial

import trio

import harness
from tests.cli.process import lines
from tests.cli.show_kit import command
from tests.cli.test_processes import in_mid_command
from tests.host.kit import Desk, logged, messages, until
from tests.operations.shells import lives


def test_a_live_run_is_steered_and_then_stopped(tmp_path):
    with in_mid_command(tmp_path) as (process, pid):
        for _ in ("once", "and again"):
            assert command("send", "s", "Hurry.", "--input-id", "m")[0] == 0
        code, _, err = command("stop", "s")
        assert (code, err, lives(pid)) == (0, "session s is stopped; 1 call had not ended\n", False)
        out, _ = process.communicate(timeout=60)
    assert lines(out)[-1]["status"] == "stopped"
    assert trio.run(messages, harness.FileStore(), "s") == ["Go", "Hurry."]


async def test_a_program_s_open_session_acts_on_an_approval_at_once():
    desk = Desk()
    async with desk.agent.open("s") as session:
        await session.send("use pay")
        await session.wait()
        code, _, err = await trio.to_thread.run_sync(partial(command, "approve", "s"))
        assert (code, "running in another process" in err) == (0, True)
        await until(lambda: desk.paid)


def test_a_session_that_is_not_running_is_left_as_it_is():
    Desk().agent.run_sync("hello", session="s")
    before = trio.run(logged, harness.FileStore(), "s")
    code, _, err = command("send", "s", "Hurry.")
    assert (code, "nothing was sent" in err, "harness resume s" in err) == (1, True, True)
    assert trio.run(logged, harness.FileStore(), "s") == before
    assert "no session nobody" in command("send", "nobody", "Hurry.")[2]
