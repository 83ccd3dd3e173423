"""The actor that validates inputs, drops ids it has seen, and keeps arrival order."""

from collections.abc import Iterable

import trio
from attrs import define, evolve, field

from harness.actors.blobs import stored
from harness.actors.messages import Admitted, Mail
from harness.actors.models import Models
from harness.core.compaction import free_tokens
from harness.core.items import content_tokens
from harness.core.state import State
from harness.errors import ConfigError, InputError
from harness.protocols import Inbox, Store
from harness.records.inputs import Approval, Cancel, Configure, Input, Message

SURELY_FITS = 2000
"""A message this small does not wait for the model's window to be looked up."""


class SeenIds:
    def __init__(self, logged: Iterable[str]) -> None:
        self._seen = set(logged)

    def admit(self, item: Input) -> bool:
        new = item.id not in self._seen
        self._seen.add(item.id)
        return new


@define(kw_only=True)
class InboxActor:
    """It reads the state and never changes it."""

    session_id: str
    state: State
    policy: Inbox
    models: Models
    store: Store
    letters: trio.MemoryReceiveChannel[Mail]
    coordinator: trio.MemorySendChannel[Mail]
    _under_way: dict[str, int] = field(factory=dict, init=False)
    """The tokens of each input that the Coordinator has yet to read."""

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        async for letter in self.letters:
            if isinstance(letter, Admitted) and letter.item:
                try:
                    item = await self._admit(letter.item)
                except (InputError, ConfigError) as error:
                    letter.receipt.fail(error)
                    continue
                letter.receipt.new = item is not None
                letter = Admitted(item, letter.receipt)
            await self.coordinator.send(letter)

    async def _admit(self, item: Input) -> Input | None:
        logged = self.state.input_ids
        self._under_way = {key: tokens for key, tokens in self._under_way.items() if key not in logged}
        # A redelivery is acknowledged even if it would be refused by now.
        if item.id not in logged and item.id not in self._under_way:
            await self._check(item)
        if not self.policy.admit(item):
            return None
        if not isinstance(message := item.payload, Message):
            self._under_way[item.id] = 0
            return item
        self._under_way[item.id] = content_tokens(message.content)
        content = await stored(self.store, self.session_id, message.content)
        return Input(item.id, evolve(message, content=content))

    async def _check(self, item: Input) -> None:
        match item.payload:
            case Message(content=content):
                await self._check_size(content_tokens(content))
            case Configure(model=str(name)):
                await self.models.prepare(name)
            case Cancel() | Approval():
                check_call(self.state, item.payload)

    async def _check_size(self, tokens: int) -> None:
        state = self.state
        if tokens + state.context.tokens > SURELY_FITS:
            await self.models.describe(state.model)
        ahead = sum(size for key, size in self._under_way.items() if key not in state.input_ids)
        check_fits(state, self.models.window(state.model), tokens, ahead)


def check_fits(state: State, window: int, tokens: int, ahead: int) -> None:
    if tokens > (room := free_tokens(state, window) - ahead):
        raise InputError(
            f"the message has about {tokens:,} tokens, and the window of {window:,} has room "
            f"for {max(room, 0):,} beside the instructions, the reply and what the model has yet to read"
        )


def check_call(state: State, about: Cancel | Approval) -> None:
    call = state.calls.get(about.call) if isinstance(about.call, str) else None
    if isinstance(about, Approval) and not (call and call.needs_approval):
        raise InputError(f"there is no call {about.call!r:.80} that waits for approval")
    if not call:
        raise InputError(f"there is no unfinished call {about.call!r:.80}")
