"""The right to write a session. Every writer gets it here, and reads the state only once it has it."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import trio
from attrs import evolve, field

from harness.core.admission import check_input
from harness.core.offline import decision_commit
from harness.core.state import State
from harness.core.wait_state import check_completion
from harness.errors import InputError, SessionBusy
from harness.logs.abilities import snapshotting
from harness.logs.edits import check_edit
from harness.logs.queries import replay_from_snapshot
from harness.logs.snapshots import WHILE_OPEN, save_snapshot
from harness.protocols import Commit, Leasing, Owner, Part, Snapshotting, Sources, Store
from harness.records.classes import define
from harness.records.codec import encode
from harness.records.content import Attachment
from harness.records.inputs import Approval, Completion, Message
from harness.util.sources import SystemSources, log_time
from harness.util.variables import mask_variables


@define(eq=False)
class LockedLog:
    store: Store
    owner: Owner
    state: State = field(factory=State)
    released: bool = False
    snapshot_seq: int = 0
    """The last record of which a snapshot was found or attempted."""
    _snapshots: Snapshotting | None = field(init=False)

    @_snapshots.default
    def _store_if_snapshotting(self) -> Snapshotting | None:
        return snapshotting(self.store)

    @property
    def id(self) -> str:
        return self.owner.session_id

    async def append(self, commit: Commit) -> None:
        await self.store.append(self.owner, commit)

    async def append_again(self, commit: Commit) -> None:
        """Repeat an `append` that failed. Raises `SessionBusy` if another writer has come in between."""
        if not isinstance(self.store, Leasing):
            # After a failed write or sync, only taking the lock anew shows what the log holds.
            with trio.CancelScope(shield=True):
                await self.store.release(self.owner)
                self.owner = await self.store.acquire(self.id, create=False)
            if self.owner.last_seq != commit.seq - 1:
                async with aclosing(self.store.read(self.id, after=commit.seq - 1)) as commits:
                    if [encode(each) async for each in commits] != [encode(commit)]:
                        raise SessionBusy(
                            f"another writer took session {self.id} while its store was failing"
                        )
                return
        await self.append(commit)

    async def keep_snapshot(self, last: Commit, *, closing: bool) -> None:
        """Store a snapshot if one is due. `last` is the log's last commit, and is durable."""
        if (store := self._snapshots) is not None and self.state.seq == last.last_seq:
            interval = store.snapshot_interval * (1 if closing else WHILE_OPEN)
            if last.last_seq - self.snapshot_seq >= interval:
                self.snapshot_seq = last.last_seq
                await save_snapshot(store, self.owner, self.state, last)

    async def release(self) -> None:
        if not self.released:
            self.released = True
            with trio.CancelScope(shield=True):
                await self.store.release(self.owner)


@asynccontextmanager
async def lock_log(store: Store, session_id: str, *, create: bool) -> AsyncIterator[LockedLog]:
    """Take a session's lock and replay its log. Raises `SessionBusy`, `SessionNotFound` or `LogError`."""
    log = LockedLog(store, await store.acquire(session_id, create=create))
    try:
        if log.owner.last_seq:
            found = await replay_from_snapshot(store, session_id)
            log.state, log.snapshot_seq = found.state, found.snapshot_seq
            if found.last:  # This owner may log nothing, and the next should not replay all that again.
                await log.keep_snapshot(found.last, closing=True)
        yield log
    finally:
        await log.release()


async def append_offline(
    store: Store, session_id: str, decision: Approval, sources: Sources | None = None
) -> None:
    """Log a decision for the session's next owner, from a process that lacks its model and tools."""
    sources = sources or SystemSources()
    async with lock_log(store, session_id, create=False) as log:
        check_input(log.state, decision)
        await check_edit(store, log.state, decision)
        now = log_time(sources.now())
        await log.append(decision_commit(log.state, sources.new_id(), decision, log.owner.torn_bytes, now))


async def complete_offline(store: Store, session_id: str, input_id: str, completion: Completion) -> None:
    """`append_offline`, for a result. Only the secrets of this process's environment can be masked."""
    async with lock_log(store, session_id, create=False) as log:
        state, now = log.state, log_time(SystemSources().now())
        if input_id in state.input_ids:
            return
        if state.parent:
            raise InputError(f"session {session_id} is a subagent's, whose calls cannot wait")
        check_completion(state, completion, now)
        if "after_call" in state.setup.hooks:
            raise InputError(
                f"session {session_id} has an after_call hook, which must see the result: "
                "complete the call from the session's own program"
            )
        masked = evolve(completion, text=mask_variables(completion.text))
        await log.append(decision_commit(state, input_id, masked, log.owner.torn_bytes, now))


async def store_attachments(store: Store, session_id: str, content: tuple[Part, ...]) -> tuple[Part, ...]:
    """Move the images' bytes to the store, which must have them before a record names them."""
    parts = []
    for part in content:
        if isinstance(part, Attachment) and part.data is not None:
            sha256 = await store.put_blob(session_id, part.data)
            part = evolve(part, sha256=sha256, size=len(part.data), data=None)
        parts.append(part)
    return tuple(parts)


async def store_message(store: Store, session_id: str, message: Message) -> Message:
    """`store_attachments`, for a message and its history."""
    history = [
        each
        if each.role == "assistant"
        else evolve(each, content=await store_attachments(store, session_id, each.parts))
        for each in message.history
    ]
    content = await store_attachments(store, session_id, message.content)
    return evolve(message, content=content, history=tuple(history))
