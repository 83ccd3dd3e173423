"""A session opens from its snapshot and the log's tail, and a snapshot is never more than a cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.core.fold import apply_commit
from harness.core.input_ids import InputIds
from harness.core.state import State
from harness.errors import LogError, StorageError
from harness.host.own_sessions import OwnSessions
from harness.logs import queries, snapshots
from harness.logs.locking import lock_log
from harness.logs.queries import replay, replay_from_snapshot
from harness.logs.state_codec import decode_state, encode_state
from harness.stores import common
from harness.stores.disk import LocalDisk
from harness.stores.postgres import PostgresStore
from harness.testing import ScriptedModel
from tests.postgres import execute

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests/golden"


def often(store):
    store.snapshot_interval = 4
    return store


@pytest.fixture
def files(tmp_path):
    return often(harness.FileStore(tmp_path / "store"))


@pytest.fixture(params=["memory", "files", "postgres"])
def store(request):
    if request.param == "postgres":
        return often(PostgresStore(request.getfixturevalue("postgres_url")))
    return request.getfixturevalue("files") if request.param == "files" else often(harness.MemoryStore())


def echo():
    return ScriptedModel(lambda request: f"re: {request.items[-1].text}")


async def talk(store, *messages, session="s"):
    """Send each message in an opening of its own, and return what the model was told last."""
    async with harness.Agent(model := echo(), store=store) as agent:
        for message in messages:
            await agent.run(message, session=session, input_id=message)
    return [item.text for item in model.requests[-1].items if not item.text.startswith("re: ")]


async def begins_at(store):
    found = await replay_from_snapshot(store, "s")
    assert found.state == await replay(store, "s", State())
    return found.snapshot_seq


async def put(store, data):
    owner = await store.acquire("s", create=False)
    await store.put_snapshot(owner, data)
    await store.release(owner)


@pytest.mark.parametrize("log", sorted(GOLDEN.glob("*.jsonl")), ids=lambda path: path.stem)
async def test_every_state_of_the_golden_logs_survives_encoding(log):
    state = State()
    async for commit in harness.FileStore(GOLDEN).read(log.stem):
        apply_commit(state, commit)
        assert decode_state(encode_state(state)) == state


@given(st.lists(st.lists(st.text('a"\\\n\0é\ud800', max_size=3))), st.text('a"\\\n', max_size=3))
def test_packed_ids_behave_as_a_set(batches, other):
    ids, plain = InputIds(), set()
    for batch in batches:
        ids = InputIds(ids.pack())
        for each in batch:
            ids.add(each)
        plain.update(batch)
    assert (sorted(ids), len(ids), other in ids) == (sorted(plain), len(plain), other in plain)
    assert all(each in InputIds(ids.pack()) for each in plain)


async def test_a_session_continues_from_its_snapshot_and_still_knows_its_old_inputs(store):
    assert await talk(store, "a", "b", "c") == ["a", "b", "c"]
    assert await begins_at(store) == (await store.sessions())[0].last_seq
    agent = harness.Agent(model := echo(), store=store)
    assert (await agent.run("a", session="s", input_id="a")).text == "re: a"
    async with agent.open("s") as session:
        assert await session.send("b", input_id="b") is False
        assert (await anext(aiter(session.events(0)))).type == "created"
    assert model.requests == []


async def test_an_answer_after_the_snapshot_is_found_from_there(store):
    await talk(store, "a")
    store.snapshot_interval = 1000
    await talk(store, "b", "c")
    assert (await harness.Agent(echo(), store=store).run("b", session="s", input_id="b")).text == "re: b"


async def test_a_deleted_session_leaves_no_snapshot_to_the_next_of_its_name(store):
    await talk(store, "a", "b")
    old = await store.get_snapshot("s")
    await store.delete("s")
    if isinstance(store, harness.FileStore):
        assert list(store.path.glob("s.*")) == []
    store.snapshot_interval = 1000
    await talk(store, "x", "y")
    assert await store.get_snapshot("s") is None
    await put(store, old)  # As a store of someone else's might get it wrong.
    assert await begins_at(store) == 0
    assert await talk(store, "a") == ["x", "y", "a"]


async def test_a_fork_has_no_use_for_its_parent_s_snapshot(files):
    await talk(files, "a", "b", session="parent")
    await harness.fork(files, "parent", turn=1, session="s")
    shutil.copy(files.path / "parent.snapshot", files.path / "s.snapshot")
    assert await talk(files, "b") == ["a", "b"]


async def test_a_damaged_snapshot_is_ignored_and_replaced(store):
    await talk(store, "a", "b")
    data = await store.get_snapshot("s")
    shaped = snapshots.Snapshot(snapshots.Snapshot.parse(data).header, b'{"context":7}\n').to_bytes()
    for damaged in (b"", data[:-1], data.replace(b"re: a", b"re: z"), b"\xff" * 99, shaped):
        await put(store, damaged)
        assert await begins_at(store) == 0
    async with lock_log(store, "s", create=False):
        pass
    assert await begins_at(store) > 0


async def test_a_snapshot_file_may_be_garbled_anywhere(files):
    await talk(files, "a", "b")
    path, whole = files.path / "s.snapshot", await replay(files, "s", State())
    data = path.read_bytes()
    for at in [*range(0, 90, 3), *range(90, len(data), 199)]:
        for damaged in (data[:at], data[:at] + b"7" + data[at + 1 :]):
            path.write_bytes(damaged)
            assert await replay(files, "s") == whole
    path.unlink()
    path.mkdir()
    assert await talk(files, "c") == ["a", "b", "c"]


async def test_a_log_that_is_restored_and_goes_another_way_does_not_get_the_old_snapshot(files):
    await talk(files, "a")
    log, backup = files.path / "s.jsonl", (files.path / "s.jsonl").read_bytes()
    await talk(files, "b")
    log.write_bytes(backup)
    files.snapshot_interval = 1000
    assert await talk(files, "c", "d") == ["a", "c", "d"]
    assert await files.get_snapshot("s") is None


async def test_only_the_code_that_wrote_a_snapshot_uses_it(files, monkeypatch):
    await talk(files, "a")
    monkeypatch.setattr(snapshots, "code_version", lambda: "other")
    assert await begins_at(files) == 0


def test_the_code_s_version_follows_its_files(tmp_path):
    shutil.copytree(ROOT / "harness", tmp_path / "harness")

    def version(meanwhile=""):
        program = f"from harness.logs import snapshots as s\n{meanwhile}\nprint(s.code_version())"
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment)

    before = version()
    edited = version("import time; time.sleep(0.02); open('harness/core/fold.py', 'a').write('#')")
    assert before.decode().strip() == snapshots.code_version()
    assert len({before, edited, version()}) == 3


async def test_a_store_that_fails_at_snapshots_still_works():
    async def fail(*_):
        raise StorageError("no")

    store = often(harness.MemoryStore())
    store.put_snapshot = store.get_snapshot = fail
    assert await talk(store, "a", "b") == ["a", "b"]


async def test_a_store_with_its_own_append_gets_no_snapshots_that_it_did_not_ask_for():
    class Subclass(harness.MemoryStore):
        async def append(self, owner, commit):
            await super().append(owner, commit)

    class Wrapper:
        def __getattr__(self, name):
            return getattr(inner, name)

    inner = often(harness.MemoryStore())
    for store in (often(Subclass()), Wrapper()):
        assert await talk(store, "a", "b") == ["a", "b"]
        assert await store.get_snapshot("s") is None


@pytest.mark.parametrize("killed", [False, True])
async def test_an_edit_to_the_old_part_of_a_log_is_refused_at_the_next_opening(files, killed):
    await talk(files, "a", "b", "c")
    log = files.path / "s.jsonl"
    data = log.read_bytes() + b'{"crc": "12' * killed
    await trio.sleep(0.02)  # Some kernels keep a file's change time in ticks.
    with log.open("r+b") as file:
        file.write(data.replace(b"re: a", b"re: z"))
    with pytest.raises(LogError, match=r"line \d: damaged"):
        await talk(files, "d")
    with pytest.raises(LogError):
        await replay(files, "s")


async def test_damage_in_the_tail_is_reported_with_its_line_number(files):
    await talk(files, "a", "b")
    files.snapshot_interval = 1000
    await talk(files, "c", "d")
    data = (files.path / "s.jsonl").read_bytes()
    (files.path / "s.jsonl").write_bytes(data.replace(b"re: c", b"re: z"))
    number = data[: data.index(b"re: c")].count(b"\n") + 1
    with pytest.raises(LogError, match=f"line {number}: damaged"):
        await talk(files, "e")


class CountingDisk(LocalDisk):
    log_bytes = 0

    def read(self, path, offset, size):
        data = super().read(path, offset, size)
        self.log_bytes += len(data) * (path.suffix == ".jsonl")
        return data


async def test_a_message_through_a_host_reads_little_of_a_long_log(files):
    agent = harness.Agent(echo(), store=files, settings=harness.Settings(context_window=10**7))
    async with agent.open("s") as session:
        for number in range(40):
            await session.send(f"{number} " * 10_000)
            await session.wait()
    await agent.run("short", session="s")
    disk = CountingDisk()
    async with harness.Host(harness.FileStore(files.path, disk=disk), lambda _: agent) as host:
        await host.send("s", "more")
        assert (await host.wait("s")).text == "re: more"
        assert [text async for text in host.stream("s", "again")][-1] == "re: again"
    assert disk.log_bytes < (files.path / "s.jsonl").stat().st_size / 4


@pytest.mark.parametrize("program", ["mine", "other"])
async def test_a_host_learns_from_a_snapshot_whose_session_it_is(files, program):
    async with harness.Host(files, lambda _: harness.Agent(echo()), program="mine") as host:
        await host.send("s", "a")
        await host.wait("s")
    assert await begins_at(files) > 0
    assert await OwnSessions(files, program).include(*await files.sessions()) == (program == "mine")


async def test_a_session_that_never_closed_has_a_recent_snapshot():
    store = often(harness.MemoryStore())
    async with harness.Agent(echo(), store=store).open("s") as session:
        for number in range(40):
            await session.send(str(number))
            last = (await session.wait()).seq
        assert last - 4 * snapshots.WHILE_OPEN <= await begins_at(store) > 0


async def test_a_first_replay_lets_other_tasks_run(files, monkeypatch):
    files.snapshot_interval = common.SNAPSHOT_INTERVAL
    await talk(files, *"abcdefgh")
    monkeypatch.setattr(queries, "RECORDS_AT_ONCE", 4)
    state, seen = State(), set()

    async def watch():
        while True:
            seen.add(state.seq)
            await trio.lowlevel.checkpoint()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        await replay(files, "s", state)
        nursery.cancel_scope.cancel()
    assert len(seen) >= state.seq // 8 > 3


async def test_a_released_database_gains_snapshots_which_that_release_s_delete_removes(postgres_url):
    execute(postgres_url, (ROOT / "tests/released/0.1.0/postgres.sql").read_text())
    store = often(PostgresStore(postgres_url))
    async with lock_log(store, "ticket", create=False) as log:
        pass
    found = await replay_from_snapshot(store, "ticket")
    assert (found.snapshot_seq, found.state) == (log.state.seq, log.state)
    execute(postgres_url, "DELETE FROM harness.sessions WHERE id = 'ticket'")
    assert execute(postgres_url, "SELECT * FROM harness.snapshots") == []
