"""The handle on an open session."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Generic

from harness.actors.runtime import OpenOptions, SessionRuntime, open_runtime
from harness.config import AgentConfig
from harness.core.results import Out, Result
from harness.history import History
from harness.logs.events import EventStream
from harness.logs.locking import LockedLog
from harness.logs.queries import answer_to, earlier_answer, read_messages, with_output
from harness.logs.streaming import Sent, TextStream
from harness.methods import DETACH_TIMEOUT, Content, SessionMethods, Submission, check_input_id, check_reason
from harness.records.inputs import HardStop, StopWhenIdle
from harness.records.messages import ChatMessage
from harness.util.checks import check_seconds
from harness.util.loops import require_trio


class Session(SessionMethods, Generic[Out]):
    """An open session. Get one from `Agent.open`; it is valid until that block ends.

    Any number of tasks may use it at once.
    """

    def __init__(self, runtime: SessionRuntime) -> None:
        self.runtime = runtime
        self.seen_seq = runtime.found_seq
        """A failure up to this record has been raised already."""

    @property
    def id(self) -> str:
        """The session's id."""
        return self.runtime.id

    @property
    def snapshot(self) -> Result[Out]:
        """The result as it stands now, without waiting. It shows only what is durable."""
        return self.runtime.result

    async def submit(self, submission: Submission) -> bool:
        require_trio()
        return await self.runtime.submit(submission)

    async def wait(self, *, input_id: str | None = None) -> Result[Out]:
        """Wait until the session rests. Cancelling this call ends only the wait.

        Args:
            input_id: Return the answer to this message, even if later messages have been answered since.

        Raises:
            ModelError: The model failed before it answered. Running functions have finished by then.
            ServiceUnavailable: A worker or a subagent's provider stayed out of reach.
            ConfigError: The stored answer does not fit the agent's `output` type.
            InputError: The session has no input with that id.
            SessionClosed: The session was detached before it came to rest.
            StorageError: The store failed.
        """
        require_trio()
        check_input_id(input_id)
        runtime = self.runtime
        latest = await runtime.rest()
        self.seen_seq = latest.seq
        if latest.status == "failed" and input_id in (None, runtime.state.answer.message_id):
            raise runtime.failure()
        return await answer_to(
            input_id, latest, store=runtime.store, state=runtime.state, output=runtime.config.output
        )

    def stream(
        self, content: Content, *, input_id: str | None = None, history: History | None = None
    ) -> TextStream[Out]:
        """Send a message, and iterate over the text of its answer as it grows.

        The arguments are those of `send`. A step raises what `send` and `wait` raise.
        """
        runtime = self.runtime
        message_id = check_input_id(input_id) or runtime.sources.new_id()

        async def send() -> Sent:
            after = 0 if message_id in runtime.state.input_ids else self.snapshot.seq
            await self.send(content, input_id=message_id, history=history)
            return self.events(after), partial(self.wait, input_id=message_id)

        return TextStream(message_id, send)

    async def messages(self) -> list[ChatMessage]:
        """Read the whole conversation from the log, including what compaction has removed."""
        require_trio()
        return await read_messages(self.runtime.store, self.id) if self.snapshot.seq else []

    def events(self, after: int = 0) -> EventStream:
        """Stream the records after number `after`, then everything that happens until the session closes."""
        require_trio()
        return self.runtime.events(after)

    async def stop(self, reason: str = "", *, when_idle: bool = False) -> Result[Out]:
        """Cancel the request and every call, close the session, and return its last result.

        Once the stop is logged, cancelling this call does not undo it.

        Args:
            reason: The model reads this in the result of each call that is cancelled.
            when_idle: Cancel nothing, and close at the next rest instead.
        """
        require_trio()
        await self.runtime.stop(Submission(StopWhenIdle() if when_idle else HardStop(check_reason(reason))))
        return with_output(self.snapshot, self.runtime.config.output)

    async def detach(self, timeout: float = DETACH_TIMEOUT) -> Result[Out]:
        """Close the session, leave its commands running for the next owner, and return its last result.

        Nothing new starts. Cancelling this call does not undo it.

        Args:
            timeout: Seconds that a request in flight and running functions get to finish.
        """
        require_trio()
        await self.runtime.close(check_seconds("timeout", timeout))
        return with_output(self.snapshot, self.runtime.config.output)


async def send_or_resume(
    session: Session, prompt: Content, input_id: str | None, history: History | None = None
) -> None:
    """Send `prompt`. If the session has `input_id` already, resume any work that is left on that message."""
    if await session.send(prompt, input_id=input_id, history=history) or input_id is None:
        return
    runtime, state = session.runtime, session.runtime.state
    if state.lifecycle.allows("resume") or session.snapshot.status not in (
        "working",
        "done",
        "needs_approval",
        "waiting",
    ):
        newest = input_id == state.answer.message_id
        if newest or not await earlier_answer(
            runtime.store, input_id, session.snapshot, runtime.config.output, state.nonce
        ):
            await session.resume()


@asynccontextmanager
async def open_session(config: AgentConfig, log: LockedLog, options: OpenOptions) -> AsyncIterator[Session]:
    """`open_runtime` with a handle. A failure that `wait` has not raised is raised on leaving."""
    async with open_runtime(config, log, options) as runtime:
        yield (session := Session(runtime))
    if runtime.result.status == "failed" and runtime.state.lifecycle.halt_seq > session.seen_seq:
        raise runtime.failure()
