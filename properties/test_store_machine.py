"""The file store over the simulated disk, against a model that is a dictionary of lists.

Any step may meet a fault at one of its I/O calls. It must then have happened wholly or not at all, and wholly
if it returned. Nothing else may ever change, whatever crashes.
"""

from contextlib import nullcontext, suppress
from functools import partial

import pytest
import trio
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from harness.errors import SessionBusy, SessionExists, SessionNotFound, StorageError
from harness.records.log import Commit, Notice
from harness.stores.file import FileStore
from harness.testing.disk import Crashed, SimulatedDisk
from tests.stores.logs import read, stream

NAMES = ["a", "a.new"]
names = st.sampled_from(NAMES)
picks = st.integers(0, 7)
texts = st.lists(st.sampled_from(["", "één 😀", "\0\r\n", '\n{"crc": "', "x" * 5000]), min_size=1, max_size=3)
faults = st.none() | st.tuples(
    st.sampled_from(["error", "full", "kill", "power"]), st.integers(1, 4) | st.integers(1, 24)
)


def extended(log, texts):
    return [*log, Commit(end(log) + 1, 1.5, tuple(Notice("length", text) for text in texts))]


def end(log):
    return log[-1].last_seq if log else 0


def pick(items, number):
    return list(items)[number % len(items)]


class StoreMachine(RuleBasedStateMachine):
    disk_class = SimulatedDisk

    @initialize(seed=st.integers(0, 999))
    def start(self, seed):
        self.disk = self.disk_class(seed=seed)
        self.store = FileStore("/sessions", disk=self.disk)
        self.logs = {name: [] for name in NAMES}
        self.blobs = {name: {} for name in NAMES}
        self.owners, self.former = {}, []
        self.acquire(NAMES[0], create=True, fault=None)

    def attempt(self, name, act, fault, *, log=None, refusal=None):
        """The model expects `act` to raise `refusal`, or else to leave `log`. Return what it returned."""
        before = self.logs[name]
        after = before if refusal or log is None else log
        kind, number = fault or (None, 0)
        number += self.disk.calls
        self.disk.hook = lambda call: kind if call.number == number else None
        result, returned = None, False
        try:
            with pytest.raises(refusal) if refusal else nullcontext():
                result, returned = trio.run(act), True
        except (StorageError, Crashed):
            if not (kind and self.disk.calls >= number):
                raise
        self.disk.hook = None
        if self.disk.crashed:
            self.crash(power=False)
        if kind and self.disk.calls >= number and not returned:
            found = self.reopen(name)
            assert found in (before, after)
            after = found
        self.logs[name] = after
        if not after:
            self.blobs[name] = {}
        return result

    def reopen(self, name):
        """After a failure, only a new owner knows the log. What it finds must then last."""
        if name in self.owners:
            self.release(list(self.owners).index(name))
        owner = trio.run(partial(self.store.acquire, name, create=True))
        found = trio.run(read, self.store, name) if owner.last_seq else []
        assert owner.last_seq == end(found)
        self.owners[name] = owner
        return found

    def refusal(self, name, *, must_exist):
        if name in self.owners:
            return SessionBusy
        return SessionNotFound if must_exist and not self.logs[name] else None

    @rule(name=names, create=st.booleans(), fault=faults)
    def acquire(self, name, create, fault):
        act = partial(self.store.acquire, name, create=create)
        if owner := self.attempt(name, act, fault, refusal=self.refusal(name, must_exist=not create)):
            assert owner.last_seq == end(self.logs[name])
            self.owners[name] = owner

    @precondition(lambda self: self.owners)
    @rule(which=picks, texts=texts, fault=faults)
    def append(self, which, texts, fault):
        name, owner = pick(self.owners.items(), which)
        log = extended(self.logs[name], texts)
        self.attempt(name, partial(self.store.append, owner, log[-1]), fault, log=log)

    @precondition(lambda self: any(self.logs[name] for name in self.owners))
    @rule(which=picks, old=picks)
    def append_again(self, which, old):
        name = pick([name for name in self.owners if self.logs[name]], which)
        commit = pick(self.logs[name], old)
        refusal = None if commit == self.logs[name][-1] else StorageError
        self.attempt(name, partial(self.store.append, self.owners[name], commit), None, refusal=refusal)

    @precondition(lambda self: self.former)
    @rule(which=picks)
    def act_as_a_former_owner(self, which):
        owner = pick(self.former, which)
        with pytest.raises(StorageError, match="no longer owns"):
            trio.run(self.store.append, owner, extended(self.logs[owner.session_id], ["late"])[-1])
        trio.run(self.store.release, owner)

    @precondition(lambda self: self.owners)
    @rule(which=picks)
    def release(self, which):
        self.former.append(owner := self.owners.pop(pick(self.owners, which)))
        trio.run(self.store.release, owner)

    @rule(name=names, first=texts, second=texts, fault=faults)
    def create(self, name, first, second, fault):
        log = extended(extended([], first), second)
        refusal = SessionExists if self.logs[name] else self.refusal(name, must_exist=False)
        self.attempt(name, lambda: self.store.create(name, stream(log)), fault, log=log, refusal=refusal)

    @rule(name=names, fault=faults)
    def delete(self, name, fault):
        refusal = self.refusal(name, must_exist=True)
        self.attempt(name, partial(self.store.delete, name), fault, log=[], refusal=refusal)

    @precondition(lambda self: any(self.logs.values()))
    @rule(which=picks, data=st.sampled_from([b"", b"image"]), fault=faults)
    def put_blob(self, which, data, fault):
        name = pick([name for name in NAMES if self.logs[name]], which)
        if sha256 := self.attempt(name, partial(self.store.put_blob, name, data), fault):
            self.blobs[name][sha256] = data

    @rule(power=st.booleans())
    def crash(self, power):
        self.disk.crash(power=power)
        self.disk.restart()
        self.store = FileStore("/sessions", disk=self.disk)
        self.former += self.owners.values()
        self.owners = {}

    @invariant()
    def readers_see_the_model(self):
        trio.run(self.compare)

    async def compare(self):
        listed = {info.id: info.last_seq for info in await self.store.sessions()}
        assert listed == {name: end(log) for name, log in self.logs.items() if log}
        for name, log in self.logs.items():
            found = []
            with suppress(SessionNotFound):
                found = await read(self.store, name)
            assert found == log
            assert {key: await self.store.get_blob(name, key) for key in self.blobs[name]} == self.blobs[name]


SIZED = settings(max_examples=20, stateful_step_count=30)


@pytest.mark.search
def test_the_file_store_behaves_like_its_model():
    run_machine(StoreMachine, settings=SIZED)


@pytest.mark.parametrize("skipped", ["sync", "sync_folder"])
def test_a_store_that_skips_a_sync_does_not(skipped):
    disk_class = type("Careless", (SimulatedDisk,), {skipped: lambda self, target: None})
    machine = type("Machine", (StoreMachine,), {"disk_class": disk_class})
    with pytest.raises((AssertionError, StorageError)):
        run_machine(
            machine,
            settings=settings(
                SIZED, max_examples=500, derandomize=True, phases=[Phase.generate], report_multiple_bugs=False
            ),
        )
