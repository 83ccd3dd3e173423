from contextlib import suppress

import pytest
from attrs import evolve

from harness.errors import SessionBusy
from harness.protocols import Store
from harness.stores.file import FileStore
from harness.stores.memory import MemoryStore
from harness.testing.disk import SimulatedDisk
from harness.testing.store_conformance import StoreConformance


class TestMemoryStore(StoreConformance):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestFileStore(StoreConformance):
    @pytest.fixture
    def store(self, tmp_path):
        return FileStore(tmp_path / "sessions")


class TestFileStoreOnTheSimulatedDisk(StoreConformance):
    @pytest.fixture
    def store(self):
        return FileStore("/sessions", disk=SimulatedDisk())


class Plain:
    """Only what release 0.1.0 asked of a store."""

    def __init__(self):
        inner = MemoryStore()
        for name in (name for name in vars(Store) if not name.startswith("_")):
            setattr(self, name, getattr(inner, name))


class TestAStoreThatCannotSearch(StoreConformance):
    @pytest.fixture
    def store(self):
        return Plain()


class NoFilter(MemoryStore):
    async def search(self, query):
        return await super().search(evolve(query, metadata={}))


class NoLock(MemoryStore):
    async def acquire(self, session_id, *, create):
        while True:
            self._owners.clear()
            with suppress(SessionBusy):
                return await super().acquire(session_id, create=create)


class NoFence(MemoryStore):
    async def append(self, owner, commit):
        await super().append(evolve(owner, token=self._owners.get(owner.session_id, 0)), commit)


class NoFollowing(MemoryStore):
    def read(self, session_id, *, after=0, follow=False):
        return super().read(session_id, after=after)


class PiecemealCreate(MemoryStore):
    async def create(self, session_id, commits):
        owner = await self.acquire(session_id, create=True)
        async for commit in commits:
            await self.append(owner, commit)
        await self.release(owner)


@pytest.mark.parametrize(
    ("broken", "test"),
    [
        (NoFilter, "test_sessions_are_found_by_metadata_and_status"),
        (NoLock, "test_of_many_who_ask_at_once_one_becomes_the_writer"),
        (NoFence, "test_a_former_owner_can_change_nothing"),
        (NoFollowing, "test_a_follower_gets_each_new_commit_once_across_owners"),
        (PiecemealCreate, "test_create_is_all_or_nothing"),
    ],
)
def test_the_suite_fails_a_broken_store(broken, test):
    with pytest.raises(AssertionError, match="expected"):
        getattr(StoreConformance(), test)(broken())
