"""Forks a stored session, from any process and without its lock."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from harness.core.fork import ForkBuilder
from harness.errors import ConfigError
from harness.protocols import Commit, Sources, Store
from harness.records.log import check_session_id, images_in
from harness.util.checks import check_part
from harness.util.loops import require_trio
from harness.util.sources import SystemSources, log_time


async def fork(
    store: Store, parent: str, *, turn: int, session: str | None = None, sources: Sources | None = None
) -> str:
    """Copy a session up to one of the model's replies, and return the copy's id.

    The copy is stored whole or not at all, even if this call is cancelled. `parent` is not changed.

    Args:
        store: The store that holds `parent`, and gets the copy.
        parent: The id of the session to copy. It may be open.
        turn: The last reply to keep, counted from 1.
        session: The copy's id. By default a random one.
        sources: The clock and ids, for deterministic tests.

    Raises:
        ConfigError: `parent` has fewer replies.
        SessionNotFound: There is no session `parent`.
        SessionExists: The id `session` is taken.
    """
    require_trio()
    check_part("store", store, "read")
    if type(turn) is not int or turn < 1:
        raise ConfigError(f"turn must be a whole number from 1 up, not {turn!r}")
    sources = sources or SystemSources()
    child = sources.new_id() if session is None else check_session_id(session)
    async with aclosing(_inheritance(store, ForkBuilder(parent, turn), child, sources)) as commits:
        await store.create(child, commits)
    return child


async def _inheritance(
    store: Store, builder: ForkBuilder, child: str, sources: Sources
) -> AsyncGenerator[Commit, None]:
    async with aclosing(store.read(builder.parent)) as commits:
        async for commit in commits:
            if inherited := builder.inherit(commit):
                for image in (image for record in inherited.records for image in images_in(record)):
                    await store.put_blob(child, await store.get_blob(builder.parent, image.sha256))
                yield inherited
            if builder.finished:
                break
    if builder.answered < builder.turn:
        raise ConfigError(f"session {builder.parent} has {builder.answered} turns, not {builder.turn}")
    if end := builder.end(sources.new_id(), log_time(sources.now())):
        yield end
