"""Decides what a fork inherits."""

from collections.abc import Iterator

from attrs import field

from harness.core import prompts
from harness.core.fold import apply
from harness.core.state import State
from harness.records.classes import define
from harness.records.content import Text
from harness.records.log import (
    Closed,
    Commit,
    Fork,
    ModelResponse,
    Record,
    ServerStatus,
    ToolCallStatus,
    Turn,
)
from harness.records.operations import Operation, Transition


@define
class ForkBuilder:
    """Fed a log in order. Keeps the records up to the chosen reply, then only results until the next turn."""

    parent: str
    turn: int | None
    """`None` keeps every record."""
    answered: int = 0
    finished: bool = False
    _state: State = field(factory=State)
    _servers: set[str] = field(factory=set)

    def inherit(self, commit: Commit) -> Commit | None:
        return self._commit(commit.at, self._inherited(commit))

    def end(self, nonce: str, now: float) -> Commit | None:
        stayed = (Text(prompts.stayed_with(self.parent)),)
        results = [ToolCallStatus(call, "failed", stayed) for call in self._state.calls]
        servers = [
            ServerStatus(call, "ended", f"it stayed with {self.parent}, from which this session was forked")
            for call in sorted(self._servers)
        ]
        # A request that is still in flight belongs on the parent's bill.
        in_flight = [Closed("copied")] if self._state.turn.current else []
        ending: list[Record] = [Fork(self.parent, self.answered, nonce), Closed("copied")]
        return self._commit(now, iter([*in_flight, *results, *servers, *ending]))

    def _inherited(self, commit: Commit) -> Iterator[Record]:
        for record in commit.records:
            if self.finished or isinstance(record, Operation | Transition):
                continue
            if isinstance(record, ServerStatus) and record.status != "ended":
                self._servers.add(record.call)
            elif self.turn is None or self.answered < self.turn:
                if isinstance(record, ServerStatus):
                    self._servers.discard(record.call)
                if isinstance(record, ModelResponse) and record.answered:
                    self.answered += (
                        self._state.turn.current is not None and not self._state.turn.current.summarise
                    )
                yield record
            elif isinstance(record, Turn):
                self.finished = True
            elif isinstance(record, ToolCallStatus) and record.final:
                yield record

    def _commit(self, at: float, records: Iterator[Record]) -> Commit | None:
        seq, kept = self._state.seq + 1, []
        for record in records:
            apply(self._state, record, at)
            kept.append(record)
        return Commit(seq, at, tuple(kept)) if kept else None
