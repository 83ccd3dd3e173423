"""Plans: the whole input of one simulation, as JSON that a person can write. Times are in seconds."""

import json
import re
from typing import Any, Literal, TypeAlias

import cattrs
from attrs import converters, field, frozen, validators

from harness.errors import ConfigError
from harness.records.codec import strict_converter
from harness.records.requests import FailureKind
from harness.records.settings import Settings
from harness.testing.disk import Fate
from harness.testing.server.blocks import Wire

VERSION = 1

DISK_POINTS = (
    *("open", "write", "sync", "truncate", "close", "read", "size"),
    *("rename", "remove", "make_folder", "list_folder", "sync_folder"),
)
WORLD_POINTS = ("request", "reply", "start", "finish", "signal", "erase", "ack")
_POINT = re.compile(rf"any|post|(write|sync):\w+|{'|'.join(DISK_POINTS + WORLD_POINTS)}")

Act: TypeAlias = Literal[
    "send",
    "cancel",
    "approve",
    "edit",
    "deny",
    "complete",
    "compact",
    "note",
    "configure",
    "resume",
    "stop",
    "stop_when_idle",
    "detach",
    "abandon",
    "fork",
    "rival",
    "read",
    "kill",
    "power",
    "wait",
    "leave",
    "clock",
    "kill_worker",
    "power_worker",
]
Part: TypeAlias = Literal["process", "store", "relay", "worker", "provider", "tools", "program"]


def _check_point(_: object, __: object, point: str) -> None:
    if not _POINT.fullmatch(point):
        raise ValueError(f"there is no crash point {point!r:.80}")


def _check_settings(_: object, __: object, settings: dict[str, Any]) -> None:
    try:
        Settings(**settings)
    except (TypeError, ConfigError) as error:
        raise ValueError(str(error)) from error


def _check_time(_: object, attribute: Any, seconds: float | None) -> None:
    if seconds is not None and not 0 <= seconds <= 10**6:
        raise ValueError(f"{attribute.name} must be from 0 to 1,000,000 seconds, not {seconds}")


def _seconds() -> Any:
    """Always a float, or a plan and its JSON would give calls whose arguments read differently."""
    return field(default=0.0, converter=float, validator=_check_time)


def _shift() -> Any:
    bounds = [validators.ge(-1e6), validators.le(1e6)]
    return field(default=0.0, converter=float, validator=bounds)


def _check_size(_: object, __: object, size: int) -> None:
    if not 0 <= size <= 10**6:
        raise ValueError(f"size must be from 0 to 1,000,000 tokens, not {size}")


@frozen
class Fault:
    """A fault that fires the `nth` time that its process reaches the point `at`."""

    at: str = field(validator=_check_point)
    """`sync:turn` is the sync of a line that holds the JSON string "turn"; `any` is every point."""
    nth: int = field(default=1, validator=validators.ge(1))
    kind: Literal["kill", "power", "error", "full", "pause", "cut"] = "kill"
    """`error` fails one call of the store, and `full` every write. Both skip other points. `pause` stops the
    process, and `cut` parts it from the store and the worker."""
    fate: Fate = "lost"
    lasts: float = _seconds()
    """For `pause`, `cut` and `full`. Without it, the disk stays full."""


@frozen
class Outage:
    """A time for which a process, by default every one, lacks something. Without `process`, it is paused.

    `tools` is a server of tools, as with MCP, and `program` is a host's `agent_for`.
    """

    of: Part
    at: float = _seconds()
    """Seconds since the plan began."""
    lasts: float = _seconds()
    life: int | None = None


@frozen
class Step:
    """A caller's action, run in its own task `at` seconds after the session opened."""

    do: Act
    at: float = _seconds()
    n: int = 1
    """Which message (one number is one input id), unfinished call, or turn to fork at."""
    size: int = field(default=0, validator=_check_size)
    """Tokens added to a message; a timeout for `detach`; the downtime of a worker; for `complete`, which
    result (odd: a failure)."""
    image: bool = False
    interrupt: bool = False
    model: Wire | None = None
    document: Literal["pdf", "text"] | None = None
    marks: bool = False
    """Whether a message imitates the marks of the harness's own words."""
    refused: bool = False
    """The agent's inbox refuses this message. For `configure`, the model has no prices despite `max_cost`."""
    by: float = _shift()
    """How far `clock` moves the wall clock of the process's machine."""


@frozen
class Life:
    """One process: it opens a session, takes its steps, waits for rest and leaves, unless it dies first."""

    steps: tuple[Step, ...] = ()
    faults: tuple[Fault, ...] = ()
    session: Literal["main", "fork"] = "main"
    downtime: float = _seconds()
    """The time that passes before the process starts."""
    instructions: str = ""
    settings: dict[str, Any] = field(factory=dict, validator=_check_settings)
    """Overrides the plan's settings. Budgets go here, since the last process must be able to finish."""
    resume: bool = True
    """If false, it opens the session without resuming it, as a host does."""
    followed: bool = False
    """Whether a reader consumes every event."""
    errand: Literal["approve", "deny", "stop", "retype"] | None = None
    """Act as `harness approve`, `harness deny` or `harness stop` does, instead of taking steps. `retype` asks
    a session that is done for its answer, as another type."""
    host: bool = False
    """Take the steps through a `Host`, and stay. The next life starts `downtime` after this one started."""
    detach_timeout: float = _seconds()
    """For a host."""
    machine: int = field(default=0, validator=validators.ge(0))
    """Each machine has its own commands, power and wall clock. The file store is on machine 0."""
    skew: float = _shift()
    """How far the machine's wall clock moves as the process starts."""


@frozen
class PlannedCall:
    """`command` re-attaches, `lookup` repeats, `action` is reported, and `agent` is a subagent.

    `Recall` reads the first result or, with a `size`, searches.
    """

    tool: str = "command"
    takes: float = _seconds()
    ends: Literal["completed", "failed", "never", "raises"] = "completed"
    """A function that `raises` lets out a `BaseException`."""
    size: int = field(default=0, validator=_check_size)
    image: bool = False
    background: bool = False
    approval: bool = False
    hook: Literal["passes", "refuses", "changes", "raises"] = "passes"
    """What `before_call` does, if the plan has hooks."""
    lane: bool = False
    after_lane: bool = False
    """It starts after the earlier calls of its reply that are in the lane."""
    outage: bool = False
    """For a command: its machine is out of reach once, just after it starts."""
    timeout: float | None = field(default=None, converter=converters.optional(float), validator=_check_time)
    wire_id: str = ""
    garbled: bool = False
    """Whether the arguments are invalid JSON."""
    serves: float = _seconds()
    """For a command that completes: how long it then runs on as a server."""
    waits: float = _seconds()
    """For a `lookup` or an `action`: how long it then waits for a `complete` step."""
    sleeps: bool = False
    """Whether that wait is a sleep."""
    unstorable: bool = False
    """Whether its tool makes a `Work.state` that is not JSON."""
    light: bool = False
    """Whether it is exempt from `max_operations`."""
    gives: Literal["text", "nothing", "marks", "documents"] = "text"
    """What its result holds. `marks` imitates the harness's own words."""
    arguments: str | None = None
    """The raw text of its arguments, in place of the fields above."""


@frozen
class PlannedAnswer:
    """The model's response to one attempt. A summary or refresh uses only `takes`, `fails` and `says`."""

    calls: tuple[PlannedCall, ...] = ()
    says: Literal["text", "nothing", "refusal", "cut", "call_as_text", "wrong", "remark"] = "text"
    """`remark` is text, with the calls even in a summary."""
    size: int = field(default=0, validator=_check_size)
    thinks: bool = False
    takes: float = _seconds()
    fails: FailureKind | None = None
    misses: bool = False
    """Whether the usage shows that nothing was read from the cache."""
    bill: Literal["priced", "unpriced", "unreported"] = "priced"
    retry_after: float | None = field(
        default=None, converter=converters.optional(float), validator=_check_time
    )
    unreachable: bool = False
    """With `retry_after`: details of a failure."""


@frozen
class Plan:
    """The whole input of one simulation: processes, faults and model responses.

    After the last life, faults stop, and one more process must bring every session to rest.
    """

    lives: tuple[Life, ...] = ()
    """The processes. Each starts when the one before has ended, unless that is a host."""
    answers: tuple[PlannedAnswer, ...] = ()
    """The model's responses, in order of attempt across all sessions. After the last, it just answers."""
    seed: int = 0
    """Seeds the scheduler and the damage from a power loss."""
    model: Wire = "messages"
    """The provider protocol whose encoder is used."""
    window: int = field(default=100_000, validator=validators.ge(1000))
    """The model's context window, in tokens."""
    typed: bool = False
    """Ask for a typed answer. The model gives one only once `answers` has run out."""
    hooks: bool = False
    """Give the agent hooks, which take a while and redact, and a validator that rejects a `wrong` answer."""
    latency: float = _seconds()
    """The disk's latency, in seconds."""
    settings: dict[str, Any] = field(factory=dict, validator=_check_settings)
    """Arguments for `Settings`, for every life."""
    fallbacks: tuple[Wire, ...] = ()
    """The protocols of the agent's fallbacks, whose windows are half as large."""
    max_concurrent: int | None = field(default=None, validator=validators.optional(validators.ge(1)))
    """A limit on the model's requests, which a session shares with its subagents."""
    history: int = field(default=0, validator=[validators.ge(0), validators.le(1000)])
    """The length of a history that comes with every message, in exchanges of about 150 tokens."""
    prices: Literal["unknown", "hourly", "stepped"] = "unknown"
    """The model's rates. `hourly` sells a cache for an hour, and `stepped` is dearer above 30,000 tokens."""
    store: Literal["files", "postgres"] = "files"
    worker: bool = False
    """Whether commands run on a worker."""
    outages: tuple[Outage, ...] = ()
    snapshot_interval: int = field(default=0, validator=validators.ge(0))
    """The store's, in records. With 0 there are no snapshots."""

    def __attrs_post_init__(self) -> None:
        if self.store == "files" and any(life.machine for life in self.lives):
            raise ValueError('processes on several machines need "store": "postgres"')
        for life in self.lives:
            if life.host and life.errand:
                raise ValueError("a host takes steps, and does no errand")
            if life.host and any(each.kind == "full" and not each.lasts for each in life.faults):
                raise ValueError("a host never exits, so its `full` fault needs `lasts`")

    @property
    def is_service(self) -> bool:
        """Whether several processes can be alive at once, or a lease can outlive one."""
        return self.worker or self.store == "postgres" or any(life.host for life in self.lives)

    @property
    def skew(self) -> float:
        """The most by which two readings of the wall clock can disagree."""
        return sum(abs(life.skew) + sum(abs(step.by) for step in life.steps) for life in self.lives)

    def to_json(self) -> str:
        """Return the plan as one line of JSON, without default values."""
        return json.dumps({"version": VERSION, **_converter.unstructure(self)}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> "Plan":
        """Parse a plan. A top-level `note` is ignored.

        Raises:
            ConfigError: The text is not JSON, or not a valid plan.
        """
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"the plan is not JSON: {error}") from None
        if not isinstance(fields, dict) or fields.pop("version", None) != VERSION:
            raise ConfigError(f'a plan is a JSON object with "version": {VERSION}')
        fields.pop("note", None)
        try:
            return _converter.structure(fields, cls)
        except cattrs.BaseValidationError as error:
            problems = cattrs.transform_error(error, format_exception=lambda cause, _: _worded(cause))
            raise ConfigError(f"the plan is not valid: {'; '.join(problems[:5])}") from None


def _worded(cause: BaseException) -> str:
    return f"{cause} is missing" if isinstance(cause, KeyError) else str(cause)


_converter = strict_converter(forbid_extra_keys=True, omit_if_default=True)
