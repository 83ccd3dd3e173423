"""What release 0.1.0 stored still opens. `record.py` made the files in `0.1.0/`: never change them."""

import json
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
import trio

import harness
from harness.protocols import Image
from harness.testing import ScriptedModel, audit
from tests.postgres import execute

RELEASE = Path(__file__).with_name("0.1.0")
RESULT = "compiling\nbuilt\n[exit code 3]"


def restore(description, root):
    """Create what is missing of a described directory, and bring its files up to date."""
    for name, entry in json.loads((RELEASE / description).read_text()).items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if "text" in entry:
            path.write_text(entry["text"])
        elif not os.path.lexists(path):
            path.symlink_to(entry["link"]) if "link" in entry else os.mkfifo(path)


@pytest.fixture
def model():
    return ScriptedModel(lambda request: "Noted.")


@pytest.fixture
def agent(model, tmp_path):
    """Its store holds a session that was detached while its one command ran."""
    (tmp_path / "sessions").mkdir()
    shutil.copy(RELEASE / "build.jsonl", tmp_path / "sessions")
    (tmp_path / "gate").touch()  # A second start of the command then ends, and leaves `builds`.
    return harness.Agent(model, tools=[harness.tools.bash()], store=tmp_path / "sessions", workspace=tmp_path)


async def test_a_command_that_ended_meanwhile_gives_its_real_result(agent, model, tmp_path, private_home):
    restore("finished.json", private_home / "operations")
    await agent.run(session="build")
    assert [request.items[-1].text for request in model.requests] == [RESULT]
    assert not (tmp_path / "builds").exists()
    assert (await audit(harness.FileStore(tmp_path / "sessions"), "build")).breaches == ()


@pytest.fixture
def supervisor(private_home):
    """Stands in for the released supervisor, which holds both FIFOs open until it has written the status."""
    restore("running.json", private_home / "operations")
    (directory,) = private_home.glob("operations/*/c1")
    with ExitStack() as stack:
        alive, control = (
            stack.enter_context(open(directory / name, "r+b", buffering=0)) for name in ("alive", "control")
        )

        class Supervisor:
            async def told(self):
                await trio.lowlevel.wait_readable(control)

            def finish(self):
                restore("finished.json", private_home / "operations")
                alive.write(b".")
                stack.close()

        yield Supervisor()


async def test_a_command_that_still_runs_is_awaited(agent, model, supervisor, tmp_path):
    async with agent.open("build") as session:
        await session.send("Is it built?")
        await trio.sleep(0.3)
        assert [call.id for call in session.snapshot.running] == ["c1"]
        supervisor.finish()
    assert RESULT in model.requests[-1].items[-1].text
    assert not (tmp_path / "builds").exists()


async def test_a_command_that_still_runs_can_be_cancelled(agent, supervisor):
    with trio.fail_after(60):
        async with agent.open("build") as session:
            await session.cancel("c1")
            await supervisor.told()
            supervisor.finish()


async def test_a_postgres_session_resumes_with_its_image_input_ids_and_approval(model, postgres_url):
    execute(postgres_url, (RELEASE / "postgres.sql").read_text())
    store = harness.PostgresStore(postgres_url)
    assert [(info.id, info.closed) for info in await store.sessions()] == [("ticket", "needs_approval")]

    @harness.tool(needs_approval=True)
    def refund(euros: int) -> str:
        """Refund the customer."""
        return f"Refunded {euros} euros."

    async with harness.Agent(model, tools=[refund], store=store).open("ticket") as session:
        assert not await session.send("A redelivery.", input_id="m1")
        (pending,) = (await session.wait()).approvals
        await session.approve(pending.id)
    (request,) = model.requests
    message, _, result = request.items
    (image,) = (part for part in message.content if isinstance(part, Image))
    assert (message.content[0].text, result.text) == ("It came broken.", "Refunded 80 euros.")
    assert (await store.get_blob("ticket", image.sha256)).startswith(b"\x89PNG")
    assert (await audit(store, "ticket")).breaches == ()
