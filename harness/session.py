"""The handle on an open session."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from harness.actors.runtime import OpenOptions, SessionRuntime, open_runtime
from harness.config import AgentConfig
from harness.core.results import Result
from harness.errors import ModelError
from harness.logs.events import EventStream
from harness.logs.locking import LockedLog
from harness.logs.queries import answer_to, with_output
from harness.methods import DETACH_TIMEOUT, Content, SessionMethods, Submission, check_input_id, check_reason
from harness.records.inputs import HardStop, StopWhenIdle
from harness.util.checks import check_seconds
from harness.util.loops import require_trio


class Session(SessionMethods):
    """An open session. Get one from `Agent.open`; it is valid until that block ends.

    Any number of tasks may use it at once.
    """

    def __init__(self, runtime: SessionRuntime) -> None:
        self.runtime = runtime
        self.failure_raised = False

    @property
    def id(self) -> str:
        """The session's id."""
        return self.runtime.id

    @property
    def snapshot(self) -> Result:
        """The result as it stands now, without waiting. It shows only what is durable."""
        return self.runtime.result

    async def submit(self, submission: Submission) -> bool:
        require_trio()
        new = await self.runtime.submit(submission)
        self.failure_raised &= self.snapshot.status == "failed"
        return new

    async def wait(self, *, input_id: str | None = None) -> Result:
        """Wait until the session rests. Cancelling this call ends only the wait.

        Args:
            input_id: Return the answer to this message, even if later messages have been answered since.

        Raises:
            ModelError: The model failed before it answered.
            InputError: The session has no input with that id.
            SessionClosed: The session was detached before it came to rest.
            StorageError: The store failed.
        """
        require_trio()
        check_input_id(input_id)
        runtime = self.runtime
        latest = await runtime.rest()
        self.failure_raised = latest.status == "failed"
        return await answer_to(
            input_id, latest, store=runtime.store, state=runtime.state, output=runtime.config.output
        )

    def events(self, after: int = 0) -> EventStream:
        """Stream the records after number `after`, then everything that happens until the session closes."""
        require_trio()
        return self.runtime.events(after)

    async def stop(self, reason: str = "", *, when_idle: bool = False) -> Result:
        """Cancel the request and every call, close the session, and return its last result.

        Once the stop is logged, cancelling this call does not undo it.

        Args:
            reason: The model reads this in the result of each call that is cancelled.
            when_idle: Cancel nothing, and close at the next rest instead.
        """
        require_trio()
        await self.runtime.stop(Submission(StopWhenIdle() if when_idle else HardStop(check_reason(reason))))
        return with_output(self.snapshot, self.runtime.config.output)

    async def detach(self, timeout: float = DETACH_TIMEOUT) -> Result:
        """Close the session, leave its commands running for the next owner, and return its last result.

        Nothing new starts. Cancelling this call does not undo it.

        Args:
            timeout: Seconds that a request in flight and running functions get to finish.
        """
        require_trio()
        await self.runtime.close(check_seconds("timeout", timeout))
        return with_output(self.snapshot, self.runtime.config.output)


async def send_or_resume(session: Session, prompt: Content, input_id: str | None) -> None:
    """Send `prompt`. If the session has `input_id` already, resume the work that is left instead."""
    repeated = not await session.send(prompt, input_id=input_id)
    if repeated and (session.runtime.state.lifecycle.allows("resume") or session.snapshot.status == "copied"):
        await session.resume()


@asynccontextmanager
async def open_session(config: AgentConfig, log: LockedLog, options: OpenOptions) -> AsyncIterator[Session]:
    """`open_runtime` with a handle. A failure that `wait` has not raised is raised on leaving."""
    async with open_runtime(config, log, options) as runtime:
        yield (session := Session(runtime))
    result = runtime.result
    if result.status == "failed" and result.seq > runtime.found_seq and not session.failure_raised:
        raise ModelError(result.reason, result.session_id, result.usage)
