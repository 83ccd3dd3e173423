"""The file store's index is only a cache: whatever happens to it, a search says what the logs say."""

import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random

import pytest

from harness.errors import HarnessError
from harness.logs.listing import list_sessions, unfinished
from harness.protocols import SessionQuery
from harness.records.log import Closed, Commit, Created
from harness.stores.disk import LocalDisk
from harness.stores.file import FileStore
from harness.stores.index import describe
from harness.testing.disk import Crashed, SimulatedDisk
from tests.stores.logs import commit, stream, write

ROOT = Path("/sessions")
EVERY = SessionQuery(subagents=True)


def log(reason="done", **metadata):
    return [Commit(1, 1.0, (Created("key", "nonce", "", metadata),)), Commit(2, 2.0, (Closed(reason),))]


class CountingDisk(LocalDisk):
    def __init__(self):
        self.logs_read = set()

    def read(self, path, offset, size):
        if path.suffix == ".jsonl":
            self.logs_read.add(path.stem)
        return super().read(path, offset, size)


async def logs_read(folder):
    await FileStore(folder, disk=(disk := CountingDisk())).search(EVERY)
    return disk.logs_read


def from_the_logs(disk):
    return EVERY.select(filter(None, (describe(disk, ROOT, name) for name in "abc")))


async def test_a_search_reads_only_the_logs_that_changed_since_their_owner_left(tmp_path):
    store = FileStore(tmp_path)
    await write(store, log(), "written")
    await store.create("created", stream(log()))
    owner = await store.acquire("created", create=False)
    assert await logs_read(tmp_path) == set()
    await store.append(owner, commit(3))
    assert await logs_read(tmp_path) == {"created"}
    assert await logs_read(tmp_path) == set()
    await store.release(owner)


async def test_a_store_without_an_index_is_read_once(tmp_path):
    await write(FileStore(tmp_path), log())
    shutil.rmtree(tmp_path / ".index")
    assert [await logs_read(tmp_path), await logs_read(tmp_path)] == [{"s"}, set()]


async def test_logs_that_are_copied_in_replaced_or_removed_by_hand_are_seen(tmp_path):
    store, other = FileStore(tmp_path / "a"), FileStore(tmp_path / "b")
    await write(store, log("failed"), "same")
    await write(store, log(user="secret"), "gone")
    await write(other, log("parked"), "same")
    await write(other, log("detached"), "new")
    assert await unfinished(store) == []
    before = (store.path / "same.jsonl").stat()
    for name in ("same", "new"):
        shutil.copyfile(other.path / f"{name}.jsonl", store.path / f"{name}.jsonl")
    os.utime(store.path / "same.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (store.path / "same.jsonl").stat().st_size == before.st_size
    (store.path / "gone.jsonl").unlink()
    assert {info.id: info.closed for info in await store.sessions()} == {"same": "parked", "new": "detached"}
    assert not any(b"secret" in path.read_bytes() for path in store.path.glob(".index/*"))


async def test_any_damage_to_the_index_changes_no_answer(tmp_path):
    store, random = FileStore(tmp_path), Random(1)
    await write(store, log("detached", user="ann"))
    expected = await store.search(EVERY)
    (shard,) = tmp_path.glob(".index/*")
    good = shard.read_bytes()
    for at in range(len(good)):
        shard.write_bytes(good[:at] + random.choice([b"\t", b"\n", b"1", b"\xff"]) + good[at + 1 :])
        assert await store.search(EVERY) == expected


async def test_deleting_a_session_takes_its_metadata_out_of_the_index(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.stores.index.SHARDS", 1)
    store = FileStore(tmp_path)
    await write(store, log(user="ann"), "a")
    await write(store, log(user="bob"), "aa")
    await store.delete("a")
    assert not any(b"ann" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert await logs_read(tmp_path) == set()


async def test_a_search_drops_outdated_lines(tmp_path):
    store = FileStore(tmp_path)
    for seq in range(1, 30):
        await write(store, [commit(seq)])
    await list_sessions(store)
    (shard,) = tmp_path.glob(".index/*")
    assert len(shard.read_bytes().strip().splitlines()) == 1


async def test_a_close_that_was_read_before_its_sync_is_not_trusted_after_a_power_loss():
    disk = SimulatedDisk(fate="garbled")
    await write(FileStore(ROOT, disk=disk), log()[:1], "a")
    owner = await (store := FileStore(ROOT, disk=disk)).acquire("a", create=False)
    disk.hook = lambda call: "kill" if call.name == "sync" else None
    with pytest.raises(Crashed):
        await store.append(owner, log()[1])
    disk.hook = None
    disk.restart()
    assert await unfinished(FileStore(ROOT, disk=disk)) == []
    for name in disk.list_folder(ROOT / ".index"):  # The kernel happens to store the index first.
        disk.sync(disk.open(ROOT / ".index" / name, create=False))
    disk.sync_folder(ROOT / ".index")
    disk.sync_folder(ROOT)
    disk.crash(power=True)
    disk.restart()
    assert [info.id for info in await unfinished(FileStore(ROOT, disk=disk))] == ["a"]


@pytest.mark.parametrize("fault", ["error", "full", "kill", "power"])
async def test_after_a_fault_at_any_call_a_search_says_what_the_logs_say(fault, monkeypatch):
    monkeypatch.setattr("harness.stores.index.SHARDS", 1)

    async def work(store):
        await write(store, log(), "a")
        await store.create("b", stream(log("parked")))
        owner = await store.acquire("a", create=False)
        await store.append(owner, commit(3))
        await store.search(EVERY)
        await store.append(owner, Commit(4, 4.0, (Closed("done"),)))
        await store.release(owner)
        await store.delete("b")
        await write(store, log("detached"), "b")

    for number in count(1):
        disk = SimulatedDisk(seed=number, hook=lambda call, n=number: fault if call.number == n else None)
        with suppress(Crashed, HarnessError):
            await work(FileStore(ROOT, disk=disk))
        if disk.calls < number:
            break
        for power in (False, True):
            disk.crash(power=power)
            disk.restart()
            assert await FileStore(ROOT, disk=disk).search(EVERY) == from_the_logs(disk), number
    assert number > 100
