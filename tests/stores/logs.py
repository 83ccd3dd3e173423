"""Small logs for the stores' tests."""

from harness.records.content import Text
from harness.records.inputs import Input, Message
from harness.records.log import Commit


def commit(seq, text="hello"):
    return Commit(seq, 1.5, (Input(f"m{seq}", Message((Text(text),))),))


LOG = [commit(1, "één"), commit(2, 'two 😀\n{"crc": "'), commit(3, "three")]


async def stream(commits):
    for each in commits:
        yield each


async def read(store, session_id="s", **options):
    return [each async for each in store.read(session_id, **options)]


async def write(store, commits, session_id="s"):
    owner = await store.acquire(session_id, create=True)
    try:
        for each in commits:
            await store.append(owner, each)
    finally:
        await store.release(owner)
    return owner
