"""Copies a session from one store to another."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing

from harness.protocols import Connectable, Store
from harness.records.log import Commit, attachments_in
from harness.util.loops import require_trio


async def copy_session(source: Store, target: Store, session_id: str) -> None:
    """Copy a session's log and images, unchanged, to another store. The source is not modified.

    The copy is atomic: after an error or a cancellation, `target` has no partial session.

    Args:
        source: The store that has the session. The session is locked there during the copy.
        target: The store to copy to.
        session_id: The session's id, in both stores.

    Raises:
        SessionNotFound: `source` has no such session.
        SessionBusy: The session is open.
        SessionExists: `target` already has a session with this id.
        StorageError: A read or write failed.
    """
    require_trio()
    async with AsyncExitStack() as stack:
        if isinstance(source, Connectable):
            source = await stack.enter_async_context(source.connect())
        if isinstance(target, Connectable):
            target = await stack.enter_async_context(target.connect())
        # A copy of a log that is still growing would lack inputs that were acknowledged.
        stack.push_async_callback(source.release, await source.acquire(session_id, create=False))
        async with aclosing(_with_images(source, target, session_id)) as commits:
            await target.create(session_id, commits)


async def _with_images(source: Store, target: Store, session_id: str) -> AsyncGenerator[Commit, None]:
    copied = set()
    async with aclosing(source.read(session_id)) as commits:
        async for commit in commits:
            for sha256 in (image.sha256 for record in commit.records for image in attachments_in(record)):
                if sha256 not in copied:
                    await target.put_blob(session_id, await source.get_blob(session_id, sha256))
                    copied.add(sha256)
            yield commit
