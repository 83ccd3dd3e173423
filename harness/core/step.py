"""Where decisions are written down: records to log, and actions to take once those are durable."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from attrs import define, field, frozen

from harness.core.fold import apply
from harness.core.policies import ContextBuilder, WakePolicy
from harness.core.state import State
from harness.records.log import Record
from harness.records.operations import Operation, Recovery, Site, Work
from harness.records.requests import ModelInfo, Request
from harness.records.settings import Settings
from harness.records.text import JsonObject


@frozen
class Run:
    """Start an operation, or re-attach to it, and report its outcome."""

    operation: Operation


@frozen
class Signal:
    """Tell an operation to end."""

    operation: Operation


@frozen
class Release:
    operation: Operation


@frozen
class Peek:
    """Report the latest output of these, for a heartbeat."""

    operations: tuple[Operation, ...]


@frozen
class Ask:
    """Send a request in place of any that is in flight. `ticket` comes back with the answer."""

    ticket: int
    request: Request


@frozen
class Interrupt:
    """Drop the request in flight."""


Action: TypeAlias = Run | Signal | Release | Peek | Ask | Interrupt


@frozen
class Translator:
    """The pure half of a tool."""

    translate: Callable[[JsonObject], Work]
    type: str
    version: int
    recovery: Recovery


@frozen(kw_only=True)
class Rules:
    """All that decisions depend on besides the state. A replay needs none of it."""

    session_id: str
    settings: Settings
    tools: Mapping[str, Translator]
    wake_policy: WakePolicy
    builder: ContextBuilder
    model_info: Callable[[str], ModelInfo]
    site: Callable[[str], Site | None]
    new_id: Callable[[], str]
    check_answer: Callable[[str], str | None] | None = None
    """What is wrong with a final answer, if anything."""


@define
class StepBuilder:
    """The state is ahead of the disk by `records`. No action may be taken before they are stored."""

    state: State
    rules: Rules
    now: float
    records: list[Record] = field(factory=list)
    actions: list[Action] = field(factory=list)
    wake_at: float = float("inf")

    def log(self, record: Record) -> None:
        apply(self.state, record, self.now)
        self.records.append(record)

    def do(self, action: Action) -> None:
        self.actions.append(action)

    def due(self, at: float) -> bool:
        """Whether `at` has come. If not, decisions are made again when it does."""
        if at <= self.now:
            return True
        self.wake_at = min(self.wake_at, at)
        return False

    @property
    def window(self) -> int:
        return self.rules.settings.context_window or self.rules.model_info(self.state.model).window
