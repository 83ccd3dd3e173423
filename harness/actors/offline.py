"""Writes to a session without running it, for a process that lacks its model and tools."""

import trio

from harness.actors.assembly import replay
from harness.actors.coordinator import clock
from harness.actors.inbox import check_call
from harness.core.machine import Machine
from harness.core.policies import GraceWindow, WholeContext
from harness.core.step import Rules
from harness.protocols import Input, ModelInfo, Sources, Store
from harness.records.inputs import Approval
from harness.records.settings import Settings
from harness.util.sources import SystemSources


async def leave_approval(
    store: Store, session_id: str, approval: Approval, sources: Sources | None = None
) -> None:
    """The session is left detached, so that a host takes it up."""
    sources = sources or SystemSources()
    rules = Rules(
        session_id=session_id,
        settings=Settings(),
        tools={},
        wake_policy=GraceWindow(),
        builder=WholeContext(),
        model_info=lambda name: ModelInfo(),
        site=lambda kind: None,
        new_id=sources.new_id,
    )
    owner = await store.acquire(session_id, create=False)
    try:
        state = await replay(store, session_id)
        check_call(state, approval)
        machine = Machine(state, rules, clock(sources))
        await store.append(owner, machine.leave_word(Input(sources.new_id(), approval), owner.torn_bytes))
    finally:
        with trio.CancelScope(shield=True):
            await store.release(owner)
