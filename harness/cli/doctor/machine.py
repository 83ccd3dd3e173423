"""Checks the store and the shell, each through a real session with a scripted model."""

import secrets
import tempfile
from contextlib import AsyncExitStack

import trio

from harness.agent import Agent
from harness.cli.doctor.findings import Finding
from harness.cli.environment import command_environment
from harness.errors import HarnessError
from harness.logs import read_events
from harness.protocols import Store
from harness.stores.memory import MemoryStore
from harness.testing.scripted import ScriptedModel, call
from harness.tools.bash import bash
from harness.util.connections import Shared

TIMEOUT = 60


async def check_store(store: Store) -> Finding:
    session, problem = f"doctor-{secrets.token_hex(6)}", f"no answer in {TIMEOUT} s"
    try:
        with trio.move_on_after(TIMEOUT):
            async with AsyncExitStack() as stack:
                opened = await Shared(store).enter(stack)
                await Agent(ScriptedModel(["Stored"]), store=opened).run("Store this", session=session)
                texts = [event.text async for event in read_events(opened, session)]
                await opened.delete(session)
            if "Stored" in texts:
                return Finding("store", "ok", "a session was written, read back and deleted")
            problem = "a session did not read back as it was written"
    except (HarnessError, OSError) as error:
        problem = str(error)
    return Finding("store", "failed", problem, "point --store or HARNESS_STORE at a place that you can write")


async def check_shell() -> Finding:
    model, problem = (
        ScriptedModel([call("Bash", command="echo $((6 * 7))"), "Done"]),
        f"no result in {TIMEOUT} s",
    )
    try:
        with tempfile.TemporaryDirectory(prefix="harness-doctor-") as workspace, trio.move_on_after(TIMEOUT):
            agent = Agent(
                model, tools=[bash()], workspace=workspace, env=command_environment(), store=MemoryStore()
            )
            await agent.run("Run it")
            if (told := model.requests[-1].items[-1].text).strip() == "42":
                return Finding("shell", "ok", "a command ran, and its output came back")
            problem = f"`echo $((6 * 7))` gave: {told}"
    except (HarnessError, OSError) as error:
        problem = str(error)
    remedy = "check that bash is on PATH, that it starts silently, and that HARNESS_HOME can be written"
    return Finding("shell", "failed", problem, remedy)
