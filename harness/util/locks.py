"""Takes a free lock without a trip through the scheduler."""

import trio


class promptly:
    """Like `async with lock`, for a block that soon waits anyway. A cancelled task still does not enter."""

    def __init__(self, lock: trio.Lock) -> None:
        self._lock = lock

    @trio.lowlevel.enable_ki_protection
    async def __aenter__(self) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            return self._lock.acquire_nowait()
        except trio.WouldBlock:
            pass
        return await self._lock.acquire()

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(self, *error: object) -> None:
        self._lock.release()
