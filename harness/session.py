"""The handle on an open session, and the block that keeps it open."""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias

import trio
from attrs import evolve

from harness.actors.assembly import Blueprint, serve
from harness.actors.post import Post
from harness.core.items import is_blank
from harness.core.results import Result
from harness.errors import ConfigError, HarnessError, InputError, ModelError, SessionClosed
from harness.output import Output
from harness.protocols import Image, Input, Model, Part, Text
from harness.records.events import Event
from harness.records.inputs import (
    Approval,
    Cancel,
    Compact,
    Configure,
    HardStop,
    Message,
    Payload,
    StopWhenIdle,
)
from harness.records.settings import Settings
from harness.records.text import clip, well_formed
from harness.util.checks import check_position
from harness.util.exceptions import ungrouped
from harness.util.loops import require_trio

Content: TypeAlias = str | Image | Sequence[str | Image]

MAX_INPUT_ID = 256
REASON_TOKENS = 500


class Session:
    """Get one from `Agent.open`. A method that sends something returns once that is durable.

    With an `input_id`, sending again changes nothing and returns `False`.
    """

    def __init__(self, post: Post, output: Output | None) -> None:
        self._post, self._board, self._output = post, post.board, output
        self._failure_told = False

    @property
    def id(self) -> str:
        return self._board.result.session_id

    @property
    def snapshot(self) -> Result:
        """How it stands now. Besides those of `wait`, the status may be `working`, `failed` or `detached`."""
        return self._board.result

    async def send(self, content: Content, *, input_id: str | None = None, interrupt: bool = False) -> bool:
        """Send a message. With `interrupt`, a reply that is under way is dropped for it."""
        return await self._submit(Message(message_parts(content), bool(interrupt)), input_id)

    async def wait(self) -> Result:
        """Wait until the session rests. Raises `ModelError` if the model failed for good."""
        require_trio()
        await trio.lowlevel.checkpoint()
        board = self._board
        while board.result.status == "working" and not board.ended.is_set():
            await board.changed()
        if board.error or board.result.status in ("working", "detached"):
            raise board.why_ended()
        self._raise_failure()
        return self._answered(board.result)

    def events(self, after: int = 0) -> AsyncIterator[Event]:
        """The records past `after`, then all that happens until the session closes."""
        require_trio()
        return self._post.feed.read(check_position(after))

    async def configure(
        self, *, model: str | Model | None = None, effort: str | None = None, input_id: str | None = None
    ) -> bool:
        """Change the model or its reasoning effort from the next turn on."""
        if model is not None and not isinstance(model, str):
            self._post.models.add(check_model(model))
            model = model.name
        private = model in self._post.models.given
        return await self._submit(Configure(model, Settings(effort=effort).effort, private), input_id)

    async def cancel(self, call: str, reason: str = "", *, input_id: str | None = None) -> bool:
        return await self._submit(Cancel(call, check_reason(reason)), input_id)

    async def approve(self, call: str, *, input_id: str | None = None) -> bool:
        return await self._submit(Approval(call, True), input_id)

    async def deny(self, call: str, reason: str = "", *, input_id: str | None = None) -> bool:
        return await self._submit(Approval(call, False, check_reason(reason)), input_id)

    async def compact(self, *, input_id: str | None = None) -> bool:
        """Have the older part of the context summarised."""
        return await self._submit(Compact(), input_id)

    async def stop(self, reason: str = "", *, when_idle: bool = False) -> Result:
        """Cancel the request and every call, and close. With `when_idle`, close at the next rest instead."""
        with suppress(SessionClosed):
            await self._submit(StopWhenIdle() if when_idle else HardStop(check_reason(reason)), None)
        await self._board.ended.wait()
        return self._last_result()

    async def detach(self, timeout: float = 30) -> Result:
        """Start nothing new, give the request and functions `timeout` seconds, and close. Commands run on."""
        require_trio()
        if type(timeout) not in (int, float) or not 0 <= timeout <= math.inf:
            raise ConfigError(f"timeout must be a number of seconds, not {timeout!r}")
        await self._post.leave(timeout)
        return self._last_result()

    async def _submit(self, payload: Payload, input_id: str | None) -> bool:
        require_trio()
        chosen = self._post.sources.new_id() if input_id is None else check_input_id(input_id)
        new = await self._post.submit(Input(chosen, payload))
        if new and isinstance(payload, Message | Configure):
            self._failure_told = False  # These lift a failure, so the next one is news.
        return new

    def _last_result(self) -> Result:
        if self._board.error:
            raise self._board.error
        return self._answered(self._board.result)

    def _answered(self, result: Result) -> Result:
        if self._output and result.status == "done":
            with suppress(ValueError):  # Nothing was asked yet, or another agent answered.
                return evolve(result, output=self._output.parse(result.text))
        return result

    def _raise_failure(self) -> None:
        result = self._board.result
        self._failure_told = result.status == "failed"
        if self._failure_told:
            raise ModelError(result.reason, result.session_id, result.usage)

    async def _close_at_rest(self) -> None:
        told = self._failure_told and self.snapshot.status == "failed"
        await self._post.leave(None)
        self._last_result()
        if not told:
            self._raise_failure()


@asynccontextmanager
async def running(
    plan: Blueprint, output: Output | None, patience: Callable[[], float] | None
) -> AsyncIterator[Session]:
    """An exception or a cancellation stops the session hard; with `patience`, it detaches instead."""
    opener, opened = trio.open_memory_channel[Post](0)
    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve, plan, opener)
            session = Session(await opened.receive(), output)
            try:
                yield session
                await session._close_at_rest()
            except BaseException:
                # What the caller raised matters more than that the session could not record it.
                with trio.CancelScope(shield=True), suppress(HarnessError):
                    if patience:
                        await session.detach(patience())
                    elif session.snapshot.status == "failed":
                        await session._post.leave(None)
                    else:
                        await session.stop()
                raise


def message_parts(content: Content) -> tuple[Part, ...]:
    given: Sequence[Any] = content if isinstance(content, list | tuple) else [content]
    if wrong := [each for each in given if not isinstance(each, str | Image)]:
        raise InputError(f"a message is made of text and harness.image(...), not {type(wrong[0]).__name__}")
    parts = (Text(each) if isinstance(each, str) else each for each in given)
    if not (kept := tuple(part for part in parts if not is_blank(part))):
        raise InputError("the message is blank")
    if any(isinstance(part, Image) and part.data is None for part in kept):
        raise InputError("an image in a message must hold its bytes: make it with harness.image(...)")
    return kept


def check_input_id(input_id: str) -> str:
    if not (isinstance(input_id, str) and 0 < len(input_id) <= MAX_INPUT_ID):
        raise InputError(f"an input id is text of 1 to {MAX_INPUT_ID} characters, not {input_id!r:.80}")
    if well_formed(input_id) != input_id:
        raise InputError(f"the input id {input_id!r:.80} is not valid Unicode")
    return input_id


def check_model(model: Model) -> Model:
    if not (hasattr(model, "respond") and isinstance(getattr(model, "name", None), str)):
        raise ConfigError(f"a model is provider/name, or has a name and respond(); not {model!r:.80}")
    return model


def check_reason(reason: str) -> str:
    if not isinstance(reason, str):
        raise InputError(f"a reason must be text, not {type(reason).__name__}")
    return clip(well_formed(reason), REASON_TOKENS)
