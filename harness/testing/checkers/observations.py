"""What the simulated world saw, from outside the harness.

`on_disk` is the number of the session's last record that a power loss would have spared at that moment.
"""

from collections.abc import Callable, Mapping

from attrs import field, frozen

from harness.core.results import Result
from harness.core.state import State
from harness.protocols import Tool
from harness.records.events import Event
from harness.records.log import Commit
from harness.records.messages import ChatMessage
from harness.records.operations import Operation, Outcome
from harness.records.requests import Failure, ModelInfo, Reply, Request
from harness.records.settings import Settings
from harness.testing.server.blocks import Block, Json, Wire


@frozen(kw_only=True)
class Observation:
    at: float
    """Seconds since the plan began."""
    life: int
    """The index of the process, from 0."""
    session: str
    """Empty if the observation concerns the whole process."""


@frozen(kw_only=True)
class Remark(Observation):
    """Only for the timeline."""

    text: str


@frozen(kw_only=True)
class FaultInjected(Observation):
    """A fault happened."""

    kind: str
    point: str


@frozen(kw_only=True)
class Configured(Observation):
    """The agent that a process runs all its sessions with. Decisions are judged by this."""

    instructions: str
    settings: Settings = field(repr=False)
    models: Mapping[str, ModelInfo] = field(repr=False)
    fallbacks: tuple[str, ...]
    tools: Mapping[str, Tool] = field(repr=False, eq=False)
    answer_problem: Callable[[str], str | None] | None = field(repr=False, eq=False)
    """Says why a text is not of the output type, if there is such a type. Subagents have none."""
    own_wake_policy: bool
    limited: bool
    """Whether requests may have to wait for a slot."""
    resumes: bool = True
    """Whether the plan's caller resumes the session that it opens."""
    alone: bool = False
    """No other process is alive beside it."""
    steady: bool = False
    """It is alone, its store takes no time, and its clock and its services are sound."""


@frozen(kw_only=True)
class Detaching(Observation):
    """A caller asked to detach, so nothing more has to start."""

    timeout: float


@frozen(kw_only=True)
class Acquired(Observation):
    last_seq: int


@frozen(kw_only=True)
class Released(Observation):
    pass


@frozen(kw_only=True)
class Offered(Observation):
    """A commit was given to the store."""

    commit: Commit
    copied: bool = False
    """Whether it is part of a fork's copy, which may be given up, and not an owner's write."""


@frozen(kw_only=True)
class Committed(Observation):
    """The store took a commit, or gave it to the session's owner."""

    commit: Commit


@frozen(kw_only=True)
class Acknowledged(Observation):
    input_id: str
    new: bool
    sent_at: float
    on_disk: int


@frozen(kw_only=True)
class Asked(Observation):
    request: Request = field(repr=False)
    wire: Wire
    encoded_for: str
    """The model whose encoder made `body`."""
    body: bytes = field(repr=False)
    parsed: Json = field(repr=False, eq=False)
    blocks: list[Block] = field(repr=False, eq=False)
    on_disk: int


@frozen(kw_only=True)
class Replied(Observation):
    """The provider ended the session's latest attempt in this way, and charged what this says."""

    outcome: Reply | Failure = field(repr=False)


@frozen(kw_only=True)
class Effect(Observation):
    """`what` is `started`, `signalled` (before its deadline) or `erased` (its evidence)."""

    what: str
    operation: Operation
    on_disk: int


@frozen(kw_only=True)
class Finished(Observation):
    """The work ran to its end. If `kept`, a later process can still find the outcome."""

    operation: Operation
    outcome: Outcome
    kept: bool


@frozen(kw_only=True)
class Followed(Observation):
    """A reader took every event, from the session's opening to its close."""

    events: list[Event] = field(repr=False)
    started: list[str]
    """The calls that started meanwhile."""


@frozen(kw_only=True)
class Rested(Observation):
    """`wait` returned."""

    result: Result


@frozen(kw_only=True)
class Shown(Observation):
    """A caller got a snapshot or, with `input_id`, the answer to that message."""

    result: Result = field(repr=False)
    input_id: str | None = None


@frozen(kw_only=True)
class Exported(Observation):
    """A caller read the conversation, once the log had `seq` records."""

    messages: list[ChatMessage] = field(repr=False)
    seq: int


@frozen(kw_only=True)
class Left(Observation):
    """A session closed cleanly, with this state."""

    state: State = field(repr=False)


@frozen(kw_only=True)
class Stuck(Observation):
    """A process hung, spun, or raised an error that no fault explains."""

    why: str
