import errno
from pathlib import Path

import pytest
import trio

from harness.testing.disk import Crashed, SimulatedDisk

FOLDER = Path("/store")
FILE = FOLDER / "log"


def half_synced(**options):
    disk = SimulatedDisk(**options)
    disk.make_folder(FOLDER)
    handle = disk.open(FILE, create=True)
    disk.write(handle, b"synced ")
    disk.sync(handle)
    disk.sync_folder(FOLDER)
    disk.write(handle, b"and not")
    return disk, handle


def after_power_loss(**options):
    disk, _ = half_synced(**options)
    disk.crash(power=True)
    assert disk.cached(FILE) == disk.durable(FILE)
    return disk.cached(FILE)


def test_process_death_drops_locks_and_keeps_the_cache():
    disk, handle = half_synced()
    with pytest.raises(BlockingIOError):
        disk.open(FILE, create=False)
    disk.crash()
    with pytest.raises(Crashed):
        disk.sync(handle)
    with pytest.raises(Crashed):
        disk.remove(FILE)
    disk.restart()
    assert (disk.cached(FILE), disk.durable(FILE)) == (b"synced and not", b"synced ")
    disk.sync(disk.open(FILE, create=False))
    assert disk.durable(FILE) == b"synced and not"


def test_power_loss_loses_tears_or_garbles_only_what_is_unsynced():
    assert after_power_loss(fate="lost") == b"synced "
    assert after_power_loss(fate="kept") == b"synced and not"
    torn = {after_power_loss(fate="torn", seed=seed) for seed in range(99)}
    assert torn == {b"synced and not"[:size] for size in range(7, 15)}
    garbled = after_power_loss(fate="garbled")
    assert garbled.startswith(b"synced ") and len(garbled) == 14 and garbled != b"synced and not"


def test_one_seed_gives_one_outcome():
    first, second = ([after_power_loss(seed=seed) for seed in range(20)] for _ in range(2))
    assert first == second and len(set(first)) > 4


def test_a_name_is_durable_only_once_its_folder_is_synced():
    disk, _ = half_synced(fate="lost")
    disk.rename(FILE, FOLDER / "new")
    assert disk.durable(FOLDER / "new") is None
    disk.crash(power=True)
    disk.restart()
    assert disk.list_folder(FOLDER) == ["log"]


def test_a_full_disk_makes_a_short_write():
    disk, handle = half_synced(seed=1)
    disk.hook = lambda call: "full" if call.data == b"x" * 99 else None
    with pytest.raises(OSError) as caught:
        disk.write(handle, b"x" * 99)
    assert caught.value.errno == errno.ENOSPC
    assert 0 < disk.cached(FILE).count(b"x") < 99


def test_a_failed_sync_may_drop_bytes_that_reads_still_show():
    stored = set()
    for seed in range(9):
        disk, handle = half_synced(seed=seed)
        disk.hook = lambda call: "error"
        with pytest.raises(OSError):
            disk.sync(handle)
        disk.hook = None
        disk.sync(handle)
        assert disk.cached(FILE) == b"synced and not"
        stored.add(disk.durable(FILE))
    assert stored == {b"synced and not", b"synced " + bytes(7)}


async def test_work_takes_its_latency_and_is_never_abandoned(autojump_clock):
    with trio.move_on_after(1):
        result = await SimulatedDisk(latency=5).run(trio.current_time)
    assert result == 5
