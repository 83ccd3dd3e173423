"""Reaches a session that another process holds: the sender's side of `letters`.

The sender asks the owner and tries the lock at the same time, until either succeeds. The input's id is fixed
beforehand, so the log drops it if an owner that has gone away had logged it.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio
from attrs import evolve, field

from harness.errors import (
    ConfigError,
    HarnessError,
    InputError,
    ServiceUnavailable,
    SessionBusy,
    SessionClosed,
    SessionNotFound,
    StorageError,
)
from harness.logs import letters
from harness.logs.addresses import new_address, session_address
from harness.logs.letters import Accepted, Ask, AtRest, Mark, Offer, Ready, Refused
from harness.logs.locking import LockedLog, store_message
from harness.protocols import Relay, Store
from harness.records.classes import define
from harness.records.codec import encode
from harness.records.inputs import Input, Message
from harness.util.exceptions import ungrouped

REFUSALS = (InputError, ServiceUnavailable, ConfigError, SessionNotFound, StorageError, HarnessError)
"""The errors that keep their class on the way to the sender. A subclass comes before its base."""
SILENCE = 60
"""Seconds for which an input waits on a holder that says nothing. A dead owner's lease ends sooner."""
FIRST_PAUSE, LONGEST_LOCK_PAUSE = 0.05, 0.5
MARK_TIMEOUT = 5


@define
class Forwarding:
    """One request to whoever owns a session: to log `item` or, without one, to say when the session rests."""

    store: Store
    relay: Relay
    session_id: str
    item: Input | None
    unique: bool = False
    """The input's id was made up for this request, so an input that the log has already is still new."""
    answer: Accepted | Refused | AtRest | None = field(default=None, init=False)
    log: LockedLog | None = field(default=None, init=False)
    owners: list[str] = field(factory=list, init=False)
    """The openings that `item` was offered to, in order."""
    _address: str = field(factory=new_address, init=False)
    _heard_at: float = field(factory=trio.current_time, init=False)

    async def run(self, lock: Callable[[], Awaitable[LockedLog]]) -> None:
        """Return once there is an `answer`, or a `log` from `lock`, or both.

        Raises:
            SessionBusy: The session's holder does not answer.
        """
        with self.relay.listen(self._address) as mailbox:
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._keep_asking)
                    nursery.start_soon(self._converse, mailbox, nursery.cancel_scope)
                    await self._keep_trying(lock)
                    nursery.cancel_scope.cancel()
            if self.owners and not self.answer:
                await self._read_last_words(mailbox)

    def outcome(self) -> bool | HarnessError | None:
        """Whether the input was new, or why it was refused, or `None` if no owner has said."""
        if isinstance(self.answer, Refused):
            kinds = {kind.__name__: kind for kind in REFUSALS}
            return kinds.get(self.answer.error, HarnessError)(self.answer.message)
        return self.answer.new if isinstance(self.answer, Accepted) else None

    def explain(self, error: Exception) -> Exception:
        """`SessionBusy` and `SessionClosed` promise that nothing was logged, which may not be known."""
        if not (self._unanswered and isinstance(error, SessionBusy | SessionClosed)):
            return error
        return StorageError(
            f"the owner of session {self.session_id} was given the input, and has not said whether it is "
            "logged: repeat it with the same input_id"
        )

    def conclude(self, outcome: bool | Exception) -> bool | Exception:
        """Correct the last word on the input for what an owner that never answered may have done."""
        if isinstance(outcome, Exception):
            return self.explain(outcome)
        is_message = self.item is not None and isinstance(self.item.payload, Message)
        return outcome or (self._unanswered and self.unique and is_message)

    @property
    def _unanswered(self) -> bool:
        return len(self.owners) > bool(self.answer)

    async def _keep_trying(self, lock: Callable[[], Awaitable[LockedLog]]) -> None:
        pause = FIRST_PAUSE
        while not self.log:
            await trio.sleep(pause)
            pause = min(1.5 * pause, LONGEST_LOCK_PAUSE)
            try:
                self.log = await lock()
            except SessionBusy as error:
                if self.item and trio.current_time() - self._heard_at > SILENCE:
                    raise SessionBusy(f"{error}; its holder has not answered for {SILENCE} s") from None

    async def _keep_asking(self) -> None:
        pause, ask = FIRST_PAUSE, Ask(self._address, "input" if self.item else "rest")
        while True:
            await letters.post(self.relay, session_address(self.session_id), ask)
            await trio.sleep(pause := min(2 * pause, letters.ASK_EVERY))

    async def _converse(self, mailbox: trio.abc.ReceiveChannel[bytes], scope: trio.CancelScope) -> None:
        offer_again_at = 0.0
        while not self.answer:
            letter = await letters.receive(mailbox)
            self._heard_at = trio.current_time()
            if not isinstance(letter, Ready):
                self._take(letter)
            elif self.owners[-1:] != [letter.owner] or self._heard_at >= offer_again_at:
                await self._offer(letter.owner)
                offer_again_at = trio.current_time() + letters.ASK_EVERY
        scope.cancel()

    async def _offer(self, owner: str) -> None:
        assert self.item
        if isinstance(payload := self.item.payload, Message):
            payload = await store_message(self.store, self.session_id, payload)
        if self.owners[-1:] != [owner]:
            self.owners.append(owner)
        await letters.post(
            self.relay, owner, Offer(self._address, encode(evolve(self.item, payload=payload)))
        )

    def _take(self, letter: letters.Letter) -> None:
        # An earlier owner's refusal does not count: the present one has the input too, and may log it.
        if isinstance(letter, Accepted | AtRest) or (
            isinstance(letter, Refused) and self.owners[-1:] == [letter.owner]
        ):
            self.answer = letter

    async def _read_last_words(self, mailbox: trio.abc.ReceiveChannel[bytes]) -> None:
        """An owner answers before it releases the lock. Only its answer says whether the input was new."""
        with trio.move_on_after(MARK_TIMEOUT), suppress(StorageError):
            await letters.post(self.relay, self._address, Mark())
            while not (self.answer or isinstance(letter := await letters.receive(mailbox), Mark)):
                self._take(letter)
