"""Commands in whole sessions."""

import harness
from harness.testing import ScriptedModel, call
from harness.testing.operations_rig import until
from tests.operations.shells import WAIT, files_under, lives


def agent_for(workspace, model, **settings):
    settings = harness.Settings(grace=600, **settings)
    return harness.Agent(model, tools=[harness.tools.bash()], workspace=workspace, settings=settings)


async def test_the_limit_queues_the_rest_and_all_report(tmp_path):
    commands = [f"echo 1 >>log; sleep 0.02; echo -1 >>log; echo {number}" for number in range(30)]
    model = ScriptedModel([[call("Bash", command=each) for each in commands], "Done."])
    await agent_for(tmp_path, model, max_operations=3).run("Go.")
    steps = list(map(int, (tmp_path / "log").read_text().split()))
    assert max(sum(steps[:end]) for end in range(61)) <= 3
    assert [item.text for item in model.requests[1].items[2:]] == list(map(str, range(30)))


async def test_a_background_command_lets_the_model_go_on_and_reports_later(tmp_path):
    slow = call("Bash", command=f"{WAIT}; echo finished", background=True)
    model = ScriptedModel(
        lambda request: {1: slow, 2: call("Bash", command="touch go")}.get(len(model.requests), "Done.")
    )
    await agent_for(tmp_path, model).run("Go.")
    assert "finished" not in model.requests[1].items[-1].text
    assert sum("finished" in item.text for item in model.requests[-1].items) == 1


async def test_closing_ends_a_server_and_leaves_no_key_and_no_file(tmp_path, private_home, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-hidden")
    model = ScriptedModel([call("Bash", command="env; sleep 99 & echo $!"), "Done."])
    async with agent_for(tmp_path, model).open() as session:
        await session.send("Go.")
        await session.wait()
        server = model.requests[1].items[-1].text.splitlines()[-2]
        assert lives(server)
    assert (lives(server), files_under(private_home / "operations")) == (False, [])
    stored = b"".join(path.read_bytes() for path in private_home.rglob("*") if path.is_file())
    assert b"PATH=" in stored and b"sk-hidden" not in stored


async def test_a_detached_command_is_collected_by_the_next_owner(tmp_path):
    model = ScriptedModel([call("Bash", command=f"echo ran >>runs; {WAIT}; echo finished"), "Done."])
    agent = agent_for(tmp_path, model)
    async with agent.open("s") as session:
        await session.send("Go.")
        await until((tmp_path / "runs").exists)
        await session.detach()
    (tmp_path / "go").touch()
    await agent.run(session="s")
    assert (model.requests[-1].items[-1].text, (tmp_path / "runs").read_text()) == ("finished", "ran\n")


def test_a_predicate_can_read_an_argument_that_was_left_out():
    tool = harness.tools.bash(needs_approval=lambda arguments: not arguments["background"])
    assert tool.translate({"command": "true"}).needs_approval
