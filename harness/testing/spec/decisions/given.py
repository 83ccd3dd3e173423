"""Everything that a decision depends on, and that the log does not hold."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from attrs import define, field, frozen

from harness.records import inputs
from harness.records.log import Halt, Outage, Record
from harness.records.operations import Recovery, Work
from harness.records.requests import ModelInfo
from harness.records.settings import Settings
from harness.records.text import JsonObject
from harness.testing.spec.decisions.memory import Memory

Records: TypeAlias = Iterator[Record]


@frozen
class Tool:
    translate: Callable[[JsonObject], Work | str]
    """Returns the work, or the reason for a refusal."""
    type: str
    version: int
    recovery: Recovery


@define(kw_only=True)
class Given:
    """One process's view of a session."""

    session: Memory
    session_id: str
    settings: Settings
    models: Mapping[str, ModelInfo]
    fallbacks: tuple[str, ...]
    tools: Mapping[str, Tool]
    answer_problem: Callable[[str], str | None] | None
    own_wake_policy: bool
    own_builder: bool

    now: float = 0.0
    opened_at: float = -math.inf
    settled_at: float = -math.inf
    """A resumed session does not wake the model before this, unless a message comes."""
    staying: bool | None = None
    """False once the session is detaching. Like the next, `None` if that is not known."""
    attended: bool | None = None
    """Whether the caller has yet to ask for the session to close."""
    detach_by: float = math.inf
    refreshing: bool = False
    strict: bool = False
    """Whether to ask what must have happened by now, rather than what may happen now."""
    ahead: Sequence[Record] = field(factory=list)
    """The rest of the commit. It settles what only the process could know."""

    @property
    def next(self) -> Record | None:
        return self.ahead[0] if self.ahead else None

    @property
    def model(self) -> ModelInfo:
        return self.models.get(self.session.model, ModelInfo())

    @property
    def window(self) -> int:
        return self.settings.context_window or self.model.window

    def due(self, at: float) -> bool:
        """Times in the log are rounded, so a decision that is due this instant may be made, and need not."""
        return at <= self.now + (-1e-5 if self.strict else 1e-5)

    def holds(self, fact: bool | None) -> bool:
        return not self.strict if fact is None else fact

    def perhaps(self, record: Record) -> Records:
        if self.next == record:
            yield record

    def own_input(self, payload: inputs.Payload) -> inputs.Input:
        return inputs.Input(f"{self.session.nonce}-{self.session.seq + 1}", payload)

    def fail(self, why: str, outage: Outage | None = None) -> Records:
        if self.session.allows("parked" if outage else "failed"):
            yield Halt("failed", why, outage)
