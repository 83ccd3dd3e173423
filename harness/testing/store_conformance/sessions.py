"""Creating and deleting sessions, and their ids, blobs and snapshots."""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable

import trio

from harness.errors import ConfigError, SessionBusy, SessionExists, StorageError
from harness.protocols import Snapshotting, Store
from harness.records.log import Commit
from harness.testing.store_conformance.helpers import (
    LOG,
    assert_absent,
    assert_equal,
    commit_of,
    raises,
    read_all,
    stream,
    trio_test,
    write_log,
)


class SessionTests:
    @trio_test
    async def test_create_never_replaces_a_session(self, store: Store) -> None:
        owner = await write_log(store, LOG[:1])
        sha256 = await store.put_blob("s", b"image")
        for _ in ("open", "released"):
            with raises(SessionExists):
                await store.create("s", stream(LOG))
            await store.release(owner)
        assert_equal(await read_all(store), LOG[:1])
        assert_equal(await store.get_blob("s", sha256), b"image")

    @trio_test
    async def test_create_is_all_or_nothing(self, store: Store) -> None:
        async def failing() -> AsyncIterator[Commit]:
            await store.put_blob("s", b"image")
            yield commit_of(1, "x" * 3_000_000)
            yield LOG[1]
            await assert_absent(store)
            with raises(SessionBusy):
                await store.acquire("s", create=True)
            raise ZeroDivisionError

        with raises(ZeroDivisionError):
            await store.create("s", failing())
        with raises(StorageError):
            await store.get_blob("s", hashlib.sha256(b"image").hexdigest())
        for commits in ([], LOG[1:], [LOG[0], LOG[2]]):
            with raises(StorageError):
                await store.create("s", stream(commits))
        await assert_absent(store)
        await store.create("s", stream(LOG))
        assert_equal(await read_all(store), LOG)

    @trio_test
    async def test_a_cancelled_create_leaves_nothing(self, store: Store) -> None:
        async def cancelling() -> AsyncIterator[Commit]:
            yield LOG[0]
            scope.cancel()
            await trio.lowlevel.checkpoint()

        with trio.CancelScope() as scope:
            await store.create("s", cancelling())
        await assert_absent(store)
        await store.create("s", stream(LOG))

    @trio_test
    async def test_delete_removes_one_idle_session_and_its_blobs(self, store: Store) -> None:
        await store.create("s.other", stream(LOG))
        owner = await write_log(store, LOG)
        sha256 = await store.put_blob("s", b"image")
        await store.put_blob("s.other", b"image")
        with raises(SessionBusy):
            await store.delete("s")
        await store.release(owner)
        await store.delete("s")
        with raises(StorageError):
            await store.get_blob("s", sha256)
        assert_equal([info.id for info in await store.sessions()], ["s.other"])
        assert_equal(await store.get_blob("s.other", sha256), b"image")
        await store.release(await write_log(store, LOG[:1]))
        assert_equal(await read_all(store), LOG[:1])

    @trio_test
    async def test_blobs_go_by_their_hash(self, store: Store) -> None:
        for data in (b"", bytes(range(256)) * 4096):
            async with trio.open_nursery() as nursery:
                for _ in range(4):
                    nursery.start_soon(store.put_blob, "s", data)
            sha256 = await store.put_blob("s", data)
            assert_equal(sha256, hashlib.sha256(data).hexdigest())
            assert_equal(await store.get_blob("s", sha256), data)
        for missing in ("0" * 64, "../s.jsonl"):
            with raises(StorageError):
                await store.get_blob("s", missing)

    @trio_test
    async def test_every_legal_id_is_a_session_of_its_own(self, store: Store) -> None:
        ids = ["a", "a.", "a..", "a.b", "a.jsonl", "a.new", "a:b@c_d-e", "9" * 128]
        for session_id in ids:
            await store.create(session_id, stream([commit_of(1, session_id)]))
        assert_equal(sorted(info.id for info in await store.sessions()), sorted(ids))
        for session_id in ids:
            assert_equal(await read_all(store, session_id), [commit_of(1, session_id)])

    @trio_test
    async def test_an_illegal_id_is_refused_everywhere(self, store: Store) -> None:
        uses: list[Callable[[str], Awaitable[object]]] = [
            lambda name: store.acquire(name, create=True),
            lambda name: store.create(name, stream(LOG)),
            lambda name: read_all(store, name),
            lambda name: store.delete(name),
            lambda name: store.put_blob(name, b""),
            lambda name: store.get_blob(name, "0" * 64),
        ]
        for name in ("", "..", "../s", "a/b", ".s", "s\n", "s\0", "é", "s" * 129):
            for use in uses:
                with raises(ConfigError):
                    await use(name)

    @trio_test
    async def test_a_snapshot_is_its_owner_s_and_goes_with_its_session(self, store: Store) -> None:
        if isinstance(store, Snapshotting):
            owner = await write_log(store, LOG)
            for data in (b"first", bytes(range(256))):
                await store.put_snapshot(owner, data)
                assert_equal(await store.get_snapshot("s"), data)
            await store.release(owner)
            with raises(StorageError):
                await store.put_snapshot(owner, b"late")
            await store.delete("s")
            await store.create("s", stream(LOG))
            assert_equal(await store.get_snapshot("s"), None)
