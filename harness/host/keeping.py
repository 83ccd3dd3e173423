"""A host's methods that list and delete sessions."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from harness import deletion
from harness.config import AgentConfig
from harness.core.state import State
from harness.errors import LogError, SessionBusy, SessionNotFound, StorageError
from harness.logs.listing import PAGE, SessionPage, check_limit, metadata_of, query_for, read_page
from harness.methods import HostMethods
from harness.protocols import OperationManager, Store
from harness.records.listing import SessionOrder, SessionStatus
from harness.records.log import check_session_id
from harness.records.metadata import Metadata
from harness.util.connections import Shared

DELETE_ATTEMPTS = 5
"""A message can open a session again between its stop and its deletion."""


class Keeping(HostMethods):
    @abstractmethod
    def _connected(self) -> Store: ...

    @abstractmethod
    async def _config_for(self, session_id: str, metadata: Metadata) -> AgentConfig: ...

    async def metadata(self, session_id: str) -> dict[str, str]:
        """Read the metadata that a session was created with, without opening the session.

        Raises:
            SessionNotFound: There is no such session.
        """
        return await metadata_of(self._connected(), check_session_id(session_id))

    async def sessions(
        self,
        *,
        metadata: Metadata | None = None,
        status: SessionStatus | Collection[SessionStatus] | None = None,
        order: SessionOrder = "created",
        limit: int = PAGE,
        after: str | None = None,
        subagents: bool = False,
    ) -> SessionPage:
        """Return one page of the store's sessions, as `harness.list_sessions` does."""
        query = query_for(metadata, status, order, after, subagents)
        return await read_page(self._connected(), query, check_limit(limit))

    async def delete(self, session_id: str) -> None:
        """Stop a session, whichever process runs it, and delete it as `harness.delete_session` does.

        After an error or a cancellation, the session may be stopped and partly deleted: call this again to
        finish. A later `send` creates a new session with the same id.

        Raises:
            SessionNotFound: There is no such session.
            SessionBusy: Another process keeps the session open.
            ConfigError: The session is a subagent's.
            ServiceUnavailable: The session's worker cannot be reached.
            StorageError: The store failed.
        """
        store, manager_for = self._connected(), partial(self._manager_for, session_id)
        for attempts_left in reversed(range(DELETE_ATTEMPTS)):
            with suppress(LogError, StorageError, SessionNotFound):  # The deletion copes with each.
                await self.stop(session_id, deletion.REASON)
            with suppress(*[SessionBusy] if attempts_left else []):
                await deletion.delete(store, session_id, manager_for)
                return

    async def delete_old(self, older_than: timedelta, *, metadata: Metadata | None = None) -> list[str]:
        """Delete the sessions that have rested for a time, as `harness.delete_old_sessions` does."""
        store = self._connected()
        return [
            entry.id
            for entry in await deletion.old_sessions(store, older_than, metadata)
            if await deletion.delete_unchanged(store, entry, partial(self._manager_for, entry.id))
        ]

    async def _manager_for(
        self, session_id: str, state: State, route: Sequence[str]
    ) -> Shared[OperationManager]:
        # A subagent has the metadata of the session at the top.
        return deletion.operations_below(await self._config_for(session_id, state.metadata), route)
