"""Listing and finding sessions."""

from typing import Any

from harness.logs.abilities import searchable
from harness.logs.listing import list_sessions, unfinished
from harness.protocols import SessionInfo, Store
from harness.records.log import Closed, CloseReason, Commit, Created, Fork, cache_key_for
from harness.testing.store_conformance.helpers import (
    LOG,
    assert_equal,
    commit_of,
    stream,
    trio_test,
    write_log,
)


def _session(
    name: str, at: float, closed: CloseReason | None, parent: str = "", **metadata: str
) -> list[Commit]:
    first = Commit(1, at, (Created(cache_key_for(name), "n", parent, metadata),))
    return [first, Commit(2, 100 - at, (Closed(closed),)) if closed else commit_of(2, "x", at=100 - at)]


async def _ids(store: Store, **filters: Any) -> list[str]:
    return [entry.id for entry in (await list_sessions(store, **filters)).sessions]


class ListingTests:
    @trio_test
    async def test_sessions_are_listed_newest_first(self, store: Store) -> None:
        closed = Commit(2, 30, (Closed("done"),))
        await store.create("a", stream([commit_of(1, "a", at=20)]))
        await store.create("b", stream([LOG[0], closed]))
        await store.release(await write_log(store, [LOG[0], closed, commit_of(3, "x", "y", at=25)], "c"))
        expected = [
            SessionInfo("b", 30, 2, "done"),
            SessionInfo("c", 25, 4, None),
            SessionInfo("a", 20, 1, None),
        ]
        assert_equal(list(await store.sessions()), expected)

    @trio_test
    async def test_sessions_are_found_by_metadata_and_status(self, store: Store) -> None:
        odd = 'é😀\0\t\n"\\%'
        await store.create("a", stream(_session("a", 1, "done", user="ann", team=odd)))
        await store.release(await write_log(store, _session("b", 2, "failed", user="ann"), "b"))
        await store.create("c", stream(_session("c", 3, "done", user="anna", note='"user": "ann"')))
        owner = await write_log(store, _session("d", 4, None), "d")
        assert_equal(await _ids(store), ["d", "c", "b", "a"])
        assert_equal(await _ids(store, order="updated"), ["a", "b", "c", "d"])
        assert_equal(await _ids(store, metadata={"user": "ann"}), ["b", "a"])
        assert_equal(await _ids(store, metadata={"user": "ann"}, status="done"), ["a"])
        assert_equal(await _ids(store, status=["open", "failed"]), ["d", "b"])
        (entry,) = (await list_sessions(store, metadata={"team": odd, "user": "ann"})).sessions
        assert_equal((entry.created, entry.updated, entry.last_seq), (1, 99, 2))
        assert_equal(entry.metadata, {"user": "ann", "team": odd})
        await store.append(owner, Commit(3, 200, (Closed("done"),)))
        assert_equal(await _ids(store, status="done"), ["d", "c", "a"])
        await store.release(owner)
        await store.delete("a")
        await store.create("a", stream(_session("a", 1, "done", user="bob")))
        assert_equal(await _ids(store, metadata={"user": "ann"}), ["b"])

    @trio_test
    async def test_a_listing_leaves_out_subagents_but_not_their_forks(self, store: Store) -> None:
        child = _session("p:1", 1, "done", parent="p")
        await store.release(await write_log(store, child, "p:1"))
        await store.create("p:2", stream([*child, Commit(3, 5, (Fork("p:1", 1, "m"), Closed("copied")))]))
        assert_equal(await _ids(store), ["p:2"])
        found = (await list_sessions(store, subagents=True)).sessions
        assert_equal([(entry.id, entry.parent) for entry in found], [("p:1", "p"), ("p:2", "")])

    @trio_test
    async def test_pages_show_each_session_once_whatever_is_written_meanwhile(self, store: Store) -> None:
        for name, at in zip("aBcdefg", [3.1, 2.1, 2.1, 2.1, 2.1, 1.1, 0.1], strict=True):
            await store.create(name, stream(_session(name, at, "done")))
        page = await list_sessions(store, limit=2)
        await store.delete("B")
        await store.create("new", stream(_session("new", 9, "done")))
        await store.release(await write_log(store, [commit_of(3, "x", at=500)], "f"))
        pages = [page]
        while page.next:
            pages.append(page := await list_sessions(store, limit=2, after=page.next))
        assert_equal(
            ["".join(entry.id for entry in each.sessions) for each in pages], ["aB", "cd", "ef", "g"]
        )

    @trio_test
    async def test_unfinished_sessions_are_found(self, store: Store) -> None:
        reasons: list[CloseReason | None] = [None, "detached", "parked", "done", "needs_approval"]
        for at, reason in enumerate(reasons):
            await store.create(str(reason), stream(_session(str(reason), at, reason)))
        assert_equal([info.id for info in await unfinished(store)], ["None", "detached", "parked"])

    @trio_test
    async def test_a_store_that_searches_finds_the_sessions_that_are_due(self, store: Store) -> None:
        if searchable(store) is not None:
            await store.create("s", stream([LOG[0], Commit(2, 2, (Closed("needs_approval", 50.5),))]))
            assert_equal(await unfinished(store, 50), [])
            assert_equal(await unfinished(store, 50.5), [SessionInfo("s", 2, 2, "needs_approval", 50.5)])
            await store.release(await write_log(store, [Commit(3, 3, (Closed("done"),))]))
            assert_equal(await unfinished(store, 60), [])
