"""The actor that checks inputs, drops the ids that it has seen, and keeps arrival order."""

from collections.abc import Awaitable, Callable, Container

import trio
from attrs import evolve, field

from harness.actors.messages import CoordinatorMessage, InboxMessage, InputAccepted, InputSubmitted
from harness.actors.registry import ModelRegistry
from harness.core import history
from harness.core.admission import check_input, without_repeated_history
from harness.core.items import content_tokens
from harness.errors import InputError
from harness.logs.locking import LockedLog, store_message
from harness.protocols import Inbox, Model
from harness.records.classes import define
from harness.records.inputs import Approval, Configure, HardStop, Input, Message, Resume

SURELY_FITS = 2000
"""A context this small does not wait for the model's window to be looked up."""


class SeenIds:
    """The default `Inbox`."""

    def __init__(self, logged: Container[str]) -> None:
        self._logged = logged
        self._seen: set[str] = set()

    def admit(self, item: Input) -> bool:
        new = item.id not in self._seen and item.id not in self._logged
        self._seen.add(item.id)
        return new


@define(kw_only=True)
class InboxActor:
    """Reads the state, and never changes it. A refused or repeated input changes nothing at all."""

    log: LockedLog
    policy: Inbox
    models: ModelRegistry
    check_edit: Callable[[Approval], Awaitable[None]]
    messages: trio.MemoryReceiveChannel[InboxMessage]
    coordinator: trio.MemorySendChannel[CoordinatorMessage]
    _queued: dict[str, int] = field(factory=dict, init=False)
    """The tokens of each accepted input that the Coordinator has yet to log."""
    _deciding: dict[str, str] = field(factory=dict, init=False)
    """The call that each such input approves or denies."""
    _history_digest: str | None = field(default=None, init=False)
    """As in the state, which may not have the first message yet."""

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        async for message in self.messages:
            if not isinstance(message, InputSubmitted):
                await self.coordinator.send(message)
                continue
            try:
                item = await self._admit(message.item, message.model)
            except Exception as error:  # Even from the program's own inbox, it concerns only the sender.
                message.committed.resolve(error)
            else:
                await self.coordinator.send(InputAccepted(item, message.committed))

    async def _admit(self, item: Input, model: Model | None) -> Input | None:
        state, payload, info = self.log.state, item.payload, None
        tokens = content_tokens(payload.content) if isinstance(payload, Message) else 0
        begun_with = self._history_digest if state.history_digest is None else state.history_digest
        # A redelivery is acknowledged even if it would be refused by now.
        if is_new := item.id not in state.input_ids and item.id not in self._queued:
            imports = isinstance(payload, Message) and payload.history
            if imports or (tokens and tokens + state.context.tokens > SURELY_FITS):
                await self.models.describe(state.model)
            if model:
                info = await self.models.check(model)
            elif isinstance(payload, Configure) and payload.model:
                await self.models.prepare(payload.model)
            self._queued = {key: size for key, size in self._queued.items() if key not in state.input_ids}
            check_input(state, payload, (self.models.window(state.model), sum(self._queued.values())))
            if isinstance(payload, Approval):
                await self._check_decision(payload)
            if isinstance(payload, Message):
                payload = await store_message(self.log.store, self.log.id, payload)
                payload = evolve(without_repeated_history(payload, begun_with), metadata={})
        # A policy that could refuse a stop could keep a cancelled caller waiting forever.
        ours = isinstance(payload, HardStop) or payload == Resume(automatic=True)
        if not (is_new if ours else self.policy.admit(item)):
            return None
        self._queued[item.id] = tokens
        if begun_with is None and isinstance(payload, Message):
            self._history_digest = history.digest(payload.history)
        if isinstance(payload, Approval):
            self._deciding[item.id] = payload.call
        if model and info:
            self.models.add(model, info)
        if isinstance(payload, Configure):
            payload = evolve(payload, private=payload.model in self.models.private)
        return Input(item.id, payload)

    async def _check_decision(self, decision: Approval) -> None:
        """Of two decisions that race, the second must not be acknowledged, as it would have no effect."""
        self._deciding = {key: call for key, call in self._deciding.items() if key in self._queued}
        if decision.call in self._deciding.values():
            raise InputError(f"the call {decision.call} has just been decided")
        await self.check_edit(decision)
