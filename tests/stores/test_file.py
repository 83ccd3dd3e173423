"""The file store on the real file system, with real processes."""

import json
import os
import stat
import subprocess
import sys
import zlib

import pytest

from harness.errors import ConfigError, SessionBusy, StorageError
from harness.records.log import Commit
from harness.stores import common, open_store
from harness.stores.disk import LocalDisk
from harness.stores.file import FileStore
from harness.testing.disk import SimulatedDisk
from tests.stores.logs import LOG, commit, read, stream, write

OWNER = """
import subprocess, sys, trio
from harness.stores.file import FileStore

async def main():
    await FileStore(sys.argv[1]).acquire("s", create=False)
    subprocess.Popen(["sh", "-c", "echo started; cat"], close_fds=False).wait()

trio.run(main)
"""

FILLER = """
import resource, sys, trio
from harness.errors import StorageError
from harness.records.log import Commit, Notice
from harness.stores.file import FileStore

async def main():
    store = FileStore(sys.argv[1])
    owner = await store.acquire("s", create=True)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2500, 2500))
    try:
        for seq in range(1, 9):
            await store.append(owner, Commit(seq, 1, (Notice("length", "x" * 900),)))
    except StorageError as error:
        print(seq, error)

trio.run(main)
"""


async def test_the_lock_ends_with_its_process_even_while_a_command_lives(tmp_path):
    store = FileStore(tmp_path)
    await write(store, LOG)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", OWNER, tmp_path], **pipes) as owner:
        assert owner.stdout.readline() == b"started\n"
        with pytest.raises(SessionBusy, match="session s is busy"):
            await store.acquire("s", create=False)
        assert await read(store) == LOG
        owner.kill()
        owner.wait()
        await write(store, [commit(4)])
        owner.stdin.write(b"alive\n")
        assert owner.stdout.readline() == b"alive\n"


async def test_a_real_short_write_is_refused_and_the_session_resumes(tmp_path):
    filler = subprocess.run([sys.executable, "-c", FILLER, tmp_path], capture_output=True, text=True)
    assert filler.stdout == f"3 cannot write {tmp_path}/s.jsonl: File too large\n"
    owner = await write(FileStore(tmp_path), [commit(3)])
    assert (owner.last_seq, owner.torn_bytes) == (2, 0)


async def test_an_idle_session_holds_one_descriptor(tmp_path):
    def descriptors():
        return len(os.listdir("/dev/fd"))

    store, before = FileStore(tmp_path), descriptors()
    owner = await store.acquire("s", create=True)
    await store.append(owner, LOG[0])
    await store.put_blob("s", b"image")
    follower = store.read("s", follow=True)
    await anext(follower)
    assert descriptors() <= before + 1
    await follower.aclose()
    await store.release(owner)
    assert descriptors() <= before


async def test_every_file_and_folder_is_private(tmp_path):
    store, mask = FileStore(tmp_path / "new" / "sessions"), os.umask(0)
    try:
        await write(store, LOG)
        os.truncate(store.path / "s.jsonl", 200)
        await write(store, [])
        await store.put_blob("s", b"image")
    finally:
        os.umask(mask)
    modes = sorted(stat.filemode(path.stat().st_mode) for path in tmp_path.rglob("*"))
    assert modes == ["-rw-------"] * 4 + ["drwx------"] * 4


async def test_an_id_cannot_reach_outside_the_folder(tmp_path):
    await write(FileStore(tmp_path), LOG)
    store = FileStore(tmp_path / "inner")
    for name in ("../s", str(tmp_path / "s")):
        with pytest.raises(ConfigError, match="not a session id"):
            await store.delete(name)
    assert sorted(os.listdir(tmp_path)) == [".index", "s.jsonl"]


class CaseBlindDisk(LocalDisk):
    """Finds a name in any letter case, as macOS does."""

    def find(self, path):
        return next((twin for twin in path.parent.iterdir() if twin.name.lower() == path.name.lower()), path)

    def open(self, path, *, create):
        return super().open(self.find(path), create=create)

    def read(self, path, offset, size):
        return super().read(self.find(path), offset, size)

    def size(self, path):
        return super().size(self.find(path))


async def test_ids_that_differ_only_in_case_never_share_a_log(tmp_path):
    store = FileStore(tmp_path, disk=CaseBlindDisk())
    await write(store, LOG, "Ticket")
    for use in (
        lambda: store.acquire("ticket", create=True),
        lambda: store.create("ticket", stream(LOG)),
        lambda: store.delete("ticket"),
        lambda: read(store, "ticket"),
    ):
        with pytest.raises(ConfigError, match="ticket differs from Ticket only in letter case"):
            await use()
    assert await read(store, "Ticket") == LOG


async def test_ids_that_differ_only_in_case_are_two_sessions_where_the_disk_allows():
    store = FileStore("/sessions", disk=SimulatedDisk())
    await write(store, LOG, "Ticket")
    await write(store, LOG[:1], "ticket")
    assert (await read(store, "Ticket"), await read(store, "ticket")) == (LOG, LOG[:1])


async def test_an_image_is_stored_once(tmp_path):
    store = FileStore(tmp_path)
    (sha256,) = {await store.put_blob("s", b"image") for _ in range(3)}
    assert os.listdir(tmp_path / "s.blobs") == [sha256]


async def test_delete_leaves_a_backup_by_hard_link_whole(tmp_path):
    store = FileStore(tmp_path)
    await write(store, LOG)
    os.link(tmp_path / "s.jsonl", tmp_path / "backup.jsonl")
    await store.delete("s")
    assert await read(store, "backup") == LOG


async def test_the_file_is_json_lines_with_the_documented_checksums(tmp_path):
    await write(FileStore(tmp_path), LOG)
    header, *lines = (tmp_path / "s.jsonl").read_bytes().splitlines()
    assert json.loads(header) == {"format": "harness-log", "version": 1, "session": "s"}
    crcs = [f"{zlib.crc32(data):08x}" for data in (header, *(line[19:] for line in lines))]
    assert [json.loads(line)["prev"] for line in lines] == crcs[:-1]
    assert [json.loads(line)["crc"] for line in lines] == crcs[1:]


async def test_what_cannot_be_stored_is_refused_and_the_writer_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(common, "MAX_COMMIT", 1000)
    monkeypatch.setattr(common, "MAX_BLOB", 1000)
    store = FileStore(tmp_path)
    owner = await store.acquire("s", create=True)
    with pytest.raises(StorageError, match="over the limit of 1,000"):
        await store.append(owner, commit(1, "x" * 1000))
    with pytest.raises(StorageError, match="over the limit of 1,000"):
        await store.put_blob("s", bytes(1001))
    with pytest.raises(StorageError, match="not JSON"):
        await store.append(owner, Commit(1, float("nan"), LOG[0].records))
    await store.append(owner, LOG[0])
    await store.release(owner)
    assert await read(store) == LOG[:1]


async def test_a_store_whose_folder_is_a_file_says_so(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=r"file/s\.jsonl: Not a directory"):
        await FileStore(tmp_path / "file").acquire("s", create=True)


def test_open_store_takes_a_folder_or_the_default(tmp_path, private_home):
    assert open_store(str(tmp_path)).path == tmp_path
    assert open_store(None).path == open_store("").path == private_home / "sessions"
    with pytest.raises(ConfigError, match=r"not a 'mysql' URL$"):
        open_store("mysql://me:secret@127.0.0.1/db")
