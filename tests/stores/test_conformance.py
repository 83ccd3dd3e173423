import fcntl
import os
from contextlib import suppress

import pytest
import trio
from attrs import evolve

from harness.errors import SessionBusy
from harness.protocols import Store
from harness.stores.disk import LocalDisk
from harness.stores.file import FileStore
from harness.stores.memory import MemoryStore
from harness.testing.disk import SimulatedDisk
from harness.testing.store_conformance import StoreConformance, sharing


class TestMemoryStore(StoreConformance):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestFileStore(StoreConformance):
    @pytest.fixture
    def store(self, tmp_path):
        return FileStore(tmp_path / "sessions")

    def reopen(self, store):
        return FileStore(store.path)


class TestFileStoreOnTheSimulatedDisk(StoreConformance):
    @pytest.fixture
    def store(self):
        self.disk = SimulatedDisk()
        return FileStore("/sessions", disk=self.disk)

    def reopen(self, store):
        return FileStore("/sessions", disk=self.disk)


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


class LocksInMemory(LocalDisk):
    """Right for one instance, and blind to any other."""

    def __init__(self):
        self.locked = {}

    def open(self, path, *, create):
        handle = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT * create)
        if (file := os.fstat(handle).st_ino) in self.locked.values():
            os.close(handle)
            raise BlockingIOError
        self.locked[handle] = file
        return handle

    def close(self, handle):
        del self.locked[handle]
        os.close(handle)


class LocksForTheProcess(LocksInMemory):
    """`lockf` keeps out only other processes."""

    def open(self, path, *, create):
        fcntl.lockf(handle := super().open(path, create=create), fcntl.LOCK_EX | fcntl.LOCK_NB)
        return handle


class WritesBehind(FileStore):
    """It keeps each commit in memory until the next call."""

    held = None

    async def append(self, owner, commit):
        if self.held:
            await super().append(*self.held)
        self.held = owner, commit


def test_a_store_that_gives_a_session_two_owners_fails_even_without_reopen(tmp_path):
    with pytest.raises(AssertionError, match="expected SessionBusy"):
        StoreConformance().test_two_processes_never_both_own_a_session(
            FileStore(tmp_path, disk=LocksInMemory())
        )


def test_a_lock_that_only_other_processes_respect_fails(tmp_path):
    class Suite(StoreConformance):
        def reopen(self, store):
            return FileStore(tmp_path, disk=LocksForTheProcess())

    with pytest.raises(AssertionError, match="expected SessionBusy"):
        Suite().test_two_instances_never_both_own_a_session(Suite().reopen(None))


async def test_a_lock_that_outlives_its_owner_is_named_as_the_cause(autojump_clock):
    await (store := MemoryStore()).acquire("s", create=True)
    with trio.fail_after(60), pytest.raises(AssertionError, match="although its owner was killed"):
        await sharing._take_over(store, "s")


def test_a_store_that_acknowledges_before_it_writes_fails(tmp_path):
    with pytest.raises(AssertionError, match="expected"):
        StoreConformance().test_a_killed_owner_loses_its_session_and_none_of_its_commits(
            WritesBehind(tmp_path)
        )
