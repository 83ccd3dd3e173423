"""Servers and `Read` on a worker."""

import harness
from harness.testing import ScriptedModel, call
from tests.operations.remote.workers import TOKEN, serving
from tests.operations.shells import lives


async def test_a_server_is_watched_and_ended_on_the_worker_and_its_files_are_read_there(tmp_path):
    start = call("Bash", command="echo $$ >pid; echo up; exec sleep 60", server=True, ready="up")
    model = ScriptedModel([start, call("Read", path="pid"), "Up.", "Gone."])
    async with serving(tmp_path) as served:
        tools = [harness.tools.bash(), harness.tools.read()]
        agent = harness.Agent(model, tools=tools, operations=harness.Worker(served.url, token=TOKEN))
        async with agent.open("s") as session:
            await session.send("Serve.")
            await session.wait()
            assert lives(pid := model.requests[-1].items[-1].text.removeprefix("1\t"))
        assert not lives(pid)
        await agent.run("And now?", session="s")
    assert "no longer running: the session closed" in model.requests[-1].items[-2].text
