"""A search for stored sessions, and the entries that it finds."""

import heapq
from collections.abc import Callable, Iterable
from typing import Literal, TypeAlias

from attrs import field

from harness.records.classes import frozen
from harness.records.log import CloseReason

SessionStatus: TypeAlias = Literal[CloseReason, "open"]
"""Why a log ends in `closed`, or `open` while it is being written or after a crash."""
SessionOrder: TypeAlias = Literal["created", "updated"]


@frozen(kw_only=True)
class SessionEntry:
    """A stored session, as a listing shows it."""

    id: str
    """The session's id."""
    status: SessionStatus
    """Why the session last closed, or `open` if it is running or has crashed."""
    created: float
    """The time of the first commit, in seconds since the epoch. A fork has that of its original."""
    updated: float
    """The time of the last commit."""
    last_seq: int
    """The sequence number of the last record."""
    metadata: dict[str, str] = field(factory=dict, hash=False)
    """The metadata that the session was created with."""
    parent: str = ""
    """The session that runs this one as a subagent."""
    wake_at: float | None = None
    """When a session that has closed is due to be opened again."""
    workspace: str | None = None
    """The directory that the session began in. `None` if the store cannot tell without reading the log."""


@frozen(kw_only=True)
class SessionQuery:
    """Which sessions a store is to return. A session must meet every condition that is given."""

    metadata: dict[str, str] = field(factory=dict, hash=False)
    """The session has all of these entries."""
    statuses: frozenset[SessionStatus] | None = None
    """The session has one of these statuses, unless `due_by` admits it."""
    due_by: float | None = None
    """A session whose `wake_at` is no later than this is exempt from `statuses`."""
    updated_before: float | None = None
    """The session's last commit is earlier than this."""
    workspace: Callable[[str], bool] | None = None
    """The session's `workspace` passes this test, or is `None`. The test may be called in any thread."""
    subagents: bool = False
    """Whether a session may have a parent."""
    order: SessionOrder = "created"
    """The time to sort by, newest first. Ties are sorted by id, ascending."""
    after: tuple[float, str] | None = None
    """The session sorts after one with this time and this id."""
    limit: int | None = None
    """The most sessions to return."""

    def admits_status(self, status: str, wake_at: float | None) -> bool:
        """Whether a session meets `statuses` or `due_by`."""
        if self.statuses is None or status in self.statuses:
            return True
        return wake_at is not None and self.due_by is not None and wake_at <= self.due_by

    def admits(self, entry: SessionEntry) -> bool:
        """Whether a session meets every condition."""
        return (
            self.admits_status(entry.status, entry.wake_at)
            and (self.subagents or not entry.parent)
            and (self.updated_before is None or entry.updated < self.updated_before)
            and self.metadata.items() <= entry.metadata.items()
            and (self.after is None or self._rank(entry) > (-self.after[0], self.after[1]))
            and (self.workspace is None or entry.workspace is None or self.workspace(entry.workspace))
        )

    def select(self, entries: Iterable[SessionEntry]) -> list[SessionEntry]:
        """Answer this query from entries in any order."""
        found = filter(self.admits, entries)
        if self.limit is None:
            return sorted(found, key=self._rank)
        return heapq.nsmallest(self.limit, found, key=self._rank)

    def position(self, entry: SessionEntry) -> tuple[float, str]:
        """The value of `after` that continues behind `entry`."""
        return entry.created if self.order == "created" else entry.updated, entry.id

    def _rank(self, entry: SessionEntry) -> tuple[float, str]:
        return -self.position(entry)[0], entry.id
