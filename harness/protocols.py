"""The replaceable parts, and every type in their signatures. The built-in parts use nothing else."""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import NoReturn, Protocol, TypeVar, runtime_checkable

import trio
from attrs import define, field, frozen

from harness.core.policies import ContextBuilder, Pending, WakePolicy
from harness.records.content import Image, Opaque, Part, Text, ToolCall
from harness.records.inputs import Input
from harness.records.log import CloseReason, Commit, Record
from harness.records.operations import Operation, Outcome, Recovery, Site, Work
from harness.records.requests import (
    AssistantItem,
    Failure,
    Item,
    ModelInfo,
    Refresh,
    Reply,
    Request,
    ResultItem,
    ToolSpec,
    UserItem,
)
from harness.records.settings import Settings
from harness.records.text import JsonObject
from harness.records.usage import Bill

__all__ = [
    "AssistantItem",
    "Bill",
    "Commit",
    "Connectable",
    "ContextBuilder",
    "Describable",
    "Disk",
    "Exchange",
    "Executor",
    "Failure",
    "Image",
    "Inbox",
    "Input",
    "Item",
    "Job",
    "JsonObject",
    "Leasing",
    "Model",
    "ModelInfo",
    "Opaque",
    "Operation",
    "OperationManager",
    "Operations",
    "Outcome",
    "Owner",
    "Part",
    "Pending",
    "Record",
    "Recovery",
    "Refresh",
    "Reply",
    "Request",
    "ResultItem",
    "SessionContext",
    "SessionInfo",
    "SessionLink",
    "Site",
    "Sources",
    "Store",
    "Text",
    "Tool",
    "ToolCall",
    "ToolSpec",
    "UserItem",
    "WakePolicy",
    "Work",
]

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@runtime_checkable
class Connectable(Protocol[T_co]):
    """A part that holds connections; what `connect` yields is used in its place.

    A model is connected once per session. A store, an operation manager, or a source of tools (which
    yields a sequence of them) is connected for `async with agent`, or else once per session.
    """

    def connect(self) -> AbstractAsyncContextManager[T_co]: ...


class Sources(Protocol):
    """All that differs between two runs of one plan."""

    def now(self) -> float:
        """Seconds since the epoch. It must advance with Trio's clock."""

    def new_id(self) -> str:
        """Letters and digits."""

    def random(self) -> float:
        """From 0 to 1, for jitter."""


class Inbox(Protocol):
    """`Agent(inbox=)` takes a function from the ids already logged to one of these."""

    def admit(self, item: Input) -> bool:
        """Say whether a valid input is new, and remember it. Raise `InputError` to refuse it."""


# Models


class Exchange(Protocol):
    """What a model may use during one attempt."""

    @property
    def settings(self) -> Settings: ...

    def text(self, delta: str) -> None:
        """Show readers more of the reply."""

    async def blob(self, sha256: str) -> bytes:
        """The bytes of an image."""


class Model(Protocol):
    @property
    def name(self) -> str: ...

    async def respond(self, request: Request, exchange: Exchange) -> Reply | Failure:
        """Make one attempt. The session retries, and cancels the task to interrupt."""


@runtime_checkable
class Describable(Protocol):
    """A model that knows its window and prices. Any other gets the defaults of `ModelInfo`."""

    async def describe(self, settings: Settings) -> ModelInfo: ...


# Stores


@frozen
class Owner:
    """The right to write one session."""

    session_id: str
    token: int
    """Differs from that of every earlier owner."""
    last_seq: int
    """Of the log as it was found; 0 for a new one."""
    torn_bytes: int = 0
    """The size of an unfinished write that was set aside."""


@frozen
class SessionInfo:
    id: str
    updated: float
    last_seq: int
    closed: CloseReason | None
    """Why the log ends in `closed`; `None` while it is being written, or after a crash."""


class Store(Protocol):
    """A session exists once it has a commit. Any method may raise `StorageError`."""

    async def acquire(self, session_id: str, *, create: bool) -> Owner:
        """Become the only writer, and make all that can be read durable.

        Raises `SessionBusy`, or `SessionNotFound` unless `create`.
        """

    async def append(self, owner: Owner, commit: Commit) -> None:
        """Return once `commit` is durable. Its `seq` must follow the log's last.

        Repeating the last append changes nothing. A former owner gets `StorageError`.
        """

    async def release(self, owner: Owner) -> None:
        """Give the session up. This never fails, and a former owner's call changes nothing."""

    def read(self, session_id: str, *, after: int = 0, follow: bool = False) -> AsyncGenerator[Commit, None]:
        """Stream the commits that hold a record past `after`; with `follow`, wait for more for ever.

        It takes no lock and changes nothing. Raises `SessionNotFound` or `LogError`.
        """

    async def create(self, session_id: str, commits: AsyncIterable[Commit]) -> None:
        """Store a whole log, all or nothing. `commits` may put blobs. Raises `SessionExists`."""

    async def sessions(self) -> Sequence[SessionInfo]:
        """Every session, the most recently written first."""

    async def delete(self, session_id: str) -> None:
        """Remove a log and its blobs. Raises `SessionBusy` or `SessionNotFound`."""

    async def put_blob(self, session_id: str, data: bytes) -> str:
        """Store bytes durably, once however often they are put, and return their SHA-256 in hex."""

    async def get_blob(self, session_id: str, sha256: str) -> bytes: ...


@runtime_checkable
class Leasing(Protocol):
    """A store that may give a session to another writer while its owner lives."""

    async def guard(self, owner: Owner) -> NoReturn:
        """Wait until `owner` has lost its session, then raise `StorageError`."""


class Disk(Protocol):
    """All the I/O, locking and threading of the file store. Methods block, and raise `OSError`."""

    async def run(self, work: Callable[[], T]) -> T:
        """Call `work`, which uses the other methods, off the event loop. It is never abandoned."""

    def open(self, path: Path, *, create: bool) -> int:
        """Open a private file for appending, and lock it. `BlockingIOError` if it is locked.

        From then on, reads must not show bytes that a failed sync dropped.
        """

    def write(self, handle: int, data: bytes) -> None: ...
    def truncate(self, handle: int, size: int) -> None: ...
    def sync(self, handle: int) -> None: ...
    def close(self, handle: int) -> None: ...
    def read(self, path: Path, offset: int, size: int) -> bytes: ...
    def size(self, path: Path) -> int: ...
    def rename(self, source: Path, target: Path) -> None: ...

    def remove(self, path: Path) -> None:
        """Remove a file, or a folder with its files, if it is there."""

    def make_folder(self, path: Path) -> None:
        """Make a private folder and its parents, durably, unless they are there."""

    def list_folder(self, path: Path) -> list[str]: ...

    def sync_folder(self, path: Path) -> None:
        """Make the folder's names durable."""


# Tools and operations


class SessionLink(Protocol):
    """How an operation reaches the session that it works for."""

    def progress(self, call: str, text: str) -> None:
        """Tell readers of events. Nothing is logged."""

    async def spend(self, call: str, total: Bill) -> None:
        """Count what a call has spent so far, in all its runs, in the session's totals and budget."""

    async def peek(self, call: str) -> str:
        """A running call's latest output. Raises `InputError` if it does not run."""

    async def cancel(self, call: str, reason: str, input_id: str) -> None:
        """Cancel a call. Raises `InputError` if it has ended."""


@frozen(kw_only=True)
class SessionContext:
    """What the operations of one session share."""

    session_id: str
    scope: str
    """`session id/nonce`, with which the key of each of its operations starts."""
    workspace: Path
    env: Mapping[str, str]
    """The whole environment of its commands."""
    settings: Settings
    executors: Sequence["Executor"]
    sources: Sources
    link: SessionLink
    deps: object = None
    store: Store | None = None
    """`None` on a worker."""
    depth: int = 0
    """How many sessions lie above this one, if it is a subagent's."""
    detach_time_left: Callable[[], float] = lambda: 0
    """Seconds that an executor may still take to leave in good order, once Trio has cancelled its task."""


@define(eq=False)
class Job:
    """One operation, as its executor sees it."""

    operation: Operation
    session: SessionContext
    directory: Path
    """For evidence that it ran. The executor makes it; it is deleted once the result is durable."""
    at_site: bool
    """This is the host and boot that were recorded, so no evidence means that it never started."""
    canceled: trio.Event = field(factory=trio.Event)
    """Set on a cancel and at the deadline; before `run`, if the work must not start."""
    peek: Callable[[], Awaitable[str]] | None = None
    """The executor may set this to what reads its latest output."""
    latest: str = ""

    @property
    def state(self) -> JsonObject:
        return self.operation.state or {}

    def progress(self, text: str) -> None:
        """Tell readers of events, and the model when it looks or gets a heartbeat."""
        self.latest = text
        self.session.link.progress(self.operation.id, text)


class Executor(Protocol):
    """Runs the operations of one type and version."""

    @property
    def type(self) -> str: ...
    @property
    def version(self) -> int: ...
    @property
    def recovery(self) -> Recovery: ...

    async def run(self, job: Job) -> Outcome:
        """Do the work, or find it done. An exception is a failed result.

        With `reattach` recovery, watch `job.canceled`, end the work and return `canceled`; when Trio
        cancels the task, the harness is leaving and the work goes on. Any other kind is simply cancelled.
        """


@runtime_checkable
class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...
    @property
    def executor(self) -> Executor: ...

    def translate(self, arguments: JsonObject) -> Work:
        """Check a call, without I/O. Raise `ToolError` to refuse it."""


class Operations(Protocol):
    """One session's operations, routed by type and told apart by key. A failure is an `Outcome`."""

    def site(self, operation_type: str) -> Site | None:
        """Where one of this type would start now. It is logged first."""

    async def run(self, operation: Operation) -> Outcome:
        """Start it or re-attach, and wait. Until `release`, every call for one key gets one outcome.

        One whose status is `canceling` is never started. Cancelling the task only stops the waiting.
        """

    async def cancel(self, operation: Operation) -> None:
        """Ask it to end, before or during `run`, which then returns."""

    async def peek(self, operation: Operation) -> str:
        """Its latest output."""

    async def release(self, operation: Operation) -> None:
        """Its result is durable: delete the evidence."""

    async def sweep(self) -> None:
        """The session has closed with nothing running: end and delete what its operations left behind."""


class OperationManager(Protocol):
    def open(self, session: SessionContext) -> AbstractAsyncContextManager[Operations]:
        """Leaving the block cancels no operation."""
