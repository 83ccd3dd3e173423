"""Forks a stored session, from any process and without its lock."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing

from harness.core.fork import ForkBuilder
from harness.errors import ConfigError, LogError
from harness.protocols import Commit, Sources, Store
from harness.records.log import attachments_in, check_session_id
from harness.util.checks import check_part
from harness.util.loops import require_trio
from harness.util.sources import SystemSources, log_time

logger = logging.getLogger("harness.fork")


async def fork(
    store: Store,
    parent: str,
    *,
    turn: int | None = None,
    session: str | None = None,
    sources: Sources | None = None,
) -> str:
    """Copy a session up to one of the model's replies, and return the copy's id.

    The copy is stored whole or not at all, even if this call is cancelled. `parent` is not changed.

    Args:
        store: The store that holds `parent`, and gets the copy.
        parent: The id of the session to copy. It may be open.
        turn: The last reply to keep, counted from 1. By default the copy takes the whole log or, if that
            is damaged, all that comes before the damage, with a warning to `logging`.
        session: The copy's id. By default a random one.
        sources: The clock and ids, for deterministic tests.

    Raises:
        ConfigError: `parent` has fewer replies.
        LogError: The log is damaged before that reply.
        SessionNotFound: There is no session `parent`.
        SessionExists: The id `session` is taken.
    """
    require_trio()
    check_part("store", store, "read")
    if turn is not None and (type(turn) is not int or turn < 1):
        raise ConfigError(f"turn must be a whole number from 1 up, not {turn!r}")
    sources = sources or SystemSources()
    child = sources.new_id() if session is None else check_session_id(session)
    async with aclosing(_inheritance(store, ForkBuilder(parent, turn), child, sources)) as commits:
        await store.create(child, commits)
    return child


async def _inheritance(
    store: Store, builder: ForkBuilder, child: str, sources: Sources
) -> AsyncGenerator[Commit, None]:
    async with aclosing(_intact_commits(store, builder)) as commits:
        async for commit in commits:
            if inherited := builder.inherit(commit):
                for image in (image for record in inherited.records for image in attachments_in(record)):
                    await store.put_blob(child, await store.get_blob(builder.parent, image.sha256))
                yield inherited
            if builder.finished:
                break
    if builder.turn and builder.answered < builder.turn:
        raise ConfigError(f"session {builder.parent} has {builder.answered} turns, not {builder.turn}")
    if end := builder.end(sources.new_id(), log_time(sources.now())):
        yield end


async def _intact_commits(store: Store, builder: ForkBuilder) -> AsyncGenerator[Commit, None]:
    seq = 0
    try:
        async with aclosing(store.read(builder.parent)) as commits:
            async for commit in commits:
                seq = commit.seq + len(commit.records) - 1
                yield commit
    except LogError:
        if not seq or builder.answered < (builder.turn or 0):
            raise
        logger.warning("session %s is damaged after record %d, so the copy ends there", builder.parent, seq)
