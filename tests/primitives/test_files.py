import errno
import fcntl
import itertools
import os
import stat

import pytest
import trio

from harness.errors import ConfigError, ToolError
from harness.primitives import read_file, write_file
from tests.primitives.jobs import new_job


class Killed(BaseException):
    """Like a signal, it runs no handler of errors."""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/f").write_bytes(b"old")
    return tmp_path / "work/f"


def append(job, file):
    return write_file(job, "f", lambda: file.read_bytes() + b"+")


def fail_at(patch, step, error):
    """Raise just before or after one of the calls that change the disk."""
    steps = itertools.count()

    def failing(real):
        def call(*args, **options):
            if next(steps) == step:
                raise error
            real(*args, **options)
            if next(steps) == step:
                raise error

        return call

    for name in ("fsync", "symlink", "replace", "unlink"):
        patch.setattr(os, name, failing(getattr(os, name)))


async def killed_at(step, job, file):
    with pytest.MonkeyPatch.context() as patch:
        fail_at(patch, step, Killed())
        try:
            await append(job, file)
        except Killed:
            return True
    return False


async def test_a_write_killed_at_any_two_steps_happens_once(tmp_path, file, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda handle: None)
    seen = set()
    for first, second in itertools.product(range(13), range(17)):
        file.write_bytes(b"old")
        for step in (first, second):
            killed = await killed_at(step, new_job(tmp_path, f"c{first}-{second}"), file)
            seen.add((killed, file.read_bytes()))
        outcome = await append(new_job(tmp_path, f"c{first}-{second}"), file)
        assert (outcome.status, file.read_bytes(), os.listdir(file.parent)) == ("completed", b"old+", ["f"])
    assert seen == {(True, b"old"), (True, b"old+"), (False, b"old+")}


@pytest.mark.parametrize("at_site", [True, False])
async def test_a_replay_keeps_what_was_written_since(tmp_path, file, at_site):
    await write_file(new_job(tmp_path), "f", b"ours")
    file.write_bytes(b"theirs")
    outcome = await write_file(new_job(tmp_path, at_site=at_site), "f", b"ours")
    assert (outcome.status, file.read_bytes()) == ("completed", b"theirs")


async def test_without_evidence_elsewhere_nothing_is_written(tmp_path, file):
    with pytest.raises(ToolError, match="interrupted on another host"):
        await append(new_job(tmp_path, at_site=False), file)
    assert file.read_bytes() == b"old"


@pytest.mark.parametrize("step", range(13))
async def test_a_cancel_after_a_crash_tells_the_truth(tmp_path, file, step):
    await killed_at(step, new_job(tmp_path), file)
    before, job = file.read_bytes(), new_job(tmp_path)
    job.canceled.set()
    outcome = await append(job, file)
    assert outcome.status == {b"old": "canceled", b"old+": "completed"}[before]
    assert (file.read_bytes(), os.listdir(file.parent)) == (before, ["f"])


@pytest.mark.parametrize("step", range(7))
async def test_a_full_disk_leaves_the_old_file_and_no_litter(tmp_path, file, step):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ToolError, match="Cannot write f: No space"):
        fail_at(patch, step, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
        await append(new_job(tmp_path), file)
    assert (file.read_bytes(), os.listdir(file.parent)) == (b"old", ["f"])


async def test_writers_at_once_lose_nothing(tmp_path, file):
    async with trio.open_nursery() as nursery:
        for number in range(10):
            nursery.start_soon(append, new_job(tmp_path, f"c{number}"), file)
    assert file.read_bytes() == b"old" + b"+" * 10


async def test_a_cancel_ends_the_wait_for_another_writer(tmp_path, file):
    folder, job = os.open(file.parent, os.O_RDONLY), new_job(tmp_path)
    fcntl.flock(folder, fcntl.LOCK_EX)
    job.canceled.set()
    assert (await append(job, file)).status == "canceled"
    os.close(folder)


async def test_a_write_follows_links_and_keeps_the_mode(tmp_path, file):
    file.chmod(0o751)
    file.with_name("link").symlink_to("f")
    await write_file(new_job(tmp_path), "link", b"new")
    assert file.with_name("link").is_symlink()
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (b"new", 0o751)


async def test_misuse_is_named(tmp_path, file):
    with pytest.raises(ConfigError, match="reattach"):
        await write_file(new_job(tmp_path, recovery="repeat"), "f", b"")
    await write_file(new_job(tmp_path), "f", b"")
    with pytest.raises(ConfigError, match="only one file"):
        await write_file(new_job(tmp_path), "g", b"")


@pytest.mark.parametrize(
    ("path", "why"),
    [("pipe", "Not a regular file"), (".", "Is a directory"), ("f/g", "Not a directory"), ("loop", "links")],
)
async def test_only_regular_files_are_read_or_replaced(tmp_path, file, path, why):
    os.mkfifo(file.with_name("pipe"))
    file.with_name("loop").symlink_to("loop")
    with pytest.raises(ToolError, match=f"Cannot read .*{why}"):
        await read_file(new_job(tmp_path), path)
    with pytest.raises(ToolError, match=f"Cannot write .*{why}"):
        await write_file(new_job(tmp_path), path, b"")


async def test_a_read_has_a_limit(tmp_path, file):
    assert await read_file(new_job(tmp_path), "f", limit=3) == b"old"
    with pytest.raises(ToolError, match="Larger than 2 bytes"):
        await read_file(new_job(tmp_path), file, limit=2)
