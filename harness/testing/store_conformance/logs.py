"""Appending to a log, and reading it."""

from contextlib import aclosing

import trio

from harness.errors import SessionNotFound, StorageError
from harness.protocols import Store
from harness.records.inputs import Input, Message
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


class LogTests:
    @trio_test
    async def test_commits_are_read_back_in_order_while_the_writer_holds_them(self, store: Store) -> None:
        owner = await write_log(store, LOG)
        assert_equal((owner.session_id, owner.last_seq, owner.torn_bytes), ("s", 0, 0))
        assert_equal(await read_all(store), LOG)
        await store.release(owner)

    @trio_test
    async def test_a_read_starts_at_the_commit_that_holds_the_next_record(self, store: Store) -> None:
        await store.create("s", stream(LOG))
        for after, first in enumerate([0, 1, 1, 1, 2, 3, 3]):
            assert_equal(await read_all(store, after=after), LOG[first:])

    @trio_test
    async def test_any_text_is_kept(self, store: Store) -> None:
        texts = ["\0", "\\u0000", "a\r\nb\u2028\x85", "é😀", "'; --%s", '\n{"crc": "', "", "x" * 3_000_000]
        log = [commit_of(1, *texts, at=1790000000.1234567), Commit(9, 2, (Input("\ud800", Message(())),))]
        await store.release(await write_log(store, log))
        assert_equal(await read_all(store), log)

    @trio_test
    async def test_a_long_log_is_whole(self, store: Store) -> None:
        log = [commit_of(seq, "x" * 900) for seq in range(1, 2500)]
        await store.create("s", stream(log))
        assert_equal(await read_all(store), log)
        assert_equal(await read_all(store, after=2000), log[2000:])

    @trio_test
    async def test_a_session_exists_only_once_it_has_a_commit(self, store: Store) -> None:
        owner = await store.acquire("s", create=True)
        await assert_absent(store)
        await store.release(owner)
        await assert_absent(store)
        with raises(SessionNotFound):
            await store.acquire("s", create=False)
        with raises(SessionNotFound):
            await store.delete("s")
        await store.create("s", stream(LOG))

    @trio_test
    async def test_repeating_the_last_append_changes_nothing(self, store: Store) -> None:
        await store.release(await write_log(store, [LOG[0], LOG[0], LOG[1], LOG[1]]))
        await store.release(await write_log(store, LOG[1:]))
        assert_equal(await read_all(store), LOG)

    @trio_test
    async def test_a_commit_that_does_not_follow_is_refused(self, store: Store) -> None:
        owner = await write_log(store, LOG[:2])
        for commit in (
            LOG[0],
            commit_of(2, "a", "b", "c"),
            commit_of(4, "overlap"),
            commit_of(6, "gap"),
            commit_of(5),
        ):
            with raises(StorageError):
                await store.append(owner, commit)
        await store.release(owner)
        assert_equal(await read_all(store), LOG[:2])

    @trio_test
    async def test_a_follower_gets_each_new_commit_once_across_owners(self, store: Store) -> None:
        await store.create("s", stream(LOG[:1]))

        async def write_later(commit: Commit) -> None:
            await trio.sleep(0.02)
            await store.release(await write_log(store, [commit]))

        async with aclosing(store.read("s", follow=True)) as follower:
            assert_equal(await anext(follower), LOG[0])
            for commit in LOG[1:]:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(write_later, commit)
                    assert_equal(await anext(follower, None), commit)
            await store.delete("s")
            with raises(SessionNotFound):
                await anext(follower, None)
