"""What the tests of the `Store` contract share."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from functools import partial, wraps
from typing import Any

import trio

from harness.errors import SessionNotFound
from harness.protocols import Connectable, Owner, Store
from harness.records.content import Text
from harness.records.inputs import Input, Message
from harness.records.log import Commit
from harness.util.exceptions import ungrouped

TIMEOUT = 60


@asynccontextmanager
async def connected(store: Store) -> AsyncIterator[Store]:
    with ungrouped():
        async with store.connect() if isinstance(store, Connectable) else nullcontext(store) as ready:
            yield ready


def run_test(test: Callable[[Store], Awaitable[None]], store: Store) -> None:
    """Run the test in its own `trio.run`, so that no pytest plugin is needed."""

    async def run() -> None:
        async with connected(store) as ready:
            with trio.fail_after(TIMEOUT), ungrouped():
                await test(ready)

    trio.run(run)


def trio_test(test: Callable[[Any, Store], Awaitable[None]]) -> Callable[[Any, Store], None]:
    @wraps(test)
    def run(self: object, store: Store) -> None:
        run_test(partial(test, self), store)

    return run


def assert_equal(found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"expected {expected!r:.500}, but found {found!r:.500}")


@contextmanager
def raises(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"expected {kind.__name__}")


def commit_of(seq: int, *texts: str, at: float = 1.5) -> Commit:
    return Commit(
        seq, at, tuple(Input(f"m{seq + n}", Message((Text(text),))) for n, text in enumerate(texts))
    )


LOG = [commit_of(1, "one"), commit_of(2, "two", "three", "four"), commit_of(5, "five")]


async def stream(commits: list[Commit]) -> AsyncIterator[Commit]:
    for commit in commits:
        yield commit


async def read_all(store: Store, session_id: str = "s", after: int = 0) -> list[Commit]:
    return [commit async for commit in store.read(session_id, after=after)]


async def write_log(store: Store, commits: list[Commit], session_id: str = "s") -> Owner:
    owner = await store.acquire(session_id, create=True)
    for commit in commits:
        await store.append(owner, commit)
    return owner


async def assert_absent(store: Store) -> None:
    assert_equal(list(await store.sessions()), [])
    with raises(SessionNotFound):
        await read_all(store)
