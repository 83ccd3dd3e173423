"""Renews all the leases of one Trio run with one statement.

A Trio task renews them, not a thread, so that a process whose event loop has stalled loses its sessions.
"""

from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

import trio

from harness.errors import StorageError
from harness.protocols import Owner
from harness.stores.postgres import sql

if TYPE_CHECKING:
    from harness.stores.postgres.database import Database

RENEWALS = 5
"""Renewals per lease period."""


class Leases:
    """The leases that one Trio run holds. The renewal task runs while there is at least one."""

    def __init__(self, database: "Database", seconds: float) -> None:
        self._database, self._seconds = database, seconds
        self._held: dict[Owner, trio.Event] = {}
        self._renewer: tuple[trio.CancelScope, trio.Event] | None = None

    def hold(self, owner: Owner) -> None:
        self._held[owner] = trio.Event()
        if self._renewer is None:
            scope, ended = self._renewer = trio.CancelScope(), trio.Event()
            stack = ExitStack()
            stack.callback(ended.set)
            stack.enter_context(self._database.in_use())
            # Owners come and go in any order, so no nursery spans them. The last one's `drop` ends the task.
            trio.lowlevel.spawn_system_task(self._renew, scope, stack, name="renew leases")

    async def drop(self, owner: Owner) -> None:
        if owner in self._held:
            self._held.pop(owner).set()
        if self._renewer and not self._held:
            (scope, ended), self._renewer = self._renewer, None
            scope.cancel()
            with trio.CancelScope(shield=True):
                await ended.wait()

    async def wait_lost(self, owner: Owner) -> None:
        await (self._held[owner].wait() if owner in self._held else trio.lowlevel.checkpoint())

    async def _renew(self, scope: trio.CancelScope, stack: ExitStack) -> None:
        with stack, scope:
            while True:
                await trio.sleep(self._seconds / RENEWALS)
                with suppress(StorageError):  # An expired lease is valid until another writer takes it.
                    await self._renew_once()

    async def _renew_once(self) -> None:
        held = self._held.copy()
        ids, tokens = [owner.session_id for owner in held], [owner.token for owner in held]
        values = {"ids": ids, "tokens": tokens, "lease": self._seconds}
        kept = {token for (token,) in await self._database.run(sql.RENEW, values, urgent=True)}
        for owner, lost in held.items():
            if owner.token not in kept:
                lost.set()
