"""An edit never undoes a change that another program makes between its read and its write."""

import os
import sys
import threading
import time

import pytest

from harness.errors import ToolError
from harness.primitives import write_file
from tests.primitives.jobs import new_job


def in_place_with_the_same_size_and_time(path):
    before = path.stat()
    path.write_text("ONE two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def by_rename(path):
    path.with_name("new").write_text("ONE two")
    path.with_name("new").replace(path)


@pytest.fixture
async def job(tmp_path):
    return new_job(tmp_path)


@pytest.fixture
async def path(job):
    (path := job.session.workspace / "a").write_text("one two")
    return path


def edit(path, meanwhile=lambda: None):
    def make():
        data = path.read_bytes()
        meanwhile()
        return data.replace(b"two", b"three")

    return make


@pytest.mark.parametrize("change", [in_place_with_the_same_size_and_time, by_rename])
async def test_the_edit_is_made_again_on_the_new_content(job, path, change):
    changes = [change]
    await write_file(job, path, edit(path, lambda: changes and changes.pop()(path)))
    assert path.read_text() == "ONE three"


async def test_a_file_that_keeps_changing_is_left_alone(job, path, autojump_clock):
    with pytest.raises(ToolError, match="Not changed: another program keeps changing"):
        await write_file(job, path, edit(path, lambda: path.write_text(path.read_text() + "!")))
    assert (path.read_text().rstrip("!"), os.listdir(path.parent)) == ("one two", ["a"])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who has a file open")
async def test_the_edit_waits_for_a_save_that_is_half_done(job, path):
    file = path.open("w", buffering=1)
    file.write("two\n")
    threading.Thread(target=lambda: (time.sleep(0.05), file.write("rest\n"), file.close())).start()
    await write_file(job, path, edit(path))
    assert path.read_text() == "three\nrest\n"


async def test_a_change_at_the_instant_of_the_rename_is_kept_and_reported(job, path, monkeypatch):
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda *a, **k: (path.write_text("theirs"), replace(*a, **k)))
    with pytest.raises(ToolError, match=f"version is in {job.directory}/output.txt"):
        await write_file(job, path, edit(path))
    assert (job.directory / "output.txt").read_text() == "theirs"
