"""What one opening of a session takes, refuses and leaves behind."""

import weakref
from contextlib import asynccontextmanager, nullcontext
from functools import partial

import pytest
import trio

import harness
from harness.actors.runtime import OpenOptions
from harness.logs.locking import lock_log
from harness.methods import Submission
from harness.protocols import Bill, Failure, ModelInfo, Outcome, Reply, Text, ToolSpec, Work
from harness.records.inputs import Compact, Configure, HardStop
from harness.session import open_session
from harness.testing import ScriptedModel, call
from harness.util.future import Future
from tests.session.rig import work
from tests.session.test_actors import SlowStore


class Probe:
    """A tool that keeps its job, and runs until it is cancelled."""

    type, version, recovery = "probe", 1, "reattach"
    spec = ToolSpec("probe", "", {"type": "object"})

    def __init__(self):
        self.executor = self

    def translate(self, arguments):
        return Work(arguments)

    async def run(self, job):
        self.job = job
        await job.canceled.wait()
        return Outcome("canceled")


@asynccontextmanager
async def probed(rig, **options):
    async with rig.agent(call("probe"), tools=[probe := Probe()], **options).open("s") as session:
        await session.send("Go.")
        await trio.sleep(10)
        yield session, probe.job.session
        await session.detach(0)


async def test_a_model_that_an_input_chose_outlasts_the_opening_unless_it_is_reset(rig, autojump_clock):
    other = ScriptedModel(lambda request: "The other's.", name="other")
    agent = rig.agent("Mine.", fallbacks=[other])
    async with agent.open("s") as session:
        await session.configure(model="other")
    assert (await agent.run("Go.", session="s")).text == "The other's."
    async with (
        lock_log(rig.store, "s", create=False) as log,
        open_session(agent.config, log, OpenOptions(reset_model=True)) as session,
    ):
        await session.send("Again.")
        assert (await session.wait()).text == "Mine."


async def test_an_executor_s_time_left_only_shrinks_and_ends_at_zero(rig, autojump_clock):
    async with probed(rig) as (session, context):
        left = [context.detach_time_left()]
        await session.detach(30)
        left.append(context.detach_time_left())
        await session.detach(100)
        await trio.sleep(29.5)
        left.append(context.detach_time_left())
        await trio.sleep(10)
        assert [*left, context.detach_time_left()] == [float("inf"), 30, 0.5, 0]


@pytest.mark.parametrize(("when_idle", "left"), [(False, 0), (True, float("inf"))])
async def test_only_a_hard_stop_leaves_executors_no_time(rig, autojump_clock, when_idle, left):
    async with probed(rig) as (session, context):
        with trio.move_on_after(1):
            await session.stop(when_idle=when_idle)
        assert context.detach_time_left() == left


async def test_an_executor_can_peek_only_at_a_call_that_runs(rig, autojump_clock):
    agent = rig.agent([call("probe"), work(1, tool="risky"), work(1)], tools=[probe := Probe()])
    async with agent.open("s") as session:
        await session.send("Go.")
        await trio.sleep(10)
        for name in ("c2", "c3", "nothing"):
            with pytest.raises(harness.InputError, match=f"no running call '{name}'"):
                await probe.job.session.link.peek(name)
        await session.stop()


async def test_a_report_of_spending_adds_no_turns_unless_it_names_them(rig, autojump_clock):
    async with probed(rig) as (session, context):
        await context.link.spend("c1", Bill(dollars=2))
        assert (session.runtime.bill.dollars, session.runtime.turns, context.depth) == (2, 1, 0)


@pytest.mark.parametrize(
    ("busy", "leave", "takes"),
    [
        (True, lambda runtime: runtime.close(), True),
        (False, lambda runtime: runtime.close(), False),
        (True, lambda runtime: runtime.close(float("inf")), True),
        (True, lambda runtime: runtime.close(30), False),
        (True, lambda runtime: runtime.submit(Submission(HardStop())), False),
    ],
)
async def test_other_processes_inputs_are_taken_until_the_session_is_about_to_close(
    rig, autojump_clock, busy, leave, takes
):
    rig.store = SlowStore()
    async with rig.agent(work(100 * busy)).open("s") as session:
        await session.send("Go.")
        await trio.sleep(10)
        assert session.runtime.takes_inputs
        with trio.move_on_after(0.5):
            await leave(session.runtime)
        assert session.runtime.takes_inputs == takes


async def test_a_stop_with_an_id_that_the_log_has_stops_nothing(rig, autojump_clock):
    async with probed(rig) as (session, _):
        await session.send("Hurry.", input_id="m")
        assert not await session.submit(Submission(HardStop(), "m"))
        assert session.runtime.takes_inputs
        await session.submit(Submission(HardStop()))
        assert not session.runtime.takes_inputs


async def test_an_input_of_another_process_counts_as_work_until_it_is_answered(rig, autojump_clock):
    class Slow(ScriptedModel):
        async def describe(self, settings):
            await trio.sleep(5)
            raise harness.ConfigError("no such model")

    async def receive():
        with pytest.raises(harness.ConfigError, match="no such model"):
            await runtime.receive(Submission(Configure("slow"), model=Slow([], name="slow")))

    async with rig.agent().open("s") as session, trio.open_nursery() as nursery:
        runtime = session.runtime
        nursery.start_soon(receive)
        await trio.sleep(1)
        assert runtime.working
        with trio.fail_after(10):
            await runtime.changed()
        assert (runtime.working, trio.current_time()) == (False, 5)


async def test_everyone_who_waits_on_a_session_that_breaks_gets_its_error(rig, autojump_clock):
    async def full(owner, commit):
        await trio.sleep(1)
        raise harness.StorageError("the disk is full")

    async def fails(attempt, *arguments):
        with trio.fail_after(5), pytest.raises(harness.StorageError, match="disk is full"):
            await attempt(*arguments)

    with pytest.raises(harness.StorageError, match="disk is full"):
        async with rig.agent(delay=100).open("s") as session:
            await session.send("Go.")
            await trio.sleep(1)
            rig.store.append = full
            async with trio.open_nursery() as nursery:
                nursery.start_soon(fails, session.wait)
                for _ in range(600):  # More than both queues hold.
                    nursery.start_soon(fails, session.submit, Submission(Compact()))
            await fails(session.send, "Later.")
            await fails(session.wait)
            await rig.store.release(await rig.store.acquire("s", create=False))


async def test_the_caller_s_error_is_raised_although_the_stop_cannot_be_logged(rig, autojump_clock):
    async def full(owner, commit):
        raise harness.StorageError("the disk is full")

    with pytest.raises(ZeroDivisionError):
        async with rig.agent(work(100)).open("s") as session:
            await session.send("Go.")
            await trio.sleep(1)
            rig.store.append = full
            raise ZeroDivisionError
    assert trio.current_time() == 1


@pytest.mark.parametrize("cancelled", [False, True])
async def test_an_error_in_the_block_of_a_failed_session_does_not_stop_it(rig, autojump_clock, cancelled):
    agent = rig.agent(Failure("final", "no credit"))
    with trio.CancelScope() as scope, nullcontext() if cancelled else pytest.raises(ZeroDivisionError):
        async with agent.open("s") as session:
            await session.send("Go.")
            await trio.sleep(5)
            if cancelled:
                scope.cancel()
                await trio.sleep(0)
            raise ZeroDivisionError
    assert [each.reason for each in await rig.records("closed")] == ["stopped" if cancelled else "failed"]


async def test_a_waiter_hears_that_the_session_was_detached(rig, autojump_clock):
    async with probed(rig) as (session, _):
        await session.detach(0)
        with pytest.raises(harness.SessionClosed, match="session s has closed"):
            await session.wait()


async def test_a_commit_takes_at_most_256_inputs(rig, autojump_clock):
    rig.store = SlowStore()
    async with rig.agent().open("s") as session, trio.open_nursery() as nursery:
        nursery.start_soon(partial(session.configure, effort="low"))
        await trio.sleep(0.1)
        for _ in range(300):
            nursery.start_soon(partial(session.configure, effort="high"))
    sizes = [len(commit.records) async for commit in rig.store.read("s")]
    assert sizes[2:4] == [256, 44]


class Connected:
    """A model that records its connections, and takes a second for each."""

    def __init__(self, name, seen):
        self.name, self.seen = name, seen

    @asynccontextmanager
    async def connect(self):
        await trio.sleep(1)
        self.seen.append(f"open {self.name}")
        try:
            yield self
        finally:
            self.seen.append(f"close {self.name}")

    async def respond(self, request, exchange):
        self.seen.append(request.items[-1].text)
        return Reply((Text("Done."),))


async def test_one_model_is_connected_at_a_time_and_once_for_all_its_requests(autojump_clock):
    seen = []
    async with harness.Agent(Connected("a", seen), store=harness.MemoryStore()).open() as session:
        for text in ("one", "two"):
            await session.send(text)
            await session.wait()
        await session.configure(model=Connected("b", seen))
        await session.send("three")
    assert seen == ["open a", "one", "two", "close a", "open b", "three", "close b"]


async def test_a_request_that_is_dropped_while_its_model_connects_is_never_sent(autojump_clock):
    seen = []
    async with harness.Agent(Connected("a", seen), store=harness.MemoryStore()).open() as session:
        for text in ("one", "two", "three"):
            await session.send(text, interrupt=True)
            await trio.sleep(0.1)
    assert seen == ["open a", "three", "close a"]


async def test_a_model_that_was_chosen_by_name_is_checked_before_it_is_logged(rig, autojump_clock):
    async with rig.agent().open("s") as session:
        with pytest.raises(harness.ConfigError, match="nowhere"):
            await session.configure(model="nowhere/nothing")
    assert not await rig.records("input")


@pytest.mark.parametrize(("tokens", "described"), [(2000, False), (2001, True)])
async def test_the_window_is_looked_up_once_the_context_passes_two_thousand_tokens(
    autojump_clock, tokens, described
):
    class Described(ScriptedModel):
        async def describe(self, settings):
            seen.append("describe")
            return ModelInfo()

    seen = []
    agent = harness.Agent(
        Described(["Done."], delay=1), instructions="word" * 500, store=harness.MemoryStore()
    )
    async with agent.open() as session:
        await session.send("word" * (tokens - session.runtime.state.context.tokens - 4))
        assert bool(seen) == described


async def test_a_result_is_given_up_once_another_writer_has_taken_the_session(rig, autojump_clock):
    async def taken(session_id, *, create):
        if trio.current_time() < 20:
            raise harness.StorageError("the store is down")
        raise harness.SessionBusy("another writer holds it")

    async def down(owner, commit):
        raise harness.StorageError("the store is down")

    with pytest.raises(harness.StorageError, match="another writer took session s"):
        async with rig.agent(work(5)).open("s") as session:
            await session.send("Go.")
            await trio.sleep(1)
            rig.store.append, rig.store.acquire = down, taken
    assert 20 <= trio.current_time() < 40


async def test_a_result_is_not_stored_again_in_a_damaged_log(rig, autojump_clock):
    async def failing(owner, commit):
        raise errors.pop(0)

    errors = [harness.StorageError("the disk is full"), harness.LogError("it is damaged")]
    with pytest.raises(harness.LogError):
        async with rig.agent(work(5)).open("s") as session:
            await session.send("Go.")
            await trio.sleep(1)
            rig.store.append = failing
    assert trio.current_time() == 5


async def test_an_owner_s_time_to_detach_is_read_again_every_second(rig, autojump_clock):
    options = OpenOptions(detach_timeout=lambda: 1000 if trio.current_time() < 10.5 else 0)
    with trio.move_on_at(10):
        async with (
            lock_log(rig.store, "s", create=True) as log,
            open_session(rig.agent(work(500)).config, log, options) as session,
        ):
            await session.send("Go.")
            await trio.sleep_forever()
    assert (round(trio.current_time()), session.snapshot.status) == (11, "detached")


async def test_an_open_session_keeps_nothing_of_the_senders_that_it_has_answered(
    rig, autojump_clock, monkeypatch
):
    def tracked():
        made.add(future := Future())
        return future

    made = weakref.WeakSet()
    async with rig.agent().open("s") as session:
        monkeypatch.setattr("harness.actors.runtime.Future", tracked)
        for _ in range(20):
            await session.configure(effort="low")
        assert len(made) <= 2


async def test_an_input_that_is_no_message_never_waits_for_the_window(autojump_clock):
    class Described(ScriptedModel):
        async def describe(self, settings):
            await trio.sleep(5)
            return ModelInfo()

    agent = harness.Agent(Described([]), instructions="word" * 3000, store=harness.MemoryStore())
    async with agent.open() as session:
        await session.configure(effort="low")
        assert trio.current_time() == 0
