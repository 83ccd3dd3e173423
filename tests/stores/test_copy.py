from itertools import product

import pytest

from harness.errors import SessionBusy, SessionExists, SessionNotFound, StorageError
from harness.records.content import Image
from harness.records.inputs import Input, Message
from harness.records.log import Commit, ToolCallStatus
from harness.stores import blob_hash
from harness.stores.copy import copy_session
from harness.stores.file import FileStore
from harness.stores.memory import MemoryStore
from harness.stores.postgres import PostgresStore
from tests.stores.logs import LOG, commit, read, write

PICTURES = [b"sent \0", b"viewed \xff"]
SENT, VIEWED = (Image(blob_hash(data), "image/png", 1, 1) for data in PICTURES)
WITH_IMAGES = [
    *LOG,
    Commit(4, 2.5, (Input("m4", Message((SENT,))), ToolCallStatus("c1", "completed", (VIEWED, SENT)))),
]


@pytest.fixture
def make(request, tmp_path_factory):
    return {
        "memory": MemoryStore,
        "file": lambda: FileStore(tmp_path_factory.mktemp("store")),
        "postgres": lambda: PostgresStore(request.getfixturevalue("postgres").new_database()),
    }


@pytest.mark.parametrize("kinds", list(product(["memory", "file", "postgres"], repeat=2)), ids="-".join)
async def test_a_copy_has_the_log_and_its_images_and_goes_on_alone(make, kinds):
    source, target = (make[kind]() for kind in kinds)
    await write(source, WITH_IMAGES)
    hashes = [await source.put_blob("s", data) for data in PICTURES]
    await copy_session(source, target, "s")
    assert await target.sessions() == await source.sessions()
    assert [await target.get_blob("s", sha256) for sha256 in hashes] == PICTURES
    await write(target, [commit(6)])
    assert (await read(source), await read(target)) == (WITH_IMAGES, [*WITH_IMAGES, commit(6)])


async def test_a_copy_that_fails_leaves_nothing_and_frees_the_source():
    source, target = MemoryStore(), MemoryStore()
    with pytest.raises(SessionNotFound):
        await copy_session(source, target, "s")
    await write(source, WITH_IMAGES)
    await source.put_blob("s", PICTURES[0])
    with pytest.raises(StorageError, match=f"no blob {VIEWED.sha256}"):
        await copy_session(source, target, "s")
    assert await target.sessions() == []

    await write(target, LOG[:1])
    with pytest.raises(SessionExists):
        await copy_session(source, target, "s")
    assert await read(target) == LOG[:1]

    await source.acquire("s", create=False)
    with pytest.raises(SessionBusy):
        await copy_session(source, MemoryStore(), "s")
