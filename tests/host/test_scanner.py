"""When a host lists its store, and when it tries each session that it finds."""

from contextlib import asynccontextmanager
from itertools import pairwise
from types import SimpleNamespace

import pytest
import trio
from attrs import define, evolve, field

import harness
from harness.host import recovery
from harness.protocols import Commit, SessionInfo
from harness.records.log import Setup


def info(name, closed="detached", seq=1):
    return SessionInfo(name, 0, seq, closed)


@define
class World:
    """A store's listing, and a host whose attempts at a session end as `outcome` says."""

    listed: list = field(factory=list)
    listing_takes: float = 0
    broken: bool = False
    outcome: Exception | None = None
    attempt_takes: float = 0
    program: str = "ours"
    supervised: set = field(factory=set)
    listings: list = field(factory=list)
    attempts: list = field(factory=list)
    reads: list = field(factory=list)

    async def unfinished(self, store, now):
        self.listings.append(trio.current_time())
        await trio.sleep(self.listing_takes)
        if self.broken:
            raise harness.StorageError("it is down")
        return list(self.listed)

    async def finish(self, found):
        self.attempts.append((found.id, trio.current_time()))
        await trio.sleep(self.attempt_takes)
        if self.outcome:
            raise self.outcome

    async def read(self, session_id, after=0):
        self.reads.append(after)
        (found,) = (each for each in self.listed if each.id == session_id)
        for seq in range(after + 1, found.last_seq + 1):
            yield Commit(seq, 0, (Setup("model", "", program=self.program),))

    @asynccontextmanager
    async def scanning(self):
        host = SimpleNamespace(store=self, readers=trio.CapacityLimiter(1))
        scanner = recovery.RecoveryScanner(host, "ours", self.supervised, self.finish)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(scanner.run, list(self.listed), nursery)
            yield scanner
            nursery.cancel_scope.cancel()

    async def scan_for(self, seconds):
        async with self.scanning():
            await trio.sleep(seconds)

    @property
    def times(self):
        return [at for _, at in self.attempts]


@pytest.fixture
def world(monkeypatch):
    async def parent_of(store, session_id):
        return "parent" if session_id == "child" else ""

    world = World([info("s")])
    monkeypatch.setattr(recovery, "unfinished", world.unfinished)
    monkeypatch.setattr(recovery, "parent_of", parent_of)
    return world


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


@pytest.mark.parametrize(("takes", "pause"), [(0, 5), (0.05, 5), (1, 50), (10, 120)])
async def test_listing_takes_a_fiftieth_of_the_time_within_bounds(world, autojump_clock, takes, pause):
    world.listing_takes = takes
    await world.scan_for(300)
    assert (world.listings[0], gaps(world.listings)[0]) == pytest.approx((5, takes + pause))


async def test_a_failed_listing_is_reported_and_repeated(world, autojump_clock, caplog):
    world.listed, world.broken = [], True
    async with world.scanning():
        await trio.sleep(6)
        world.listed, world.broken = [info("s")], False
        await trio.sleep(5)
    assert world.attempts == [("s", 10)]
    assert caplog.messages == ["cannot look for unfinished sessions: it is down"]


async def test_an_open_log_is_tried_only_once_it_has_stopped_growing(world, autojump_clock):
    world.listed = []
    async with world.scanning():
        await trio.sleep(1)
        for seq in (1, 2, 3):
            world.listed = [info("open", None, seq)]
            await trio.sleep(5)
        await trio.sleep(5)
    assert world.attempts == [("open", 20)]


@pytest.mark.parametrize("closed", [None, "detached"])
async def test_whatever_is_unfinished_at_the_start_is_tried_at_once(world, autojump_clock, closed):
    world.listed = [info("s", closed)]
    await world.scan_for(1)
    assert world.attempts == [("s", 0)]


@pytest.mark.parametrize("outcome", [None, ValueError("a fault")])
async def test_a_session_that_stays_unfinished_is_tried_ever_less_often(
    world, autojump_clock, outcome, caplog
):
    world.outcome = outcome
    await world.scan_for(926)
    assert gaps(world.times) == [5, 5, 10, 20, 40, 80, 160, 300, 300]
    assert len(caplog.messages) == bool(outcome)


@pytest.mark.parametrize("kind", [harness.SessionBusy, harness.SessionClosed, harness.SessionNotFound])
async def test_a_session_that_another_process_took_is_no_failure(world, autojump_clock, kind, caplog):
    world.outcome = kind("not ours")
    await world.scan_for(31)
    assert (gaps(world.times), caplog.messages) == ([5] * 6, [])


@pytest.mark.parametrize("listed", [[], [info("s", "waiting")], [info("s", "needs_approval")]])
async def test_failures_are_forgotten_once_the_session_has_finished_or_waits(world, autojump_clock, listed):
    async with world.scanning():
        await trio.sleep(41)
        world.listed = listed
        await trio.sleep(40)
        world.listed, world.attempts = [info("s")], []
        await trio.sleep(20)
    assert world.times == [85, 90, 95]


async def test_a_session_has_one_attempt_at_a_time_and_none_while_the_host_runs_it(world, autojump_clock):
    world.listed, world.attempt_takes, world.supervised = [info("s"), info("running")], 100, {"running"}
    await world.scan_for(99)
    assert world.attempts == [("s", 0)]


async def test_a_subagent_or_a_detached_session_is_ignored_for_as_long_as_it_is_listed(world, autojump_clock):
    world.listed = [info("s"), info("child")]
    async with world.scanning() as scanner:
        scanner.ignored.add("s")
        await trio.sleep(21)
        assert (scanner.ignored, world.attempts) == ({"s", "child"}, [])
        world.listed = [info("child")]
        await trio.sleep(5)
        assert scanner.ignored == {"child"}


async def test_each_record_of_another_program_s_session_is_read_once(world, autojump_clock, caplog):
    world.program = "theirs"
    async with world.scanning():
        await trio.sleep(21)
        world.listed = [evolve(world.listed[0], last_seq=3)]
        await trio.sleep(20)
        assert (world.reads, world.attempts, len(caplog.messages)) == ([0, 1], [], 1)
        world.program, world.listed = "ours", [info("s", seq=4)]
        await trio.sleep(5)
    assert (world.reads, world.times) == ([0, 1, 3], [45])


@pytest.mark.parametrize(("between", "seq"), [([], 2), ([info("s", seq=2)], 1)])
async def test_a_new_session_with_a_deleted_one_s_id_is_read_afresh(world, autojump_clock, between, seq):
    world.program, world.listed = "theirs", [info("s", seq=2)]
    async with world.scanning():
        await trio.sleep(1)
        world.listed = between
        await trio.sleep(5)
        world.program, world.listed = "ours", [info("s", seq=seq)]
        await trio.sleep(5)
    assert world.attempts == [("s", 10)]


async def test_the_oldest_session_is_tried_first(world, autojump_clock):
    world.listed, started = [info("newer"), info("older")], []
    scanner = recovery.RecoveryScanner(SimpleNamespace(store=world), "ours", (), world.finish)
    with trio.move_on_after(1):
        await scanner.run(
            world.listed, SimpleNamespace(start_soon=lambda resume, each: started.append(each.id))
        )
    assert started == ["older", "newer"]
