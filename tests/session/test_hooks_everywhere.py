"""Hooks and edits with real commands, workers, MCP servers and asyncio."""

import asyncio
import sys
from pathlib import Path

import pytest
import trio

import harness
from harness import aio
from harness.testing import ScriptedModel, call
from harness.testing.operations_rig import until
from tests.cli.show_kit import command
from tests.operations.remote.workers import TOKEN, serving

MCP_SERVER = str(Path(__file__).parents[1] / "tools" / "mcp_server.py")


async def test_a_command_on_a_worker_runs_once_and_is_redacted_by_the_owner_after_a_crash(rig, tmp_path):
    reached, crashed = trio.Event(), trio.Event()

    async def before(call, deps):
        return {"command": "echo ran >>runs; echo $WHERE hunter$((1+1))"}

    async def after(call, output, deps):
        reached.set()
        await crashed.wait()
        return output.text.replace("hunter2", "***")

    async with serving(tmp_path) as served:
        options = {
            "tools": [harness.tools.bash()],
            "operations": harness.Worker(served.url, token=TOKEN),
            "before_call": before,
            "after_call": after,
        }
        async with rig.agent(call("Bash", command="true"), **options).open("s") as session:
            await session.send("Go.")
            await reached.wait()
            next_owner = await rig.crash()
            await session.detach(0)
        crashed.set()
        await next_owner.agent(**options).run(session="s")
    assert next_owner.seen()[-1].strip().endswith("worker ***")
    assert (tmp_path / "runs").read_text() == "ran\n"
    assert "hunter2" not in repr(await next_owner.records("tool_call_status"))


async def test_an_mcp_call_is_edited_against_its_schema_and_redacted(rig):
    server = harness.tools.mcp("s", command=sys.executable, args=[MCP_SERVER], needs_approval=True)
    agent = rig.agent(
        call("s__add", a=1, b=2), tools=[server], after_call=lambda call, output, deps: f"<{output.text}>"
    )
    async with agent.open("s") as session:
        await session.send("Go.")
        await session.wait()
        with pytest.raises(harness.InputError, match="still waits"):
            await session.approve("c1", arguments={"a": "one", "b": 2})
        await session.approve("c1", arguments={"a": 40, "b": 2})
    assert rig.seen()[-1].endswith("<42>")


def test_under_asyncio_they_run_on_the_callers_loop(rig):
    loops = []

    async def note(*arguments):
        loops.append(asyncio.get_running_loop())

    @harness.tool(needs_approval=True)
    def refund(euros: int) -> str:
        return f"refunded {euros}"

    model = ScriptedModel([call("refund", euros=80), "Done."])
    hooks = {"before_call": note, "after_call": note, "validate_answer": note}
    agent = harness.Agent(model, tools=[refund], **hooks)

    async def main():
        async with aio.Host(rig.store, lambda _: agent) as host:
            await host.send("s", "Go.")
            await host.wait("s")
            await host.approve("s", "c1", arguments={"euros": 50}, by="ann")
            assert (await host.wait("s")).status == "done"
        assert loops == [asyncio.get_running_loop()] * 4

    asyncio.run(main())
    assert model.requests[-1].items[-1].text.endswith("refunded 50")


def test_the_command_cannot_get_around_a_programs_hooks(tmp_path):
    script = "echo hunter$((1+1)); touch said; sleep 60"
    agent = harness.Agent(
        ScriptedModel([call("Bash", command=script)]),
        tools=[harness.tools.bash()],
        workspace=tmp_path,
        after_call=lambda call, output, deps: "",
    )

    async def leave_it_running():
        async with agent.open("s") as session:
            await session.send("Go.")
            await until((tmp_path / "said").exists)
            await session.detach()

    trio.run(leave_it_running)
    assert "lacks this session's after_call" in command("resume", "s")[2]
    assert command("stop", "s")[0] == 0
    log = command("show", "s", "--json")[1]
    assert "withheld" in log and "hunter2" not in log
