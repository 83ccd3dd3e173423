"""What any process can do with a stored session, without its lock: read it, and fork it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from harness.core.fork import Forking
from harness.errors import ConfigError
from harness.protocols import Commit, Sources, Store
from harness.records.events import Event, events_in
from harness.records.log import check_session_id, images_in
from harness.util.checks import check_part, check_position
from harness.util.loops import require_trio
from harness.util.sources import SystemSources


async def read_events(
    store: Store, session: str, *, after: int = 0, follow: bool = False
) -> AsyncGenerator[Event, None]:
    """The records past `after`. With `follow`, wait for more for ever, through crashes and resumes."""
    require_trio()
    check_part("store", store, "read")
    async with aclosing(store.read(session, after=check_position(after), follow=follow)) as commits:
        async for commit in commits:
            for event in events_in(commit, after):
                yield event


async def fork(
    store: Store, parent: str, *, turn: int, session: str | None = None, sources: Sources | None = None
) -> str:
    """Copy `parent` through its reply number `turn`, counted from 1, and return the new session's id."""
    require_trio()
    check_part("store", store, "read")
    if type(turn) is not int or turn < 1:
        raise ConfigError(f"turn must be a whole number from 1 up, not {turn!r}")
    sources = sources or SystemSources()
    child = sources.new_id() if session is None else check_session_id(session)
    async with aclosing(_inheritance(store, Forking(parent, turn), child, sources)) as commits:
        await store.create(child, commits)
    return child


async def _inheritance(
    store: Store, forking: Forking, child: str, sources: Sources
) -> AsyncGenerator[Commit, None]:
    async with aclosing(store.read(forking.parent)) as commits:
        async for commit in commits:
            if inherited := forking.inherit(commit):
                for image in (image for record in inherited.records for image in images_in(record)):
                    await store.put_blob(child, await store.get_blob(forking.parent, image.sha256))
                yield inherited
            if forking.finished:
                break
    if forking.answered < forking.turn:
        raise ConfigError(f"session {forking.parent} has {forking.answered} turns, not {forking.turn}")
    if end := forking.end(sources.new_id(), round(sources.now(), 3)):
        yield end
