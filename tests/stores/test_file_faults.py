"""The file store with a fault at each of its I/O calls in turn."""

import os
import sys
from contextlib import suppress
from itertools import count, product

import pytest

from harness.errors import SessionNotFound, StorageError
from harness.stores import blob_hash
from harness.stores.disk import LocalDisk
from harness.stores.file import FileStore
from harness.testing.disk import Crashed, SimulatedDisk
from tests.stores.logs import LOG, commit, read, stream, write

FAULTS = ["error", "full", "kill", "power"]


def strike(disk, faults):
    """Inject faults at the given I/O calls, counted from now."""
    start = disk.calls
    disk.hook = lambda call: faults.get(call.number - start)


async def after_each_fault(fault, prepare, act):
    """Yield what a new process finds, and whether `act` returned, after the fault and then a power loss."""
    for seed in range(6):
        for number in count(1):
            disk = SimulatedDisk(seed=100 * seed + number)
            store = FileStore("/sessions", disk=disk)
            await prepare(store)
            start, returned = disk.calls, False
            strike(disk, {number: fault})
            with suppress(StorageError, Crashed):
                await act(store)
                returned = True
            if disk.calls - start < number:
                break
            disk.hook = None
            disk.crash(power=True)
            disk.restart()
            yield FileStore("/sessions", disk=disk), returned


async def found(store):
    with suppress(SessionNotFound):
        return await read(store)
    return []


async def nothing(store):
    pass


async def create(store):
    async def commits():
        await store.put_blob("s", b"image")
        for each in LOG:
            yield each

    await store.create("s", commits())


@pytest.mark.parametrize("fault", FAULTS)
async def test_create_leaves_all_or_nothing(fault):
    async for store, returned in after_each_fault(fault, nothing, create):
        if not await found(store):
            assert not returned
            await create(store)
        assert await read(store) == LOG
        assert await store.get_blob("s", blob_hash(b"image")) == b"image"


@pytest.mark.parametrize("fault", FAULTS)
async def test_delete_never_leaves_a_log_without_its_blobs(fault):
    async for store, returned in after_each_fault(fault, create, lambda store: store.delete("s")):
        if await found(store):
            assert not returned
            assert await read(store) == LOG
            assert await store.get_blob("s", blob_hash(b"image")) == b"image"


@pytest.mark.parametrize(("first", "second"), list(product(FAULTS, FAULTS)))
async def test_what_an_owner_was_told_survives_any_two_faults(first, second):
    for one, gap in product(range(1, 26), range(1, 14)):
        disk = SimulatedDisk(seed=100 * one + gap)
        strike(disk, {one: first, one + gap: second})
        told = 0
        for _ in range(3):
            store = FileStore("/sessions", disk=disk)
            with suppress(StorageError, Crashed):
                owner = await store.acquire("s", create=True)
                assert owner.last_seq >= told
                told = owner.last_seq
                for each in LOG[told:]:
                    await store.append(owner, each)
                    told += 1
            disk.crash()
            disk.restart()
        disk.hook, disk.fate = None, "lost"
        disk.crash(power=True)
        disk.restart()
        assert await read(FileStore("/sessions", disk=disk)) == LOG


@pytest.mark.parametrize(
    ("name", "fault", "message"), [("write", "full", "No space left"), ("sync", "error", "Input/output")]
)
async def test_after_a_failed_append_only_a_new_owner_writes(name, fault, message):
    disk = SimulatedDisk()
    store = FileStore("/sessions", disk=disk)
    await write(store, LOG)
    owner = await store.acquire("s", create=False)
    disk.hook = lambda call: fault if call.name == name else None
    with pytest.raises(StorageError, match=f"cannot write /sessions/s.jsonl: {message}"):
        await store.append(owner, commit(4, "lost"))
    disk.hook = None
    with pytest.raises(StorageError, match="open the session again"):
        await store.append(owner, commit(4, "lost"))
    await store.release(owner)
    await write(store, [commit(4)])
    assert await read(store) == [*LOG, commit(4)]


async def test_a_listing_that_cannot_read_a_log_fails():
    disk = SimulatedDisk()
    store = FileStore("/sessions", disk=disk)
    await write(store, LOG)
    disk.hook = lambda call: "error" if call.name == "read" else None
    with pytest.raises(StorageError, match="Input/output"):
        await store.sessions()


class CountingDisk(SimulatedDisk):
    hops = bytes_read = 0

    async def run(self, work):
        self.hops += 1
        return await super().run(work)

    def read(self, path, offset, size):
        data = super().read(path, offset, size)
        self.bytes_read += len(data)
        return data


async def test_an_append_is_one_hop_one_write_and_one_sync():
    disk, calls = CountingDisk(), []
    store = FileStore("/sessions", disk=disk)
    owner = await store.acquire("s", create=True)
    disk.hops, disk.hook = 0, lambda call: calls.append(call.name)
    await store.append(owner, LOG[0])
    assert (disk.hops, [name for name in calls if name != "size"]) == (1, ["write", "sync"])


async def test_reading_passes_over_the_file_once_and_listing_reads_only_its_ends():
    disk = CountingDisk()
    store = FileStore("/sessions", disk=disk)
    await store.create("s", stream(commit(seq, "x" * 2000) for seq in range(1, 3001)))
    assert len(await read(store)) == 3000
    assert disk.bytes_read < 1.3 * len(disk.cached(store.path / "s.jsonl"))
    disk.bytes_read = 0
    await store.sessions()
    assert disk.bytes_read < 20_000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes this advice")
def test_a_new_owner_has_the_kernel_drop_what_it_cached_of_the_log(tmp_path, monkeypatch):
    advice = []
    monkeypatch.setattr(os, "posix_fadvise", lambda *arguments: advice.append(arguments))
    handle = LocalDisk().open(tmp_path / "log", create=True)
    LocalDisk().close(handle)
    assert advice == [(handle, 0, 0, os.POSIX_FADV_DONTNEED)]
