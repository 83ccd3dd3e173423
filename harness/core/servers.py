"""Servers: work that goes on after its call has reported, and that the session does not wait for.

- A call whose work is a `server` becomes one when it completes. A second operation then watches it, under the
  call's id and a key of its own, so that the call's evidence can be released as usual.
- A server is ended by a cancel, by a stop that asks for it, and when the session closes with nothing left to
  continue. An interruption, an approval, a failure and a crash leave it running.
- Every ending is logged. It does not wake the model, which reads it with its next turn.
"""

from attrs import field

from harness.core.state import CallState
from harness.core.step import CancelOperation, ReleaseOperation, StartOperation, StepBuilder
from harness.records.classes import define
from harness.records.content import text_of
from harness.records.log import CloseReason, ServerStatus
from harness.records.operations import Outcome
from harness.records.text import clip

OUTPUT_TOKENS = 300
RETRY = 30
"""Seconds until a server whose worker was out of reach is watched again."""


@define
class Servers:
    _step: StepBuilder
    _watched: set[str] = field(factory=set)
    _retry_at: float = 0.0

    @property
    def ending(self) -> bool:
        return any(map(_is_ending, self._step.state.servers.values()))

    def watch(self) -> None:
        step = self._step
        for server in step.state.servers.values():
            unwatched = server.id not in self._watched
            if server.operation and unwatched and (_is_ending(server) or step.due(self._retry_at)):
                self._watched.add(server.id)
                step.do(StartOperation(server.operation))

    def end(self, server: CallState, reason: str) -> None:
        if server.operation and not _is_ending(server):
            self._step.log(ServerStatus(server.id, "ending", reason))
            if server.id in self._watched:
                self._step.do(CancelOperation(server.operation))

    def end_all(self, reason: str) -> None:
        for server in self._step.state.servers.values():
            self.end(server, reason)

    def before_close(self, reason: CloseReason) -> None:
        """End the servers if nobody is expected to continue the session."""
        step = self._step
        over = reason in ("done", "limit_reached") or (reason == "stopped" and step.state.parent)
        if over and not step.config.settings.keep_background:
            self.end_all("the session closed")
            self.watch()

    def finished(self, server: CallState, outcome: Outcome) -> None:
        assert server.operation
        why = server.cancel_reason if _is_ending(server) and outcome.status == "canceled" else ""
        why = why or ("its outcome is unknown" if outcome.unknown else "it exited or timed out")
        text = f"{why}\n{clip(text_of(outcome.content), OUTPUT_TOKENS)}".strip()
        self._watched.discard(server.id)
        self._step.log(ServerStatus(server.id, "ended", text))
        self._step.do(ReleaseOperation(server.operation))

    def unreachable(self, server: CallState, reason: str) -> None:
        self._watched.discard(server.id)
        self._retry_at = self._step.now + RETRY
        if _is_ending(server):
            text = f"{server.cancel_reason}, but it may still run, because {reason}"
            self._step.log(ServerStatus(server.id, "ended", text))


def _is_ending(server: CallState) -> bool:
    return server.operation is not None and server.operation.status == "canceling"
