"""Streams the text of one answer.

Each step gives the whole text so far, instead of a piece to append. So a retry needs nothing of the reader,
whose next value simply lacks the failed attempt.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, Self, TypeAlias

import trio

from harness.core.results import Out, Result
from harness.errors import ConfigError
from harness.logs.events import EventStream
from harness.records.classes import define
from harness.records.content import ToolCall
from harness.records.events import Event
from harness.records.inputs import Input, Message
from harness.records.log import ModelResponse, Turn
from harness.util.exceptions import ungrouped
from harness.util.loops import require_trio

Sent: TypeAlias = tuple[EventStream, Callable[[], Awaitable[Result]]]
"""The session's events from before the message on, and a function that waits for the message's result."""


@define
class _Draft:
    """The reply in progress to one message."""

    input_id: str
    _logged: bool = False
    _superseded: bool = False
    _ours: bool = False
    """Whether the request in flight is for this message."""
    _kept: str = ""
    """A reply that the output limit cut, and that the next one continues."""
    _text: str = ""

    def add(self, event: Event) -> str | None:
        """Return the text to show, if `event` changes it."""
        match event.record:
            case Input(payload=Message()) as message:
                self._superseded |= self._logged
                self._logged |= message.id == self.input_id
            case Turn() as turn:
                self._ours = self._logged and not (self._superseded or turn.summarise)
                self._text = self._kept
            case ModelResponse(answered=True) as reply if self._ours:
                cut = reply.stop == "length" and not any(isinstance(p, ToolCall) for p in reply.content)
                self._kept = self._kept + event.text if cut else ""
            case None if self._ours and event.type in ("text_delta", "text_reset"):
                self._text = self._text + event.text if event.type == "text_delta" else self._kept
                return self._text
        return None


class TextStream(Generic[Out]):
    """An async iterator over the text of one answer as it grows. Get one from `stream`.

    Each value is the whole text so far, and replaces the one before. The last is `result.text`, or "" if the
    next step raises. The first step sends the message.

    Cancelling a step loses nothing. Leaving the loop only stops the reading: the session works on.
    """

    def __init__(self, input_id: str, send: Callable[[], Awaitable[Sent]]) -> None:
        self._send, self._draft = send, _Draft(input_id)
        self._sent: Sent | None = None
        self._outcome: Result | Exception | None = None
        self._latest = self._shown = ""
        self._closed = False

    @property
    def result(self) -> Result[Out]:
        """The message's result, as `wait` gives it.

        Raises:
            ConfigError: The stream has not been read to its end.
        """
        if isinstance(self._outcome, Exception):
            raise self._outcome
        if self._outcome is None:
            raise ConfigError("a stream has its result only once it has been read to its end")
        return self._outcome

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        require_trio()
        await trio.lowlevel.checkpoint()
        if self._closed:
            raise StopAsyncIteration
        self._sent = self._sent or await self._send()
        if self._outcome is None and self._latest == self._shown:
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._wait, self._sent[1], nursery.cancel_scope)
                    await self._read(self._sent[0])
                    nursery.cancel_scope.cancel()
        if self._outcome is not None:
            self._latest = "" if isinstance(self._outcome, Exception) else self._outcome.text
        if self._latest != self._shown:
            self._shown = self._latest
            return self._shown
        await self.aclose()
        raise self._outcome if isinstance(self._outcome, Exception) else StopAsyncIteration

    async def aclose(self) -> None:
        """Stop reading. Later steps end the iteration, and the session works on."""
        if self._sent:
            await self._sent[0].aclose()
        self._closed = True

    async def _read(self, events: EventStream) -> None:
        with suppress(StopAsyncIteration):
            while self._latest == self._shown:
                if (text := self._draft.add(await anext(events))) is not None:
                    self._latest = text
            return
        await trio.sleep_forever()  # The session has ended, and `_wait` learns how.

    async def _wait(self, wait: Callable[[], Awaitable[Result]], reading: trio.CancelScope) -> None:
        try:
            self._outcome = await wait()
        except Exception as error:
            self._outcome = error
        reading.cancel()
