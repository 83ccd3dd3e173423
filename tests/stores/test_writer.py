"""What each method of the writer has made durable by the time that it returns, and what it leaves open."""

from pathlib import Path

import pytest

from harness.errors import StorageError
from harness.stores.writer import Writer
from harness.testing.disk import SimulatedDisk
from tests.stores.logs import LOG

PATH = Path("/sessions/s.jsonl")
TORN = PATH.with_suffix(".torn")


@pytest.fixture
def disk():
    return SimulatedDisk(fate="lost")


def created(disk, commits=LOG[:1]):
    writer = Writer(disk, PATH)
    writer.lock(create=True)
    writer.draft()
    writer.publish()
    for commit in commits:
        writer.append(commit)
    return writer


def reopened(disk):
    disk.crash()
    disk.restart()
    writer = Writer(disk, PATH)
    writer.lock(create=False)
    writer.scan()
    return writer


def put(disk, path, data):
    handle = disk.open(path, create=True)
    disk.write(handle, data)
    disk.sync(handle)
    disk.close(handle)
    disk.sync_folder(path.parent)


def fail_once(disk, name, fault="error"):
    faults = [fault]
    disk.hook = lambda call: faults.pop() if faults and call.name == name else None


def test_a_published_log_is_durable_and_locked_and_a_stale_draft_is_no_part_of_it(disk):
    disk.make_folder(PATH.parent)
    put(disk, PATH.with_suffix(".new"), b"stale")
    writer = created(disk, [])
    assert disk.durable(PATH) == disk.cached(PATH)
    assert (disk.durable(PATH).count(b"\n"), b"stale" in disk.durable(PATH)) == (1, False)
    assert (len(disk._handles), writer.settled) == (1, False)
    with pytest.raises(BlockingIOError):
        Writer(disk, PATH).lock(create=False)
    writer.append(LOG[0])
    assert writer.settled
    assert disk.durable(PATH) == disk.cached(PATH)


@pytest.mark.parametrize("batch", [3, 1000])
def test_each_torn_tail_is_durable_on_a_line_of_its_own_before_it_is_cut(disk, batch, monkeypatch):
    monkeypatch.setattr("harness.stores.writer.BATCH", batch)
    writer, kept = created(disk), []
    whole = disk.cached(PATH)
    disk.hook = lambda call: kept.append(disk.durable(TORN)) if call.name == "truncate" else None
    for tail in (b'{"first', b'{"the second'):
        writer.write(tail)
        writer = reopened(disk)
        assert (writer.quarantine_tail(), writer.quarantine_tail()) == (len(tail), 0)
        assert (disk.cached(PATH), len(disk._handles)) == (whole, 1)
    assert kept == [b'{"first\n', b'{"first\n{"the second\n']


@pytest.mark.parametrize("missing", [0, 1])
def test_a_new_owner_syncs_and_completes_what_the_last_one_only_wrote(disk, missing):
    created(other := SimulatedDisk(), LOG)
    whole = other.cached(PATH)
    disk.make_folder(PATH.parent)
    disk.write(disk.open(PATH, create=True), whole[: len(whole) - missing])
    reopened(disk).settle()
    assert disk.durable(PATH) == whole


@pytest.mark.parametrize("name", ["write", "sync"])
def test_a_failed_append_is_durably_undone_and_ends_the_writer(disk, name):
    writer, calls, faults = created(disk), [], {name: "error"}
    before = disk.durable(PATH)
    disk.hook = lambda call: calls.append(call.name) or faults.pop(call.name, None)
    with pytest.raises(OSError):
        writer.append(LOG[1])
    assert (disk.cached(PATH), calls[-2:], writer.settled) == (before, ["truncate", "sync"], False)
    with pytest.raises(StorageError, match="an earlier write"):
        writer.append(LOG[1])
    with pytest.raises(StorageError, match="no durable end"):
        writer.put_snapshot(b"{}")


@pytest.mark.parametrize("commits", [[], LOG[:1]])
def test_a_log_that_another_program_has_changed_is_left_alone(disk, commits):
    writer = created(disk, commits)
    disk.write(writer._handles[0], b"theirs")
    changed, calls = disk.cached(PATH), []
    disk.hook = lambda call: calls.append(call.name)
    if commits:
        with pytest.raises(StorageError, match="another program"):
            writer.put_snapshot(b"{}")
        writer.seal()
        assert set(calls) == {"size"}
        with pytest.raises(StorageError, match="another program"):
            writer.append(LOG[1])
    writer.leave()
    assert (disk.cached(PATH), disk._handles) == (changed, {})


@pytest.mark.parametrize("held", ["nothing", "a commit", "a torn tail", "a failed append"])
def test_leaving_removes_only_a_log_that_never_held_anything(disk, held):
    writer = created(disk, LOG[:1] if held == "a commit" else [])
    if held == "a torn tail":
        writer.write(b'{"first')
        (writer := reopened(disk)).quarantine_tail()
    if held == "a failed append":
        fail_once(disk, "sync")
        with pytest.raises(OSError):
            writer.append(LOG[0])
    writer.leave()
    assert (disk.durable(PATH) is None, disk._handles) == (held == "nothing", {})


@pytest.mark.parametrize("full", [None, "open", "rename"])
def test_erasing_durably_removes_every_file_and_the_log_last_even_on_a_full_disk(disk, full):
    writer, left = created(disk), []
    others = [PATH.with_suffix(suffix) for suffix in (".blobs", ".snapshot", ".torn", ".new")]
    for path in others:
        put(disk, path, b"old")

    def hook(call):
        if (call.name, call.path) == ("remove", PATH):
            left.append([disk.cached(PATH), *map(disk.durable, others)])
        return "full" if call.name == full else None

    disk.hook = hook
    writer.erase()
    assert (left, disk.durable(PATH)) == ([[b"", None, None, None, None]], None)


def test_erasing_stops_at_any_other_error(disk):
    writer = created(disk)
    before = disk.cached(PATH)
    fail_once(disk, "open")
    with pytest.raises(OSError):
        writer.erase()
    assert disk.cached(PATH) == before


def test_an_abandoned_log_is_durably_empty_before_its_blobs_go(disk):
    writer, seen = created(disk), []
    disk.hook = lambda call: seen.append(disk.durable(PATH)) if call.name == "remove" else None
    writer.abandon()
    assert (set(seen), disk.durable(PATH)) == ({b""}, None)


def test_closing_frees_every_handle_although_one_fails(disk, monkeypatch):
    def close(handle):
        closed.append(handle)
        raise OSError("cannot close")

    writer, closed = created(disk), []
    writer.draft()
    monkeypatch.setattr(disk, "close", close)
    writer.close()
    assert sorted(closed) == sorted(disk._handles)
