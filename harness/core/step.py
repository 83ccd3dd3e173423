"""The result of a round of decisions: records to log, and actions to take once those are durable."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from attrs import field

from harness.core.fold import apply
from harness.core.policies import ContextBuilder, GraceWindow, WakePolicy, WholeContext
from harness.core.state import State
from harness.records.classes import define, frozen
from harness.records.inputs import Input, Payload
from harness.records.log import CloseReason, Commit, Halt, Outage, Record, Rest
from harness.records.operations import Operation, Recovery, Work
from harness.records.requests import ModelInfo, Request
from harness.records.settings import Settings
from harness.records.text import JsonObject

_UNKNOWN_MODEL = ModelInfo()


@frozen
class StartOperation:
    """Start an operation, or re-attach to it, and report its outcome."""

    operation: Operation


@frozen
class CancelOperation:
    operation: Operation


@frozen
class ReleaseOperation:
    """Delete the evidence that an operation ran, now that its result is durable."""

    operation: Operation


@frozen
class SampleOutput:
    """Report the latest output of these operations, for a heartbeat."""

    operations: tuple[Operation, ...]


@frozen
class SendRequest:
    """Send a request, replacing any that is in flight. `request_id` comes back with the reply."""

    request_id: int
    request: Request
    has_fallback: bool = False
    """Another model takes over if this one fails, so the retries are few."""


@frozen
class InterruptRequest:
    """Drop the request in flight."""


@frozen
class Check:
    """A verdict that is due from the program: on the call `call`, or without one, on the answer."""

    seq: int
    """The number of the record that called for it."""
    call: str = ""


@frozen
class StartCheck:
    check: Check


@frozen
class DropCheck:
    check: Check


CheckAction: TypeAlias = StartCheck | DropCheck
OperationAction: TypeAlias = StartOperation | CancelOperation | ReleaseOperation | SampleOutput
ModelAction: TypeAlias = SendRequest | InterruptRequest
Action: TypeAlias = OperationAction | ModelAction | CheckAction


@frozen
class Step:
    commit: Commit | None
    actions: tuple[Action, ...]
    wake_at: float
    """Step again at this time, if nothing happens sooner."""
    rest: Rest | None
    closed: CloseReason | None


@frozen
class Translator:
    """The pure half of a tool."""

    translate: Callable[[JsonObject], Work]
    type: str
    version: int
    recovery: Recovery


@frozen(kw_only=True)
class MachineConfig:
    """Everything that decisions depend on besides the state. A replay needs none of it."""

    session_id: str
    settings: Settings
    tools: Mapping[str, Translator] = field(factory=dict)
    wake_policy: WakePolicy = field(factory=GraceWindow)
    context_builder: ContextBuilder = field(factory=WholeContext)
    models: Mapping[str, ModelInfo] = field(factory=dict)
    """The models that have been described so far, by name."""
    fallbacks: tuple[str, ...] = ()
    """The models that take over from one that fails, in order."""
    check_answer: Callable[[str], str | None] | None = None
    """Returns the problem with a final answer, if it has one."""
    checks_calls: bool = False
    """Whether each call needs a hook's verdict."""
    single_message: bool = False
    """Whether the session is unlikely to get a second message."""


def internal_input(state: State, payload: Payload) -> Input:
    """An input that the session sends to itself. Its place in the log makes its id unique."""
    return Input(f"{state.nonce}-{state.seq + 1}", payload)


@define
class StepBuilder:
    """Collects one step. The state is ahead of the disk by `records`, so no action may run before them."""

    state: State
    config: MachineConfig
    now: float
    records: list[Record] = field(factory=list)
    actions: list[Action] = field(factory=list)
    wake_at: float = float("inf")
    suspended: set[str] = field(factory=set)
    """Started calls that no task of this process waits for."""
    unreached: set[str] = field(factory=set)
    """Suspended calls whose cancel could not be delivered. A resume, or the next owner, tries again."""
    error: Exception | None = None
    """The program's own exception, if that is why the session last failed."""

    def log(self, record: Record) -> None:
        apply(self.state, record, self.now)
        self.records.append(record)

    def log_input(self, payload: Payload) -> None:
        self.log(internal_input(self.state, payload))

    def fail(self, reason: str, *, outage: Outage | None = None, error: Exception | None = None) -> None:
        if self.state.lifecycle.allows("parked" if outage else "failed"):
            self.error = error
            self.log(Halt("failed", reason, outage))

    def running(self) -> list[Operation]:
        started = (
            call for call in self.state.calls.values() if call.running and call.id not in self.suspended
        )
        return [call.operation for call in started if call.operation]

    def do(self, action: Action) -> None:
        self.actions.append(action)

    def due(self, at: float) -> bool:
        """Whether the time `at` has come. If not, the machine steps again when it does."""
        if at <= self.now:
            return True
        self.wake_at = min(self.wake_at, at)
        return False

    def take_commit(self) -> Commit | None:
        """Hand over the records so far, and start the next step."""
        records, self.records, self.actions = tuple(self.records), [], []
        return Commit(self.state.seq - len(records) + 1, self.now, records) if records else None

    @property
    def model(self) -> ModelInfo:
        return self.config.models.get(self.state.model, _UNKNOWN_MODEL)

    @property
    def window(self) -> int:
        return self.config.settings.context_window or self.model.window
