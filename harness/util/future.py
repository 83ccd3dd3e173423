"""A value that one task provides and others wait for."""

from typing import Generic, TypeVar

import trio

T = TypeVar("T")


class Future(Generic[T]):
    """Resolved once, with a value or an error. Cancelling a waiter changes nothing."""

    def __init__(self) -> None:
        self._resolved = trio.Event()
        self.outcome: T | Exception
        """Set once it is resolved."""

    @property
    def resolved(self) -> bool:
        return self._resolved.is_set()

    @property
    def awaited(self) -> bool:
        return self._resolved.statistics().tasks_waiting > 0

    def resolve(self, outcome: T | Exception) -> None:
        if not self.resolved:
            self.outcome = outcome
            self._resolved.set()

    async def get(self) -> T:
        await self._resolved.wait()
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome
