"""One writer at a time, within one instance of a store."""

from contextlib import suppress

import trio

from harness.errors import SessionBusy, StorageError
from harness.protocols import Owner, Store
from harness.testing.store_conformance.helpers import (
    LOG,
    assert_equal,
    raises,
    read_all,
    trio_test,
    write_log,
)


class OwnerTests:
    @trio_test
    async def test_a_new_owner_goes_on_where_the_last_one_stopped(self, store: Store) -> None:
        await store.release(await write_log(store, LOG[:2]))
        owner = await store.acquire("s", create=False)
        assert_equal(owner.last_seq, 4)
        await store.append(owner, LOG[2])
        await store.release(owner)
        assert_equal(await read_all(store), LOG)

    @trio_test
    async def test_of_many_who_ask_at_once_one_becomes_the_writer(self, store: Store) -> None:
        owners: list[Owner] = []

        async def ask() -> None:
            with suppress(SessionBusy):
                owners.append(await store.acquire("s", create=True))

        for commit in LOG:
            async with trio.open_nursery() as nursery:
                for _ in range(8):
                    nursery.start_soon(ask)
            assert_equal(len(owners), 1)
            await store.append(owners[0], commit)
            await store.release(owners.pop())

    @trio_test
    async def test_a_former_owner_can_change_nothing(self, store: Store) -> None:
        former = await write_log(store, LOG[:1])
        await store.release(former)
        with raises(StorageError):
            await store.append(former, LOG[1])
        owner = await store.acquire("s", create=False)
        assert_equal(owner.token == former.token, False)
        for commit in LOG[:2]:
            with raises(StorageError):
                await store.append(former, commit)
        await store.release(former)
        with raises(SessionBusy):
            await store.acquire("s", create=False)
        assert_equal(await read_all(store), LOG[:1])
        await store.release(owner)

    @trio_test
    async def test_a_cancelled_task_still_releases(self, store: Store) -> None:
        owner = await write_log(store, LOG)
        with trio.CancelScope() as scope:
            scope.cancel()
            await store.release(owner)
        await store.release(await store.acquire("s", create=False))
