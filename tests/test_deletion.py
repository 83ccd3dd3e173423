"""Deleting a session without a host."""

from contextlib import suppress
from datetime import timedelta
from itertools import count
from pathlib import Path

import pytest
import trio

import harness
from harness import deletion
from harness.records.log import Closed, Commit
from harness.testing import ProviderServer, ScriptedModel, SimulatedDisk, call
from harness.testing.disk import Crashed
from harness.testing.operations_rig import until
from tests.cli.process import lines, using
from tests.cli.show_kit import command
from tests.host.kit import standings
from tests.operations.remote.workers import TOKEN, serving
from tests.operations.shells import lives
from tests.stores.logs import write

ROOT = Path("/sessions")


def delegating(tool, **options):
    def script(request):
        return call(tool.spec.name, task="Help.") if len(request.items) == 1 else "Done."

    return harness.Agent(ScriptedModel(script), tools=[tool], **options)


def three_deep(store):
    bottom = harness.Agent(ScriptedModel(lambda _: "Helped.")).as_tool("bottom", "Helps.")
    return delegating(delegating(bottom).as_tool("middle", "Helps."), store=store)


def files_in(folder, word):
    return [path for path in folder.rglob("*") if word in str(path.relative_to(folder))]


async def test_subagents_at_any_depth_go_without_a_listing_and_forks_stay(monkeypatch):
    await three_deep(store := harness.MemoryStore()).run("Go.", session="s")
    await harness.fork(store, "s", session="copy")
    await harness.fork(store, "s", session="s:copy")
    await harness.delete_session(store, "s:copy")
    assert len(await standings(store)) == 4
    with monkeypatch.context() as patch:
        patch.setattr(store, "sessions", None)
        patch.setattr(store, "search", None)
        await harness.delete_session(store, "s")
    assert await standings(store) == {"copy": "copied"}


@pytest.mark.parametrize("fault", ["kill", "power"])
async def test_a_deletion_that_crashes_at_any_call_is_finished_by_the_next(fault):
    await three_deep(source := harness.MemoryStore()).run("Go.", session="s", metadata={"user": "ann"})
    for number in count(1):
        store = harness.FileStore(ROOT, disk=(disk := SimulatedDisk(seed=number)))
        for name in await standings(source):
            await harness.copy_session(source, store, name)
            await store.put_blob(name, b"image")
        at = disk.calls + number
        disk.hook = lambda each, at=at: fault if each.number == at and each.name != "read" else None
        try:
            await harness.delete_session(store, "s")
        except* Crashed:
            disk.restart()
        if disk.calls < at:
            break
        with suppress(harness.SessionNotFound):
            await harness.delete_session(harness.FileStore(ROOT, disk=disk), "s")
        left = [name for name in disk.list_folder(ROOT) if name != ".index"]
        assert [name for name in left if name.endswith(".blobs") or disk.cached(ROOT / name)] == [], number
    assert number > 50


async def test_a_session_whose_deletion_fails_half_way_does_not_run_its_subagent_again(monkeypatch):
    started, store = trio.Event(), harness.MemoryStore()

    async def never(request):
        started.set()
        await trio.sleep_forever()

    agent = delegating(harness.Agent(ScriptedModel(never)).as_tool("helper", "Helps."), store=store)
    async with agent.open("s") as session:
        await session.send("Go.")
        await started.wait()
        await session.detach(0)
    delete = store.delete

    async def only_subagents(session_id):
        if session_id == "s":
            raise harness.StorageError("the database is away")
        await delete(session_id)

    monkeypatch.setattr(store, "delete", only_subagents)
    with pytest.raises(harness.StorageError):
        await harness.delete_session(store, "s")
    assert await standings(store) == {"s": "stopped"}


async def test_an_open_session_is_refused_and_loses_nothing():
    await (agent := three_deep(store := harness.MemoryStore())).run("Go.", session="s")
    async with agent.open("s"):
        with pytest.raises(harness.SessionBusy):
            await harness.delete_session(store, "s")
    assert len(await standings(store)) == 3


async def test_a_worker_deletes_saved_output_and_ends_commands(tmp_path, private_home):
    store, root = harness.MemoryStore(), tmp_path / "worker"
    root.mkdir()
    script = [call("Bash", command="seq 200000"), call("Bash", command="echo $$ >pid; sleep 600")]
    async with serving(root) as served:
        worker = harness.Worker(served.url, token=TOKEN)
        agent = harness.Agent(
            ScriptedModel(script), tools=[harness.tools.bash()], store=store, operations=worker
        )
        async with agent.open("doomed") as session:
            await session.send("Go.")
            await until(lambda: any(path.read_text() for path in root.rglob("pid")))
            await session.detach(0)
        pid = int(next(path for path in root.rglob("pid") if "doomed" not in str(path)).read_text())
        assert any(path.lstat().st_size > 10**6 for path in files_in(root, "doomed"))
        await harness.delete_session(store, "doomed", operations=worker)
    assert not lives(pid)
    assert files_in(root, "doomed") == files_in(private_home, "doomed") == []


async def test_deleting_by_age_keeps_a_session_that_sleeps_or_was_written_since_the_listing(monkeypatch):
    agent = harness.Agent(ScriptedModel(lambda _: "Hello."), store=(store := harness.MemoryStore()))
    for name in ("old", "sleeps", "returns"):
        await agent.run("Hi.", session=name)
    await write(
        store,
        [Commit((await store.sessions())[0].last_seq + 1, 1.0, (Closed("done", wake_at=9e9),))],
        "sleeps",
    )
    listing = deletion.old_sessions

    async def then_a_message(*arguments):
        found = await listing(*arguments)
        await agent.run("I am back.", session="returns")
        return found

    monkeypatch.setattr(deletion, "old_sessions", then_a_message)
    await trio.sleep(0.01)
    assert await harness.delete_old_sessions(store, timedelta(0)) == ["old"]
    assert set(await standings(store)) == {"sleeps", "returns"}


def test_the_command_lists_in_pages_and_deletes_by_age():
    for name, user in (("a", "ann"), ("b", "bob"), ("c", "ann")):
        three_deep(None).run_sync("Go.", session=name, metadata={"user": user})

    def listed(*flags):
        _, out, err = command("ls", "--json", *flags)
        return [row["session_id"] for row in lines(out)], err.split()[-2:]

    assert (listed(), len(listed("--subagents")[0])) == ((["c", "b", "a"], []), 9)
    first, more = listed("--meta", "user=ann", "--status", "done", "--limit", 1)
    assert (first, listed("--meta", "user=ann", *more)) == (["c"], (["a"], []))
    assert command("rm", "--older-than", "1d")[:2] == (0, "")
    assert command("rm", "--older-than", "0s", "--dry-run")[1].split() == ["c", "b", "a"]
    assert command("rm", "--older-than", "0s", "--meta", "user=ann")[1].split() == ["c", "a"]
    for wrong in (["b", "--dry-run"], ["b", "--older-than", "1d"], ["--older-than", "30"], []):
        assert command("rm", *wrong)[0] == 2
    assert len(listed("--subagents")[0]) == 3


def test_the_command_creates_a_session_with_metadata(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ProviderServer(["Hello."]) as server:
        run = ["run", "Hi.", "--session", "s", *using(server), "--meta"]
        assert [command(*run, each)[0] for each in ("query=a=b", "query=c", "query")] == [0, 2, 2]
    assert [row["metadata"] for row in lines(command("ls", "--json")[1])] == [{"query": "a=b"}]
