"""Lists stored sessions, in any store."""

import base64
import json
import math
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from typing import get_args

from attrs import evolve

from harness.errors import ConfigError, LogError, SessionNotFound
from harness.logs.abilities import searchable
from harness.protocols import SessionInfo, Store
from harness.records.classes import frozen
from harness.records.listing import SessionEntry, SessionOrder, SessionQuery, SessionStatus
from harness.records.log import Closed, Created, check_session_id
from harness.records.metadata import Metadata, check_metadata
from harness.util.checks import check_part
from harness.util.connections import Shared
from harness.util.loops import require_trio

PAGE, LARGEST_PAGE = 50, 10_000
UNFINISHED: frozenset[SessionStatus] = frozenset({"open", "detached", "parked"})


@frozen
class SessionPage:
    """One page of a listing."""

    sessions: tuple[SessionEntry, ...]
    """The sessions, newest first."""
    next: str | None
    """The value of `after` for the next page, which is safe in a URL. `None` on the last page."""


async def list_sessions(
    store: Store,
    *,
    metadata: Metadata | None = None,
    status: SessionStatus | Collection[SessionStatus] | None = None,
    order: SessionOrder = "created",
    limit: int = PAGE,
    after: str | None = None,
    subagents: bool = False,
) -> SessionPage:
    """Return one page of a store's sessions, newest first. No session is locked or changed.

    Args:
        store: The store to list.
        metadata: List only the sessions whose metadata has all of these entries.
        status: List only the sessions with this status, or with one of these.
        order: By `created`, the pages show each session once, whatever is written meanwhile. By `updated`,
            a session that is written moves to the first page, so that later pages leave it out.
        limit: The most sessions on the page, up to 10,000.
        after: The `next` of the page before.
        subagents: List the sessions of subagents too.

    Raises:
        ConfigError: An argument is invalid.
        InputError: `metadata` is invalid.
        StorageError: The store failed.
    """
    require_trio()
    check_part("store", store, "sessions", "connect")
    check_limit(limit)
    query = query_for(metadata, status, order, after, subagents)
    async with AsyncExitStack() as stack:
        return await read_page(await Shared(store).enter(stack), query, limit)


def check_limit(limit: int) -> int:
    if type(limit) is not int or not 1 <= limit <= LARGEST_PAGE:
        raise ConfigError(f"limit must be a whole number from 1 to {LARGEST_PAGE:,}, not {limit!r:.80}")
    return limit


def query_for(
    metadata: Metadata | None,
    status: SessionStatus | Collection[SessionStatus] | None,
    order: SessionOrder,
    after: str | None,
    subagents: bool,
) -> SessionQuery:
    if order not in get_args(SessionOrder):
        raise ConfigError(f"order must be 'created' or 'updated', not {order!r:.80}")
    statuses = [status] if isinstance(status, str) or not isinstance(status, Collection) else status
    for each in () if status is None else statuses:
        if each not in get_args(SessionStatus):
            raise ConfigError(f"{each!r:.80} is not a status: use {', '.join(get_args(SessionStatus))}")
    return SessionQuery(
        metadata=check_metadata(metadata),
        statuses=None if status is None else frozenset(each for each in statuses if each),
        order=order,
        after=None if after is None else _position(after, order),
        subagents=bool(subagents),
    )


async def read_page(store: Store, query: SessionQuery, limit: int | None) -> SessionPage:
    return page_of(await search(store, evolve(query, limit=limit and limit + 1)), query, limit)


def page_of(found: Sequence[SessionEntry], query: SessionQuery, limit: int | None) -> SessionPage:
    if limit is None or len(found) <= limit:
        return SessionPage(tuple(found), None)
    cursor = json.dumps([query.order, *query.position(found[limit - 1])])
    return SessionPage(tuple(found[:limit]), base64.urlsafe_b64encode(cursor.encode()).decode().rstrip("="))


async def search(store: Store, query: SessionQuery) -> Sequence[SessionEntry]:
    """Ask the store or, if it cannot search, read the first commit of each session that may match."""
    if (searcher := searchable(store)) is not None:
        return await searcher.search(query)
    entries = []
    for info in await _with_status(store, query):
        with suppress(SessionNotFound):
            entries.append(info.entry(*await _opening(store, info)))
    return query.select(entries)


async def unfinished(store: Store, due_by: float | None = None) -> list[SessionInfo]:
    """The sessions that have work left or are due by a time, subagents included, the last written first."""
    query = SessionQuery(statuses=UNFINISHED, due_by=due_by, subagents=True, order="updated")
    if (searcher := searchable(store)) is None:
        return await _with_status(store, query)
    return [SessionInfo.of(entry) for entry in await searcher.search(query)]


async def metadata_of(store: Store, session_id: str) -> dict[str, str]:
    """Read a session's metadata. Raises `SessionNotFound`."""
    _, created = await _first_record(store, session_id)
    return created.metadata if created else {}


async def _with_status(store: Store, query: SessionQuery) -> list[SessionInfo]:
    listed = [await _with_deadline(store, info) for info in await store.sessions()]
    return [info for info in listed if query.admits_status(info.closed or "open", info.wake_at)]


async def _with_deadline(store: Store, info: SessionInfo) -> SessionInfo:
    """A store need not list `wake_at`. Every wait has a deadline, so it is then read from the log."""
    if info.closed == "waiting" and info.wake_at is None:
        with suppress(SessionNotFound, LogError):
            async with aclosing(store.read(info.id, after=info.last_seq - 1)) as commits:
                if (last := await anext(commits, None)) and isinstance(closed := last.records[-1], Closed):
                    return evolve(info, wake_at=closed.wake_at)
    return info


async def _opening(store: Store, info: SessionInfo) -> tuple[float, Created | None]:
    try:
        return await _first_record(store, info.id)
    except LogError:
        return 0, None


async def _first_record(store: Store, session_id: str) -> tuple[float, Created | None]:
    async with aclosing(store.read(session_id)) as commits:
        commit = await anext(commits)
    return commit.at, first if isinstance(first := commit.records[0], Created) else None


def _position(cursor: str, order: SessionOrder) -> tuple[float, str]:
    with suppress(ValueError, TypeError, ConfigError):
        if len(cursor) < 300:
            given, time, session_id = json.loads(base64.urlsafe_b64decode(cursor + "=="))
            if given == order and math.isfinite(time):
                return float(time), check_session_id(session_id)
    raise ConfigError(f"after must be the `next` of a page in the order {order!r}, not {cursor!r:.80}")
