"""The `Store` contract, as a reusable test suite."""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, aclosing, contextmanager, suppress
from functools import wraps
from typing import Any

import trio

from harness.errors import ConfigError, SessionBusy, SessionExists, SessionNotFound, StorageError
from harness.logs.listing import list_sessions, unfinished
from harness.protocols import Connectable, Owner, Searchable, SessionInfo, Snapshotting, Store
from harness.records.content import Text
from harness.records.inputs import Input, Message
from harness.records.log import Closed, CloseReason, Commit, Created, Fork, cache_key_for
from harness.util.exceptions import ungrouped

TIMEOUT = 60


def _trio_test(test: Callable[[Any, Store], Awaitable[None]]) -> Callable[[Any, Store], None]:
    """Run the test in its own `trio.run`, so that no pytest plugin is needed."""

    async def connected(self: object, store: Store) -> None:
        async with AsyncExitStack() as stack:
            if isinstance(store, Connectable):
                store = await stack.enter_async_context(store.connect())
            with trio.fail_after(TIMEOUT), ungrouped():
                await test(self, store)

    @wraps(test)
    def run(self: object, store: Store) -> None:
        trio.run(connected, self, store)

    return run


def _assert_equal(found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"expected {expected!r:.500}, but found {found!r:.500}")


@contextmanager
def _raises(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"expected {kind.__name__}")


def _commit(seq: int, *texts: str, at: float = 1.5) -> Commit:
    return Commit(
        seq, at, tuple(Input(f"m{seq + n}", Message((Text(text),))) for n, text in enumerate(texts))
    )


_LOG = [_commit(1, "one"), _commit(2, "two", "three", "four"), _commit(5, "five")]


async def _stream(commits: list[Commit]) -> AsyncIterator[Commit]:
    for commit in commits:
        yield commit


async def _read(store: Store, session_id: str = "s", after: int = 0) -> list[Commit]:
    return [commit async for commit in store.read(session_id, after=after)]


def _session(
    name: str, at: float, closed: CloseReason | None, parent: str = "", **metadata: str
) -> list[Commit]:
    first = Commit(1, at, (Created(cache_key_for(name), "n", parent, metadata),))
    return [first, Commit(2, 100 - at, (Closed(closed),)) if closed else _commit(2, "x", at=100 - at)]


async def _ids(store: Store, **filters: Any) -> list[str]:
    return [entry.id for entry in (await list_sessions(store, **filters)).sessions]


async def _write(store: Store, commits: list[Commit], session_id: str = "s") -> Owner:
    owner = await store.acquire(session_id, create=True)
    for commit in commits:
        await store.append(owner, commit)
    return owner


async def _assert_absent(store: Store) -> None:
    _assert_equal(list(await store.sessions()), [])
    with _raises(SessionNotFound):
        await _read(store)


class StoreConformance:
    """Tests that a `Store` behaves as the harness requires.

    Subclass it under a name that starts with `Test`, and define a pytest fixture named `store` that returns
    an empty store. Each test runs in its own `trio.run`, and fails after 60 seconds.

    The suite cannot crash a store, so it does not check that appends are durable.
    """

    @_trio_test
    async def test_commits_are_read_back_in_order_while_the_writer_holds_them(self, store: Store) -> None:
        owner = await _write(store, _LOG)
        _assert_equal((owner.session_id, owner.last_seq, owner.torn_bytes), ("s", 0, 0))
        _assert_equal(await _read(store), _LOG)
        await store.release(owner)

    @_trio_test
    async def test_a_read_starts_at_the_commit_that_holds_the_next_record(self, store: Store) -> None:
        await store.create("s", _stream(_LOG))
        for after, first in enumerate([0, 1, 1, 1, 2, 3, 3]):
            _assert_equal(await _read(store, after=after), _LOG[first:])

    @_trio_test
    async def test_any_text_is_kept(self, store: Store) -> None:
        texts = ["\0", "\\u0000", "a\r\nb\u2028\x85", "é😀", "'; --%s", '\n{"crc": "', "", "x" * 3_000_000]
        log = [_commit(1, *texts, at=1790000000.1234567), Commit(9, 2, (Input("\ud800", Message(())),))]
        await store.release(await _write(store, log))
        _assert_equal(await _read(store), log)

    @_trio_test
    async def test_a_long_log_is_whole(self, store: Store) -> None:
        log = [_commit(seq, "x" * 900) for seq in range(1, 2500)]
        await store.create("s", _stream(log))
        _assert_equal(await _read(store), log)
        _assert_equal(await _read(store, after=2000), log[2000:])

    @_trio_test
    async def test_a_session_exists_only_once_it_has_a_commit(self, store: Store) -> None:
        owner = await store.acquire("s", create=True)
        await _assert_absent(store)
        await store.release(owner)
        await _assert_absent(store)
        with _raises(SessionNotFound):
            await store.acquire("s", create=False)
        with _raises(SessionNotFound):
            await store.delete("s")
        await store.create("s", _stream(_LOG))

    @_trio_test
    async def test_a_new_owner_goes_on_where_the_last_one_stopped(self, store: Store) -> None:
        await store.release(await _write(store, _LOG[:2]))
        owner = await store.acquire("s", create=False)
        _assert_equal(owner.last_seq, 4)
        await store.append(owner, _LOG[2])
        await store.release(owner)
        _assert_equal(await _read(store), _LOG)

    @_trio_test
    async def test_of_many_who_ask_at_once_one_becomes_the_writer(self, store: Store) -> None:
        owners: list[Owner] = []

        async def ask() -> None:
            with suppress(SessionBusy):
                owners.append(await store.acquire("s", create=True))

        for commit in _LOG:
            async with trio.open_nursery() as nursery:
                for _ in range(8):
                    nursery.start_soon(ask)
            _assert_equal(len(owners), 1)
            await store.append(owners[0], commit)
            await store.release(owners.pop())

    @_trio_test
    async def test_a_former_owner_can_change_nothing(self, store: Store) -> None:
        former = await _write(store, _LOG[:1])
        await store.release(former)
        with _raises(StorageError):
            await store.append(former, _LOG[1])
        owner = await store.acquire("s", create=False)
        _assert_equal(owner.token == former.token, False)
        for commit in _LOG[:2]:
            with _raises(StorageError):
                await store.append(former, commit)
        await store.release(former)
        with _raises(SessionBusy):
            await store.acquire("s", create=False)
        _assert_equal(await _read(store), _LOG[:1])
        await store.release(owner)

    @_trio_test
    async def test_repeating_the_last_append_changes_nothing(self, store: Store) -> None:
        await store.release(await _write(store, [_LOG[0], _LOG[0], _LOG[1], _LOG[1]]))
        await store.release(await _write(store, _LOG[1:]))
        _assert_equal(await _read(store), _LOG)

    @_trio_test
    async def test_a_commit_that_does_not_follow_is_refused(self, store: Store) -> None:
        owner = await _write(store, _LOG[:2])
        for commit in (
            _LOG[0],
            _commit(2, "a", "b", "c"),
            _commit(4, "overlap"),
            _commit(6, "gap"),
            _commit(5),
        ):
            with _raises(StorageError):
                await store.append(owner, commit)
        await store.release(owner)
        _assert_equal(await _read(store), _LOG[:2])

    @_trio_test
    async def test_a_cancelled_task_still_releases(self, store: Store) -> None:
        owner = await _write(store, _LOG)
        with trio.CancelScope() as scope:
            scope.cancel()
            await store.release(owner)
        await store.release(await store.acquire("s", create=False))

    @_trio_test
    async def test_a_follower_gets_each_new_commit_once_across_owners(self, store: Store) -> None:
        await store.create("s", _stream(_LOG[:1]))

        async def write_later(commit: Commit) -> None:
            await trio.sleep(0.02)
            await store.release(await _write(store, [commit]))

        async with aclosing(store.read("s", follow=True)) as follower:
            _assert_equal(await anext(follower), _LOG[0])
            for commit in _LOG[1:]:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(write_later, commit)
                    _assert_equal(await anext(follower, None), commit)
            await store.delete("s")
            with _raises(SessionNotFound):
                await anext(follower, None)

    @_trio_test
    async def test_create_never_replaces_a_session(self, store: Store) -> None:
        owner = await _write(store, _LOG[:1])
        sha256 = await store.put_blob("s", b"image")
        for _ in ("open", "released"):
            with _raises(SessionExists):
                await store.create("s", _stream(_LOG))
            await store.release(owner)
        _assert_equal(await _read(store), _LOG[:1])
        _assert_equal(await store.get_blob("s", sha256), b"image")

    @_trio_test
    async def test_create_is_all_or_nothing(self, store: Store) -> None:
        async def failing() -> AsyncIterator[Commit]:
            await store.put_blob("s", b"image")
            yield _commit(1, "x" * 3_000_000)
            yield _LOG[1]
            await _assert_absent(store)
            with _raises(SessionBusy):
                await store.acquire("s", create=True)
            raise ZeroDivisionError

        with _raises(ZeroDivisionError):
            await store.create("s", failing())
        with _raises(StorageError):
            await store.get_blob("s", hashlib.sha256(b"image").hexdigest())
        for commits in ([], _LOG[1:], [_LOG[0], _LOG[2]]):
            with _raises(StorageError):
                await store.create("s", _stream(commits))
        await _assert_absent(store)
        await store.create("s", _stream(_LOG))
        _assert_equal(await _read(store), _LOG)

    @_trio_test
    async def test_a_cancelled_create_leaves_nothing(self, store: Store) -> None:
        async def cancelling() -> AsyncIterator[Commit]:
            yield _LOG[0]
            scope.cancel()
            await trio.lowlevel.checkpoint()

        with trio.CancelScope() as scope:
            await store.create("s", cancelling())
        await _assert_absent(store)
        await store.create("s", _stream(_LOG))

    @_trio_test
    async def test_sessions_are_listed_newest_first(self, store: Store) -> None:
        closed = Commit(2, 30, (Closed("done"),))
        await store.create("a", _stream([_commit(1, "a", at=20)]))
        await store.create("b", _stream([_LOG[0], closed]))
        await store.release(await _write(store, [_LOG[0], closed, _commit(3, "x", "y", at=25)], "c"))
        expected = [
            SessionInfo("b", 30, 2, "done"),
            SessionInfo("c", 25, 4, None),
            SessionInfo("a", 20, 1, None),
        ]
        _assert_equal(list(await store.sessions()), expected)

    @_trio_test
    async def test_sessions_are_found_by_metadata_and_status(self, store: Store) -> None:
        odd = 'é😀\0\t\n"\\%'
        await store.create("a", _stream(_session("a", 1, "done", user="ann", team=odd)))
        await store.release(await _write(store, _session("b", 2, "failed", user="ann"), "b"))
        await store.create("c", _stream(_session("c", 3, "done", user="anna", note='"user": "ann"')))
        owner = await _write(store, _session("d", 4, None), "d")
        _assert_equal(await _ids(store), ["d", "c", "b", "a"])
        _assert_equal(await _ids(store, order="updated"), ["a", "b", "c", "d"])
        _assert_equal(await _ids(store, metadata={"user": "ann"}), ["b", "a"])
        _assert_equal(await _ids(store, metadata={"user": "ann"}, status="done"), ["a"])
        _assert_equal(await _ids(store, status=["open", "failed"]), ["d", "b"])
        (entry,) = (await list_sessions(store, metadata={"team": odd, "user": "ann"})).sessions
        _assert_equal((entry.created, entry.updated, entry.last_seq), (1, 99, 2))
        _assert_equal(entry.metadata, {"user": "ann", "team": odd})
        await store.append(owner, Commit(3, 200, (Closed("done"),)))
        _assert_equal(await _ids(store, status="done"), ["d", "c", "a"])
        await store.release(owner)
        await store.delete("a")
        await store.create("a", _stream(_session("a", 1, "done", user="bob")))
        _assert_equal(await _ids(store, metadata={"user": "ann"}), ["b"])

    @_trio_test
    async def test_a_listing_leaves_out_subagents_but_not_their_forks(self, store: Store) -> None:
        child = _session("p:1", 1, "done", parent="p")
        await store.release(await _write(store, child, "p:1"))
        await store.create("p:2", _stream([*child, Commit(3, 5, (Fork("p:1", 1, "m"), Closed("copied")))]))
        _assert_equal(await _ids(store), ["p:2"])
        found = (await list_sessions(store, subagents=True)).sessions
        _assert_equal([(entry.id, entry.parent) for entry in found], [("p:1", "p"), ("p:2", "")])

    @_trio_test
    async def test_pages_show_each_session_once_whatever_is_written_meanwhile(self, store: Store) -> None:
        for name, at in zip("aBcdefg", [3.1, 2.1, 2.1, 2.1, 2.1, 1.1, 0.1], strict=True):
            await store.create(name, _stream(_session(name, at, "done")))
        page = await list_sessions(store, limit=2)
        await store.delete("B")
        await store.create("new", _stream(_session("new", 9, "done")))
        await store.release(await _write(store, [_commit(3, "x", at=500)], "f"))
        pages = [page]
        while page.next:
            pages.append(page := await list_sessions(store, limit=2, after=page.next))
        _assert_equal(
            ["".join(entry.id for entry in each.sessions) for each in pages], ["aB", "cd", "ef", "g"]
        )

    @_trio_test
    async def test_unfinished_sessions_are_found(self, store: Store) -> None:
        reasons: list[CloseReason | None] = [None, "detached", "parked", "done", "needs_approval"]
        for at, reason in enumerate(reasons):
            await store.create(str(reason), _stream(_session(str(reason), at, reason)))
        _assert_equal([info.id for info in await unfinished(store)], ["None", "detached", "parked"])

    @_trio_test
    async def test_a_store_that_searches_finds_the_sessions_that_are_due(self, store: Store) -> None:
        if isinstance(store, Searchable):
            await store.create("s", _stream([_LOG[0], Commit(2, 2, (Closed("needs_approval", 50.5),))]))
            _assert_equal(await unfinished(store, 50), [])
            _assert_equal(await unfinished(store, 50.5), [SessionInfo("s", 2, 2, "needs_approval", 50.5)])
            await store.release(await _write(store, [Commit(3, 3, (Closed("done"),))]))
            _assert_equal(await unfinished(store, 60), [])

    @_trio_test
    async def test_delete_removes_one_idle_session_and_its_blobs(self, store: Store) -> None:
        await store.create("s.other", _stream(_LOG))
        owner = await _write(store, _LOG)
        sha256 = await store.put_blob("s", b"image")
        await store.put_blob("s.other", b"image")
        with _raises(SessionBusy):
            await store.delete("s")
        await store.release(owner)
        await store.delete("s")
        with _raises(StorageError):
            await store.get_blob("s", sha256)
        _assert_equal([info.id for info in await store.sessions()], ["s.other"])
        _assert_equal(await store.get_blob("s.other", sha256), b"image")
        await store.release(await _write(store, _LOG[:1]))
        _assert_equal(await _read(store), _LOG[:1])

    @_trio_test
    async def test_a_snapshot_is_its_owner_s_and_goes_with_its_session(self, store: Store) -> None:
        if isinstance(store, Snapshotting):
            owner = await _write(store, _LOG)
            for data in (b"first", bytes(range(256))):
                await store.put_snapshot(owner, data)
                _assert_equal(await store.get_snapshot("s"), data)
            await store.release(owner)
            with _raises(StorageError):
                await store.put_snapshot(owner, b"late")
            await store.delete("s")
            await store.create("s", _stream(_LOG))
            _assert_equal(await store.get_snapshot("s"), None)

    @_trio_test
    async def test_blobs_go_by_their_hash(self, store: Store) -> None:
        for data in (b"", bytes(range(256)) * 4096):
            async with trio.open_nursery() as nursery:
                for _ in range(4):
                    nursery.start_soon(store.put_blob, "s", data)
            sha256 = await store.put_blob("s", data)
            _assert_equal(sha256, hashlib.sha256(data).hexdigest())
            _assert_equal(await store.get_blob("s", sha256), data)
        for missing in ("0" * 64, "../s.jsonl"):
            with _raises(StorageError):
                await store.get_blob("s", missing)

    @_trio_test
    async def test_every_legal_id_is_a_session_of_its_own(self, store: Store) -> None:
        ids = ["a", "a.", "a..", "a.b", "a.jsonl", "a.new", "a:b@c_d-e", "9" * 128]
        for session_id in ids:
            await store.create(session_id, _stream([_commit(1, session_id)]))
        _assert_equal(sorted(info.id for info in await store.sessions()), sorted(ids))
        for session_id in ids:
            _assert_equal(await _read(store, session_id), [_commit(1, session_id)])

    @_trio_test
    async def test_an_illegal_id_is_refused_everywhere(self, store: Store) -> None:
        uses: list[Callable[[str], Awaitable[object]]] = [
            lambda name: store.acquire(name, create=True),
            lambda name: store.create(name, _stream(_LOG)),
            lambda name: _read(store, name),
            lambda name: store.delete(name),
            lambda name: store.put_blob(name, b""),
            lambda name: store.get_blob(name, "0" * 64),
        ]
        for name in ("", "..", "../s", "a/b", ".s", "s\n", "s\0", "é", "s" * 129):
            for use in uses:
                with _raises(ConfigError):
                    await use(name)
