"""The replaceable parts, and every type in their signatures. The built-in parts use nothing else."""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path
from typing import NoReturn, Protocol, TypeVar, runtime_checkable

import trio
from attrs import field

from harness.core.policies import ContextBuilder, Pending, WakePolicy
from harness.records.classes import define, frozen
from harness.records.content import Document, Image, Opaque, Part, Text, ToolCall
from harness.records.inputs import Input
from harness.records.listing import SessionEntry, SessionQuery
from harness.records.log import CloseReason, Commit, Created, Record
from harness.records.operations import Operation, Outcome, Recovery, Site, Work
from harness.records.requests import (
    AssistantItem,
    Failure,
    Item,
    ModelInfo,
    Rates,
    Refresh,
    Reply,
    Request,
    ResultItem,
    ToolSpec,
    UserItem,
)
from harness.records.sandbox import Sandbox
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
    "Document",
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
    "Rates",
    "Record",
    "Recovery",
    "Refresh",
    "Relay",
    "Reply",
    "Request",
    "ResultItem",
    "Searchable",
    "SessionContext",
    "SessionEntry",
    "SessionInfo",
    "SessionLink",
    "SessionQuery",
    "Site",
    "Snapshotting",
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
    """A part that holds connections. The value that `connect` yields is used in its place.

    A model is connected once per session. A store, an operation manager, or a source of tools (which yields a
    sequence of tools) is connected for `async with agent`, or else once per session.
    """

    def connect(self) -> AbstractAsyncContextManager[T_co]:
        """Return a context manager that opens the connections and yields the connected part."""


class Sources(Protocol):
    """The clock, ids and randomness. Replace it to make runs deterministic."""

    def now(self) -> float:
        """Return seconds since the epoch. The value must advance with Trio's clock."""

    def new_id(self) -> str:
        """Return a new unique id of letters and digits."""

    def random(self) -> float:
        """Return a number from 0 to 1, for jitter."""


class Inbox(Protocol):
    """Filters a session's inputs. `Agent(inbox=)` takes a function from the logged ids to an inbox."""

    def admit(self, item: Input) -> bool:
        """Return whether a valid input is new, and remember it.

        Raises:
            InputError: To refuse the input.
        """


# Models


class Exchange(Protocol):
    """The session's services to a model during one attempt."""

    @property
    def settings(self) -> Settings:
        """The session's settings."""

    def text(self, delta: str) -> None:
        """Stream the next piece of the reply to event readers."""

    async def blob(self, sha256: str) -> bytes:
        """Return the bytes of the image with this hash."""


class Model(Protocol):
    """A language model, or an adapter for a provider's API."""

    @property
    def name(self) -> str:
        """The name under which the model is logged."""

    async def respond(self, request: Request, exchange: Exchange) -> Reply | Failure:
        """Make one attempt at a request. The session does the retrying.

        The session cancels the task to interrupt the attempt.

        Args:
            request: The prompt, tools and context.
            exchange: Gives settings and images, and takes streamed text.

        Returns:
            The complete reply, or a `Failure` whose kind tells the session how to go on.
        """


@runtime_checkable
class Describable(Protocol):
    """A model that knows its window and prices. Any other gets the defaults of `ModelInfo`."""

    async def describe(self, settings: Settings) -> ModelInfo:
        """Return the model's window, pricing and cache refresh offer under these settings."""


# Stores


@frozen
class Owner:
    """The right to write one session."""

    session_id: str
    """The session that may be written."""
    token: int
    """A number that differs from that of every earlier owner."""
    last_seq: int
    """The last sequence number in the log when it was acquired; 0 for a new log."""
    torn_bytes: int = 0
    """The size of an unfinished write that was set aside."""


@frozen
class SessionInfo:
    """One entry in a store's list of sessions."""

    id: str
    """The session's id."""
    updated: float
    """The time of the last write, in seconds since the epoch."""
    last_seq: int
    """The sequence number of the last record."""
    closed: CloseReason | None
    """Why the log ends in `closed`; `None` while it is being written, or after a crash."""
    wake_at: float | None = None
    """The `wake_at` of that `closed` record."""

    @classmethod
    def of(cls, entry: SessionEntry) -> "SessionInfo":
        """Return the part of an entry that a session's last commit gives."""
        closed = None if entry.status == "open" else entry.status
        return cls(entry.id, entry.updated, entry.last_seq, closed, entry.wake_at)

    def entry(self, created: float, first: Created | None, workspace: str | None = None) -> SessionEntry:
        """Return the session's entry, given what `harness.stores.read_opening` finds in its first commit."""
        return SessionEntry(
            id=self.id,
            status=self.closed or "open",
            created=created,
            updated=self.updated,
            last_seq=self.last_seq,
            metadata=dict(first.metadata) if first else {},
            parent=first.parent_of(self.id) if first else "",
            wake_at=self.wake_at,
            workspace=workspace,
        )


class Store(Protocol):
    """Durable storage for session logs and their blobs.

    A session exists once it has a commit. Any method may raise `StorageError`.
    """

    async def acquire(self, session_id: str, *, create: bool) -> Owner:
        """Become the session's only writer, and make every readable commit durable.

        Args:
            session_id: The session to write.
            create: Whether the session may be new.

        Returns:
            The owner to pass to `append` and `release`.

        Raises:
            SessionBusy: Another writer holds the session.
            SessionNotFound: The session does not exist and `create` is false.
        """

    async def append(self, owner: Owner, commit: Commit) -> None:
        """Add a commit to the log, and return once it is durable.

        Repeating the last append changes nothing. A cancelled append leaves the whole commit or none of it.

        Args:
            owner: The result of `acquire`.
            commit: Its `seq` must follow the log's last record.

        Raises:
            StorageError: The write failed, or `owner` no longer holds the session.
        """

    async def release(self, owner: Owner) -> None:
        """Release the session. This never fails, and a former owner's call changes nothing."""

    def read(self, session_id: str, *, after: int = 0, follow: bool = False) -> AsyncGenerator[Commit, None]:
        """Stream a log's commits. Reading takes no lock and changes nothing.

        Args:
            session_id: The session to read.
            after: Yield only commits that hold a record past this sequence number.
            follow: At the end of the log, wait indefinitely for more.

        Raises:
            SessionNotFound: The session does not exist.
            LogError: The log is damaged or in an unknown format.
        """

    async def create(self, session_id: str, commits: AsyncIterable[Commit]) -> None:
        """Store a whole log, all or nothing, even if cancelled.

        Args:
            session_id: The new session's id.
            commits: The log. The iterable may put blobs as it goes.

        Raises:
            SessionExists: The id is taken.
        """

    async def sessions(self) -> Sequence[SessionInfo]:
        """List every session, the most recently written first."""

    async def delete(self, session_id: str) -> None:
        """Remove a log and its blobs.

        Raises:
            SessionBusy: A writer holds the session.
            SessionNotFound: The session does not exist.
        """

    async def put_blob(self, session_id: str, data: bytes) -> str:
        """Store bytes durably, once however often they are put, and return their SHA-256 in hex."""

    async def get_blob(self, session_id: str, sha256: str) -> bytes:
        """Return the bytes that `put_blob` stored under this hash.

        Raises:
            StorageError: The blob is missing.
        """


@runtime_checkable
class Searchable(Protocol):
    """A store that finds sessions without reading their logs. Any other is listed through `sessions`."""

    async def search(self, query: SessionQuery) -> Sequence[SessionEntry]:
        """Return what `query.select` would, given an entry for every session."""


@runtime_checkable
class Snapshotting(Protocol):
    """A store that keeps a snapshot of each long session's state, so that opening one reads little.

    A snapshot is only a cache, so it need not be durable or whole. `Store.delete` must remove it.
    """

    snapshot_interval: int
    """A session that closes gets a new snapshot if it has logged this many records since the last."""

    async def put_snapshot(self, owner: Owner, data: bytes) -> None:
        """Keep `data` as the snapshot of the log as it now stands, in place of any other.

        Raises:
            StorageError: The write failed, or `owner` no longer holds the session.
        """

    async def get_snapshot(self, session_id: str) -> bytes | None:
        """Return the last snapshot, or `None`. Never return one of an earlier session with the same id."""


@runtime_checkable
class Leasing(Protocol):
    """A store that may give a session to another writer while its owner lives."""

    async def guard(self, owner: Owner) -> NoReturn:
        """Wait until `owner` has lost its session, then raise `StorageError`."""


class Relay(Protocol):
    """Carries short-lived messages between the processes that share a store.

    A store with a `relay` attribute lets any process reach a session that another has open. Without one, that
    process gets `SessionBusy`. Nothing needs to be durable: a message may be lost or repeated now and then,
    and is dropped if nobody listens. Only those who may write the store's logs may be able to post.
    """

    def listen(self, address: str) -> AbstractContextManager[trio.abc.ReceiveChannel[bytes]]:
        """Receive the messages that are posted to an address while a `with` block lasts, oldest first.

        Each opening of a session listens, so entering and leaving must be cheap, and must not fail.

        Args:
            address: 32 hexadecimal digits. Normally it has one listener at a time.
        """

    async def post(self, address: str, message: bytes) -> None:
        """Send a message of any size, without waiting for a listener.

        Raises:
            StorageError: The message could not be sent.
        """


class Disk(Protocol):
    """All the I/O, locking and threading of the file store. Methods block, and raise `OSError`."""

    async def run(self, work: Callable[[], T]) -> T:
        """Call `work`, which uses the other methods, off the event loop, and return its result.

        A cancellation never abandons `work` once it has started.
        """

    def open(self, path: Path, *, create: bool) -> int:
        """Open a private file for appending, lock it, and return a handle.

        From then on, reads must not show bytes that a failed sync dropped.

        Raises:
            BlockingIOError: The file is already locked.
        """

    def write(self, handle: int, data: bytes) -> None:
        """Append all of `data` to the file."""

    def truncate(self, handle: int, size: int) -> None:
        """Cut the file to `size` bytes."""

    def sync(self, handle: int) -> None:
        """Make the file's contents durable."""

    def close(self, handle: int) -> None:
        """Close the file and release its lock."""

    def read(self, path: Path, offset: int, size: int) -> bytes:
        """Return up to `size` bytes, starting at `offset`."""

    def size(self, path: Path) -> int:
        """Return the file's size in bytes."""

    def rename(self, source: Path, target: Path) -> None:
        """Move `source` to `target` atomically."""

    def remove(self, path: Path) -> None:
        """Remove a file, or a directory with its files, if it exists."""

    def make_folder(self, path: Path) -> None:
        """Create a private directory and its parents durably, unless they exist."""

    def list_folder(self, path: Path) -> list[str]:
        """Return the names in a directory."""

    def sync_folder(self, path: Path) -> None:
        """Make the directory's entries durable."""


# Tools and operations


class SessionLink(Protocol):
    """How an operation reaches the session that it works for."""

    def progress(self, call: str, text: str) -> None:
        """Send a call's progress to event readers. Nothing is logged."""

    async def spend(self, call: str, total: Bill, turns: int = 0) -> None:
        """Count a call's spending in the session's totals and budget.

        Args:
            call: The call's id.
            total: The call's whole spending so far, over all its runs.
            turns: Likewise, the replies of the models that it has used.
        """

    async def peek(self, call: str) -> str:
        """Return a running call's latest output.

        Raises:
            InputError: The call is not running.
        """

    async def cancel(self, call: str, reason: str, input_id: str) -> None:
        """Cancel a call.

        Args:
            call: The call's id.
            reason: The explanation for the model.
            input_id: The id of the cancel input, so that a repeat is recognised.

        Raises:
            InputError: The call has ended.
        """


@frozen(kw_only=True)
class SessionContext:
    """The context that all operations of one session share."""

    session_id: str
    """The session's id."""
    scope: str
    """`session id/nonce`, the prefix of every operation key in the session."""
    workspace: Path
    """The directory in which tools work."""
    env: Mapping[str, str]
    """The complete environment for commands."""
    settings: Settings
    """The session's settings."""
    executors: Sequence["Executor"]
    """The executors of the session's tools."""
    sources: Sources
    """The clock, ids and randomness."""
    link: SessionLink
    """The way back to the session."""
    deps: object = None
    """The application's dependencies, for its tools."""
    store: Store | None = None
    """The session's store; `None` on a worker."""
    depth: int = 0
    """The number of parent sessions; 0 unless this is a subagent."""
    sandbox: Sandbox | None = None
    """Confines `run_process` and `write_file`, and so the built-in tools."""
    detach_time_left: Callable[[], float] = lambda: 0
    """Returns the seconds that an executor has left to clean up, once Trio has cancelled its task."""


@define(eq=False)
class Job:
    """One operation, as its executor sees it."""

    operation: Operation
    """The operation to run."""
    session: SessionContext
    """The context of the operation's session."""
    directory: Path
    """A place for evidence that the work ran. The executor creates it; it is deleted once the result is
    durable.
    """
    at_site: bool
    """Whether this is the recorded host and boot. If so, no evidence means that the work never started."""
    canceled: trio.Event = field(factory=trio.Event)
    """Set on a cancel and at the deadline. Already set before `run` if the work must not start."""
    peek: Callable[[], Awaitable[str]] | None = None
    """The executor may set this to a function that reads its latest output."""
    latest: str = ""
    """The text last passed to `progress`."""
    abandoned: str = ""
    """Set by an executor that is cancelled and must leave its work going on. The model reads this text, and
    the outcome counts as unknown.
    """

    @property
    def state(self) -> JsonObject:
        """The state that the tool put in its `Work`."""
        return self.operation.state or {}

    def progress(self, text: str) -> None:
        """Report progress to event readers, and to the model when it looks or gets a heartbeat."""
        self.latest = text
        self.session.link.progress(self.operation.id, text)


class Executor(Protocol):
    """Runs the operations of one type and version."""

    @property
    def type(self) -> str:
        """The operation type that this executor runs."""

    @property
    def version(self) -> int:
        """The version of the state format that it reads."""

    @property
    def recovery(self) -> Recovery:
        """How a resume treats an operation that may have started."""

    async def run(self, job: Job) -> Outcome:
        """Do the work, or collect it if it is already done. An exception becomes a failed result.

        With `reattach` recovery, watch `job.canceled`, then end the work and return a `canceled` outcome. A
        Trio cancellation means that the harness is leaving, and the work must go on. With any other recovery,
        the task is simply cancelled.
        """


@runtime_checkable
class Tool(Protocol):
    """A tool that the model can call: a description, a translator and an executor."""

    @property
    def spec(self) -> ToolSpec:
        """The name, description and parameters that the model sees."""

    @property
    def executor(self) -> Executor:
        """The executor that runs this tool's operations."""

    def translate(self, arguments: JsonObject) -> Work:
        """Validate a call's arguments and return the work to do. This must do no I/O.

        Raises:
            ToolError: To refuse the call. The model reads the message.
        """


class Operations(Protocol):
    """One session's operations, routed by type and told apart by key. A failure is an `Outcome`."""

    def site(self, operation_type: str) -> Site | None:
        """Return where an operation of this type would start now. The site is logged before the start."""

    async def run(self, operation: Operation) -> Outcome:
        """Start the operation or re-attach to it, and wait for its outcome.

        Until `release`, every call for one key gets the same outcome. An operation whose status is
        `canceling` is never started. Cancelling the task only stops the waiting.
        """

    async def cancel(self, operation: Operation) -> None:
        """Ask the operation to end, before or during `run`, which then returns."""

    async def peek(self, operation: Operation) -> str:
        """Return the operation's latest output."""

    async def release(self, operation: Operation) -> None:
        """Delete the operation's evidence. Called once its result is durable."""

    async def sweep(self) -> None:
        """End and delete anything that operations left behind. Called after a close with nothing running."""


class OperationManager(Protocol):
    """Decides where operations run, such as in this process or on workers."""

    def open(self, session: SessionContext) -> AbstractAsyncContextManager[Operations]:
        """Return a context manager for one session's operations. Leaving it cancels no operation."""
