"""Two instances over one storage, in one process or two, and an owner that is killed."""

import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any
from unittest import SkipTest

import trio

from harness.errors import SessionBusy, SessionExists, SessionNotFound, StorageError
from harness.protocols import Commit, Owner, Store
from harness.stores import blob_hash
from harness.testing.store_conformance.helpers import (
    LOG,
    assert_equal,
    commit_of,
    connected,
    raises,
    read_all,
    run_test,
    stream,
    write_log,
)
from harness.testing.store_conformance.process import Other, other_process

RACES = 10


class SharingTests:
    def reopen(self, store: Store) -> Store:
        """Return a new instance over the storage of `store`, as another program would make it."""
        raise SkipTest("define reopen(self, store), which returns a second instance over the same storage")

    def test_two_instances_never_both_own_a_session(self, store: Store) -> None:
        second = self.reopen(store)

        async def test(first: Store) -> None:
            async with connected(second) as other:
                await _take_turns(first, lambda function, *arguments: function(other, *arguments))

        run_test(test, store)

    def test_two_processes_never_both_own_a_session(self, store: Store) -> None:
        self._with_another_process(_take_turns, store)

    def test_a_killed_owner_loses_its_session_and_none_of_its_commits(self, store: Store) -> None:
        self._with_another_process(_outlive, store)

    def _with_another_process(self, test: Callable[[Store, Other], Awaitable[None]], store: Store) -> None:
        def make() -> Store:
            with suppress(SkipTest):
                return self.reopen(store)
            return store

        async def if_shared(ours: Store) -> None:
            await other(_create, "shared")
            if not await ours.sessions():
                raise SkipTest("this store keeps its sessions within one process")
            await ours.delete("shared")
            await test(ours, other)

        with other_process(make) as other:
            run_test(if_shared, store)


async def _take_turns(store: Store, other: Other) -> None:
    first = await other(write_log, [])
    with raises(SessionBusy):
        await store.acquire("s", create=True)
    with raises(SessionBusy):
        await store.create("s", stream(LOG))
    await other(_call, "append", first, LOG[0])
    assert_equal(await read_all(store), LOG[:1])
    with raises(SessionBusy):
        await store.acquire("s", create=False)
    with raises(SessionBusy):
        await store.delete("s")
    with raises(SessionExists):
        await store.create("s", stream(LOG))
    await other(_call, "release", first)

    second = await store.acquire("s", create=False)
    assert_equal((second.last_seq, second.token == first.token), (1, False))
    with raises(StorageError):
        await other(_call, "append", first, LOG[1])
    await other(_call, "release", first)
    assert_equal(await other(_try_to_own), None)
    await store.append(second, LOG[1])
    await store.release(second)

    third = await other(write_log, LOG[2:])  # It must not go by what it saw as the first owner.
    assert_equal((third.last_seq, await other(read_all)), (4, LOG))
    await other(_call, "release", third)
    for number in range(RACES):
        await _race(store, other, f"race{number // 2}")


async def _race(store: Store, other: Other, session_id: str) -> None:
    won: list[Owner | None] = []

    async def they_ask() -> None:
        won.append(await other(_try_to_own, session_id))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(they_ask)
        ours = await _try_to_own(store, session_id)
    owners = [each for each in (ours, *won) if each]
    assert_equal(len(owners), 1)
    (owner,) = owners
    winner = partial(_call, store) if ours else partial(other, _call)
    await winner("append", owner, commit_of(owner.last_seq + 1, "won"))
    await winner("release", owner)


async def _outlive(store: Store, other: Other) -> None:
    with raises(EOFError):
        await other(_write_and_die)
    assert_equal(await read_all(store), LOG[:2])
    assert_equal(await store.get_blob("s", blob_hash(b"image")), b"image")
    assert_equal([(info.id, info.last_seq) for info in await store.sessions()], [("s", 4)])
    with raises(SessionNotFound):
        await read_all(store, "half")
    for session_id, rest in (("s", LOG[2:]), ("half", LOG)):
        owner = await _take_over(store, session_id)
        assert_equal(owner.last_seq, rest[0].seq - 1)
        for commit in rest:
            await store.append(owner, commit)
        await store.release(owner)
        assert_equal(await read_all(store, session_id), LOG)


async def _take_over(store: Store, session_id: str) -> Owner:
    """A lease may have to run out. Giving up before the test's own timeout lets this name the cause."""
    give_up_at = trio.current_effective_deadline() - 1
    while not (owner := await _try_to_own(store, session_id)):
        if trio.current_time() >= give_up_at:
            raise AssertionError(f"session {session_id} is still busy, although its owner was killed")
        await trio.sleep(0.05)
    return owner


async def _write_and_die(store: Store) -> None:
    """Die as the owner of one session, in the middle of creating another."""

    async def dying() -> AsyncIterator[Commit]:
        yield commit_of(1, "x" * 3_000_000)
        yield LOG[1]
        owner = await write_log(store, LOG[:1])
        await store.put_blob("s", b"image")
        await store.append(owner, LOG[1])
        os.kill(os.getpid(), signal.SIGKILL)

    await store.create("half", dying())


async def _try_to_own(store: Store, session_id: str = "s") -> Owner | None:
    with suppress(SessionBusy):
        return await store.acquire(session_id, create=True)
    return None


async def _create(store: Store, session_id: str) -> None:
    await store.create(session_id, stream(LOG))


async def _call(store: Store, method: str, *arguments: object) -> Any:
    return await getattr(store, method)(*arguments)
