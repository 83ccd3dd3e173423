"""`harness complete`, and waits that cross processes."""

import signal
import subprocess
import sys

import trio

import harness
from harness.testing import ScriptedModel, call
from tests.cli.show_kit import command

KILLED = """
import os, trio, harness
from harness.testing import ScriptedModel, call

def order():
    return harness.Wait("the supplier", 3600)

async def main():
    async with harness.Agent(ScriptedModel([call("order")]), tools=[order]).open("s") as session:
        await session.send("Order.")
        print((await session.wait()).waiting[0].key, flush=True)
        os.kill(os.getpid(), 9)

trio.run(main)
"""


def order():
    return harness.Wait("the supplier", 3600)


def test_a_wait_outlives_a_kill_and_the_command_completes_it_once():
    killed = subprocess.run([sys.executable, "-c", KILLED], capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL
    key, model = killed.stdout.strip(), ScriptedModel(["Done."])
    assert "c1 is waiting for the supplier, until" in command("show", "s")[1]
    assert [command("complete", key, "shipped")[0] for _ in range(2)] == [0, 0]
    code, _, complaint = command("complete", key, "lost", "--failed")
    assert (code, "has another result already" in complaint) == (2, True)
    assert harness.Agent(model, tools=[order]).run_sync(session="s").status == "done"
    assert model.requests[0].items[-1].text == "shipped"
    assert command("check", "s")[0] == 0


def test_the_command_leaves_a_result_to_the_program_whose_hook_must_see_it():
    model = ScriptedModel([call("order"), "Done."])
    agent = harness.Agent(model, tools=[order], after_call=lambda info, output, deps: output.text.upper())
    key = agent.run_sync("Order.", session="s").waiting[0].key
    assert "waiting" in command("ls")[1]
    assert "has an after_call hook" in command("complete", key, "shipped")[2]

    async def while_it_is_open():
        async with agent.open("s"):
            await trio.run_process([sys.executable, "-m", "harness", "complete", key, "shipped"])

    trio.run(while_it_is_open)
    assert model.requests[-1].items[-1].text == "SHIPPED"
