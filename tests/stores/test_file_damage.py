"""Log files that were cut, damaged, or saved again by other programs."""

import json
import zlib
from codecs import BOM_UTF8

import pytest

from harness.errors import LogError, SessionExists, SessionNotFound, StorageError
from harness.stores.file import FileStore
from harness.testing.disk import SimulatedDisk
from tests.stores.logs import LOG, commit, read, stream, write


@pytest.fixture
async def store(tmp_path):
    store = FileStore(tmp_path)
    await write(store, LOG)
    return store


@pytest.fixture
async def log(store):
    return store.path / "s.jsonl"


def holding(data):
    """A store that holds these bytes as its log, on a disk whose syncs cost nothing."""
    disk = SimulatedDisk()
    store = FileStore("/sessions", disk=disk)
    disk.make_folder(store.path)
    handle = disk.open(store.path / "s.jsonl", create=True)
    disk.write(handle, data)
    disk.close(handle)
    return store, disk


async def test_a_log_cut_at_any_byte_keeps_its_whole_commits_and_takes_more(log):
    data = log.read_bytes()
    ends = [at for at, byte in enumerate(data) if byte == ord("\n")]
    for size in range(len(data) + 1):
        store, disk = holding(data[:size])
        whole = LOG[: sum(end <= size for end in ends[1:])]
        if whole:
            assert await read(store) == whole
            assert [info.last_seq for info in await store.sessions()] == [len(whole)]
        else:
            with pytest.raises(SessionNotFound):
                await read(store)
        assert disk.cached(store.path / "s.jsonl") == data[:size]

        new = commit(len(whole) + 1, "new")
        owner = await write(store, [new])
        torn = data[max((end + 1 for end in ends if end <= size), default=0) : size]
        assert (owner.last_seq, owner.torn_bytes) == (len(whole), len(torn))
        assert disk.durable(store.path / "s.torn") == (torn + b"\n" if torn else None)
        assert (await write(store, [])).torn_bytes == 0
        assert await read(store) == [*whole, new]


async def test_any_changed_byte_before_the_last_commit_is_an_error_that_names_its_line(log):
    data = log.read_bytes()
    for at in range(data.index(b"\n") + 1, data.rindex(b"\n", 0, -1) + 1):
        damaged = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        store, disk = holding(damaged)
        line = data.count(b"\n", 0, at) + 1
        with pytest.raises(LogError, match=f"s.jsonl, line {line}:"):
            await read(store)
        with pytest.raises(LogError, match=f"s.jsonl, line {line}:"):
            await store.acquire("s", create=True)
        assert disk.cached(store.path / "s.jsonl") == damaged


def by_line(change):
    return lambda data: b"".join(change(data.splitlines(keepends=True)))


def rewritten(**options):
    return by_line(lambda lines: [json.dumps(json.loads(line), **options).encode() + b"\n" for line in lines])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (by_line(lambda lines: lines[:2] + lines[3:]), "line 3: does not follow"),
        (by_line(lambda lines: lines + lines[-1:]), "line 5: does not follow"),
        (by_line(lambda lines: [*lines[:2], b"# a note\n", *lines[2:]]), "line 3: damaged"),
        (by_line(lambda lines: lines[1:]), "not a session log"),
        (rewritten(separators=(",", ":")), "line 2: damaged"),
        (rewritten(sort_keys=True), "line 2: damaged"),
        (rewritten(indent=2), "not a session log"),
        (lambda data: data.decode().encode("utf-16"), "not a session log"),
        (lambda data: data.replace(b'"version":1', b'"version":2'), "format 2, .* only format 1"),
        (lambda data: b"my notes", "not a session log"),
    ],
)
async def test_a_file_that_no_crash_could_leave_is_refused_and_left_alone(store, log, change, message):
    log.write_bytes(data := change(log.read_bytes()))
    with pytest.raises(LogError, match=message):
        await read(store)
    for _ in ("once", "and it is not left locked"):
        with pytest.raises(LogError, match=message):
            await store.acquire("s", create=True)
    with pytest.raises((LogError, SessionExists)):
        await store.create("s", stream(LOG))
    assert log.read_bytes() == data


@pytest.mark.parametrize(
    "change",
    [
        lambda data: BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: BOM_UTF8 + b"\r\n" + data.replace(b"\n", b" \r\n\r\n"),
        lambda data: data.rstrip(),
    ],
)
async def test_a_log_as_editors_save_it_reads_like_a_clean_one(store, log, change):
    log.write_bytes(change(log.read_bytes()))
    assert [info.last_seq for info in await store.sessions()] == [3]
    assert (await write(store, [commit(4)])).torn_bytes == 0
    assert await read(store) == [*LOG, commit(4)]


async def test_a_reader_gets_the_commits_before_the_damage(store, log):
    log.write_bytes(log.read_bytes().replace(b"two", b"too"))
    reader = store.read("s")
    assert await anext(reader) == LOG[0]
    with pytest.raises(LogError, match="line 3"):
        await anext(reader)


async def test_a_record_from_a_later_release_names_its_line(store, log):
    prev = json.loads(log.read_bytes().splitlines()[-1])["crc"]
    rest = f'"prev":"{prev}","last":4,"seq":4,"at":1,"records":[{{"type":"hologram"}}]}}'.encode()
    log.write_bytes(log.read_bytes() + b'{"crc": "%08x",%b\n' % (zlib.crc32(rest), rest))
    with pytest.raises(LogError, match=r"line 5: .*hologram"):
        await read(store)


async def test_a_damaged_log_can_be_deleted(store, log):
    log.write_bytes(log.read_bytes().replace("één".encode(), b"one"))
    await store.delete("s")
    assert [path for path in store.path.rglob("*") if path.is_file()] == []


async def test_other_files_do_not_hide_the_sessions(store):
    (store.path / "notes.jsonl").write_text("{}\n")
    (store.path / "not an id.jsonl").touch()
    (store.path / "folder.jsonl").mkdir()
    assert [info.id for info in await store.sessions()] == ["s"]


async def test_a_renamed_log_is_a_session_of_that_name(store, log):
    log.rename(store.path / "t.jsonl")
    await write(store, [commit(4)], "t")
    assert await read(store, "t") == [*LOG, commit(4)]


async def test_a_damaged_blob_is_an_error_until_it_is_put_again(store):
    sha256 = await store.put_blob("s", b"image")
    (store.path / "s.blobs" / sha256).write_bytes(b"imago")
    with pytest.raises(LogError, match="damaged"):
        await store.get_blob("s", sha256)
    await store.put_blob("s", b"image")
    assert await store.get_blob("s", sha256) == b"image"


@pytest.mark.parametrize("extra", [b"", b"\n"])
async def test_nothing_is_acknowledged_once_the_file_was_replaced_under_its_writer(store, log, extra):
    owner = await store.acquire("s", create=False)
    log.with_suffix(".saved").write_bytes(log.read_bytes() + extra)
    log.with_suffix(".saved").replace(log)
    with pytest.raises(StorageError, match="another program"):
        await store.append(owner, commit(4))
    await store.release(owner)
    assert await read(store) == LOG


async def test_a_follower_goes_on_past_a_torn_tail(store, log):
    log.write_bytes(log.read_bytes()[:-9])
    follower = store.read("s", follow=True)
    assert [await anext(follower), await anext(follower)] == LOG[:2]
    await write(store, [commit(3, "another")])
    assert await anext(follower) == commit(3, "another")
    await follower.aclose()
