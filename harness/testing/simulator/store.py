"""A store wrapper that records each call and each acknowledgement."""

import sys
from collections.abc import AsyncGenerator, AsyncIterable, Sequence
from contextlib import aclosing, suppress
from typing import NoReturn, cast

import trio

from harness.logs.abilities import snapshotting
from harness.protocols import Commit, Leasing, Owner, Relay, SessionInfo, Store
from harness.testing.checkers.observations import Committed, Offered
from harness.testing.checkers.snapshots import SnapshotSeen
from harness.testing.disk import Crashed
from harness.testing.simulator.world import SESSION, World


class WatchedStore:
    def __init__(self, world: World, store: Store, relay: Relay | None = None) -> None:
        self._world, self._store, self.relay = world, store, relay
        self._owners: dict[str, trio.lowlevel.Task] = {}
        self._snapshots = snapshotting(store) if world.plan.snapshot_interval else None
        self.snapshot_interval = world.plan.snapshot_interval or sys.maxsize

    async def acquire(self, session_id: str, *, create: bool) -> Owner:
        self._world.alive()
        owner = await self._store.acquire(session_id, create=create)
        SESSION.set(session_id)
        self._owners[session_id] = trio.lowlevel.current_task()
        if owner.token not in self._world.lapsed:
            self._world.hold(owner)
        return owner

    async def append(self, owner: Owner, commit: Commit) -> None:
        self._world.alive()
        self._world.see(Offered, owner.session_id, commit=commit)
        await self._store.append(owner, commit)
        self._promise(owner.session_id, commit)

    async def release(self, owner: Owner) -> None:
        self._world.release(self._world.process, owner.session_id, owner.token)
        self._world.process.lost.discard((owner.session_id, owner.token))
        self._owners.pop(owner.session_id, None)
        with suppress(Crashed):
            await self._store.release(owner)

    async def read(
        self, session_id: str, *, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[Commit, None]:
        by_owner = self._owners.get(session_id) is trio.lowlevel.current_task()
        async with aclosing(self._store.read(session_id, after=after, follow=follow)) as commits:
            async for commit in commits:
                if by_owner:
                    self._promise(session_id, commit)
                yield commit

    async def create(self, session_id: str, commits: AsyncIterable[Commit]) -> None:
        offered = []

        async def watched() -> AsyncGenerator[Commit, None]:
            async for commit in commits:
                self._world.see(Offered, session_id, commit=commit, copied=True)
                offered.append(commit)
                yield commit

        self._world.alive()
        async with aclosing(watched()) as stream:
            await self._store.create(session_id, stream)
        for commit in offered:
            self._promise(session_id, commit)

    async def sessions(self) -> Sequence[SessionInfo]:
        return await self._store.sessions()

    async def delete(self, session_id: str) -> None:
        await self._store.delete(session_id)

    async def put_blob(self, session_id: str, data: bytes) -> str:
        self._world.alive()
        return await self._store.put_blob(session_id, data)

    async def get_blob(self, session_id: str, sha256: str) -> bytes:
        return await self._store.get_blob(session_id, sha256)

    async def put_snapshot(self, owner: Owner, data: bytes) -> None:
        self._world.alive()
        self._world.see(SnapshotSeen, owner.session_id, data=data, read=False)
        if self._snapshots:
            await self._snapshots.put_snapshot(owner, data)

    async def get_snapshot(self, session_id: str) -> bytes | None:
        data = await self._snapshots.get_snapshot(session_id) if self._snapshots else None
        if data:
            self._world.see(SnapshotSeen, session_id, data=data, read=True)
        return data

    def _promise(self, session_id: str, commit: Commit) -> None:
        world = self._world
        world.see(Committed, session_id, commit=commit)
        if world.promised is not None and not (world.dead or isinstance(self, WatchedLeases)):
            world.promised[session_id] = commit.last_seq


class WatchedLeases(WatchedStore):
    async def guard(self, owner: Owner) -> NoReturn:
        await cast(Leasing, self._store).guard(owner)
