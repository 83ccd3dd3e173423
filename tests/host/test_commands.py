"""The commands of one session, in the rare orders and failures that its supervisor must serve."""

from contextlib import asynccontextmanager

import pytest
import trio

import harness
from harness.protocols import Failure
from harness.testing import ScriptedModel, call
from tests.host.kit import Desk, logged, messages, standings, until, until_closed
from tests.host.relays import host_on

TOO_LONG = "word " * 200_000


async def in_order(*calls, gap=0.01):
    """Start each call behind the one before it, and return what each returns or raises."""
    outcomes = [None] * len(calls)

    async def attempt(number):
        try:
            outcomes[number] = await calls[number]
        except Exception as error:
            outcomes[number] = error

    with trio.fail_after(600):
        async with trio.open_nursery() as nursery:
            for number in range(len(calls)):
                nursery.start_soon(attempt, number)
                await trio.sleep(gap)
    return outcomes


class SlowStore(harness.MemoryStore):
    """Taking a lock and each commit take a second."""

    full = False

    async def acquire(self, session_id, *, create):
        await trio.sleep(1)
        return await super().acquire(session_id, create=create)

    async def append(self, owner, commit):
        await trio.sleep(1)
        if self.full:
            raise harness.StorageError("the disk is full")
        await super().append(owner, commit)


class Server:
    """A source of tools that takes a second to connect, and to disconnect."""

    def __init__(self, down=False):
        self.down, self.connected, self.attempts = down, False, 0

    @asynccontextmanager
    async def connect(self):
        self.attempts += 1
        await trio.sleep(1)
        if self.down:
            raise harness.ServiceUnavailable("nothing listens there")
        self.connected = True
        try:
            yield []
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(1)
            self.connected = False


def reports(caplog):
    return [(each.levelname, each.getMessage(), bool(each.exc_info)) for each in caplog.records]


async def test_a_session_that_breaks_during_an_input_has_let_go_before_its_senders_hear(
    autojump_clock, caplog
):
    store, server = SlowStore(), Server()
    agent = harness.Agent(ScriptedModel([], delay=100), tools=[server])

    async def send(text):
        with pytest.raises(harness.StorageError, match="disk is full"):
            await host.send("s", text)
        return server.connected

    async with host_on(store, lambda id: agent) as host:
        await host.send("s", "one")
        await trio.sleep(5)
        store.full = True
        assert await in_order(send("two"), send("three")) == [False, False]
    assert reports(caplog) == [("ERROR", "session s failed: the disk is full", False)]


async def test_a_fault_of_the_program_is_logged_with_its_traceback(store, autojump_clock, caplog):
    async with host_on(store, lambda id: 1 / 0) as host:
        with pytest.raises(ZeroDivisionError):
            await host.send("s", "one")
        with pytest.raises(harness.SessionNotFound):
            await host.wait("s")
    assert reports(caplog) == [("ERROR", "session s failed: division by zero", True)]


@pytest.mark.parametrize(
    ("outcome", "level", "says", "traced"),
    [
        (Failure("final", "no credit"), "ERROR", "the model of session s failed: ", False),
        (KeyError("a bug"), "ERROR", "the model of session s failed: ", True),
        (Failure("retryable", "overloaded"), "WARNING", "session s is parked: ", False),
    ],
)
async def test_a_model_s_failure_is_logged_once_as_what_it_is(
    store, autojump_clock, caplog, outcome, level, says, traced
):
    def reply(request):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    agent = harness.Agent(ScriptedModel(reply), settings=harness.Settings(retry_timeout=0))
    async with host_on(store, lambda id: agent) as host:
        await host.send("s", "one")
        await trio.sleep(60)
        with pytest.raises(harness.InputError):
            await host.approve("s", "nothing")
        await trio.sleep(60)
    (report,) = (each for each in reports(caplog) if "trying again" not in each[1])
    assert (report[0], report[1].startswith(says), report[2]) == (level, True, traced)


@pytest.mark.parametrize(
    ("text", "patience", "warned"),
    [(TOO_LONG, 0.5, 1), (TOO_LONG, 9, 0), ("one", 0.5, 0)],
    ids=["left", "told", "logged"],
)
async def test_a_refusal_that_nobody_hears_is_logged(autojump_clock, caplog, text, patience, warned):
    async with host_on(SlowStore(), Desk()) as host:
        with trio.move_on_after(patience):
            await in_order(host.send("s", text))
        await trio.sleep(60)
    assert caplog.text.count("an input to session s failed after its sender had left") == warned


async def test_a_host_that_leaves_during_a_commit_tells_the_sender_that_it_is_logged(autojump_clock, nursery):
    store, answers = SlowStore(), []

    async def send():
        answers.extend(await in_order(host.send("s", "one"), host.send("s", "two")))

    async with host_on(store, Desk()) as host:
        nursery.start_soon(send)
        await trio.sleep(1.5)
    await until(lambda: answers)
    assert (answers[0], type(answers[1])) == (True, harness.SessionClosed)
    assert await messages(store, "s") == ["one"]


@pytest.mark.parametrize("opened", [True, False])
async def test_a_host_that_leaves_during_a_stop_finishes_it(autojump_clock, nursery, opened):
    store, answers = SlowStore(), []

    async def stop():
        answers.extend(await in_order(host.stop("s")))

    async with host_on(store, Desk()) as host:
        await host.send("s", "use work" if opened else "use pay")
        await trio.sleep(60)
        nursery.start_soon(stop)
        await trio.sleep(0.5 if opened else 1.5)
    await until(lambda: answers)
    assert (answers, await standings(store)) == ([None], {"s": "stopped"})


async def test_a_waiter_hears_that_its_session_was_detached_and_a_later_message_opens_it(
    store, autojump_clock
):
    async with host_on(store, desk := Desk()) as host:
        await host.send("s", "use work")
        await until(lambda: desk.started)
        waited, *others = await in_order(host.wait("s"), host.detach("s"), host.send("s", "again"))
        assert (type(waited), others) == (harness.SessionClosed, [None, True])
        assert str(waited) == "session s was detached from this host"
        assert (await host.wait("s")).status == "done"


async def test_a_second_detach_does_not_open_the_session_again(autojump_clock):
    store, desk = SlowStore(), Desk(idempotent=True)
    async with host_on(store, desk) as host:
        await host.send("s", "use work")
        await until(lambda: desk.started)
        assert await in_order(host.detach("s"), host.detach("s")) == [None, None]
        await trio.sleep(60)
    kinds = [event.type for event in await logged(store, "s")]
    assert (kinds.count("closed"), len(desk.started)) == (1, 1)


async def test_a_detach_ends_the_wait_for_another_host_s_session_and_leaves_its_work(store, autojump_clock):
    async with host_on(store, desk := Desk()) as owner, host_on(store, Desk()) as host:
        await owner.send("s", "use work")
        waited, detached = await in_order(host.wait("s"), host.detach("s"), gap=5)
        assert (type(waited), detached, trio.current_time()) == (harness.SessionClosed, None, 10)
        desk.gate.set()
        assert (await owner.wait("s")).text == "saw worked"


async def test_inputs_that_change_nothing_are_answered_in_order_without_an_opening(autojump_clock):
    store, server = SlowStore(), Server()
    agent = harness.Agent(Desk().model, tools=[server])
    async with host_on(store, lambda id: agent) as host:
        await host.send("s", "one", input_id="m")
        await host.wait("s")
        answers = await in_order(host.send("s", "one", input_id="m"), host.detach("s"), host.resume("s"))
        assert (answers, server.attempts) == ([False, None, False], 1)
        assert await in_order(host.send("s", "one", input_id="m"), host.send("s", "two")) == [False, True]


async def test_an_input_before_a_session_s_first_message_is_refused_and_the_message_is_not(autojump_clock):
    async with host_on(SlowStore(), Desk(), max_open=1) as host:
        await host.send("other", "use work")
        compacted, sent, _ = await in_order(host.compact("s"), host.send("s", "one"), host.detach("other"))
    assert (type(compacted), sent) == (harness.SessionNotFound, True)


async def test_a_waiter_behind_a_first_message_that_is_refused_hears_of_no_session(autojump_clock):
    async with host_on(SlowStore(), Desk()) as host:
        sent, waited = await in_order(host.send("s", TOO_LONG), host.wait("s"))
    assert (type(sent), type(waited)) == (harness.InputError, harness.SessionNotFound)
    assert "its first message was refused" in str(waited)


async def test_an_input_behind_a_refused_one_gets_its_answer_from_the_log(autojump_clock):
    async with host_on(store := SlowStore(), Desk()) as host:
        await host.send("s", "one")
        await host.wait("s")
        before = await logged(store, "s")
        refused, resumed = await in_order(host.approve("s", "nothing"), host.resume("s"))
    assert (type(refused), resumed, await logged(store, "s")) == (harness.InputError, False, before)


@pytest.mark.parametrize("waits", [True, False])
async def test_a_fork_whose_input_is_refused_runs_only_for_a_waiter(autojump_clock, waits):
    async with host_on(store := SlowStore(), Desk()) as host:
        await host.send("s", "one")
        await host.wait("s")
        await harness.fork(store, "s", session="fork")
        refused, *waited = await in_order(
            host.approve("fork", "nothing"), *[host.wait("fork")] if waits else []
        )
        await trio.sleep(60)
    assert (type(refused), [each.text for each in waited]) == (harness.InputError, ["saw one"] * waits)
    assert (await standings(store))["fork"] == ("done" if waits else "copied")


async def test_every_input_is_kept_while_a_server_is_down_and_a_waiter_hears_why(store, autojump_clock):
    desk, server = Desk(), Server(down=True)
    agent = harness.Agent(desk.model, tools=[server])
    async with host_on(store, lambda id: agent) as host:
        calls = host.send("s", TOO_LONG), host.send("s", "one"), host.send("s", "two"), host.wait("s")
        refused, *sent, waited = await in_order(*calls)
        assert (type(refused), sent, type(waited)) == (
            harness.InputError,
            [True] * 2,
            harness.ServiceUnavailable,
        )
        await trio.sleep(60)
        before = await logged(store, "s")
        with pytest.raises(harness.ServiceUnavailable):
            await host.wait("s")
    assert await logged(store, "s") == before
    assert (await messages(store, "s"), desk.model.requests) == (["one", "two"], [])


@pytest.mark.parametrize("how", ["send", "wait", "send at once"])
async def test_a_detached_session_is_the_host_s_again_once_a_caller_asks_for_it(autojump_clock, how):
    store, desk, server = SlowStore(), Desk(idempotent=True), Server()
    agent = harness.Agent(desk.model, tools=[*desk.agent.config.tools, server])
    async with host_on(store, lambda id: agent, resume=True) as host:
        await host.send("s", "use work")
        await until(lambda: desk.started)
        server.down = True
        again = host.wait("s") if how == "wait" else host.send("s", "again")
        await in_order(host.detach("s"), again, gap=0.01 if how == "send at once" else 30)
        server.down = False
        desk.gate.set()
        await until_closed(store, "done", "s")


async def test_a_subagent_s_session_that_appears_just_before_the_lock_is_refused(
    store, monkeypatch, autojump_clock
):
    async def unseen(store, session_id):
        raise harness.SessionNotFound(session_id)

    helper = Desk().agent.as_tool("helper", "Helps.")
    script = [call("helper", task="one"), "Done."]
    await harness.Agent(ScriptedModel(script), tools=[helper], store=store).run("Go.", session="parent")
    (child,) = set(await standings(store)) - {"parent"}
    async with host_on(store, Desk()) as host:
        with pytest.raises(harness.ConfigError, match="only session parent runs it"):
            await host.wait(child)
        monkeypatch.setattr("harness.host.supervisor.parent_of", unseen)
        with pytest.raises(harness.ConfigError, match="only session parent runs it"):
            await host.send(child, "hello")


async def test_a_waiter_on_another_host_gets_no_answer_that_is_out_of_date(store, autojump_clock):
    """The session goes back to work between its owner's word and the waiter's reading of the log."""
    desk, read, slow = Desk(), store.read, []
    agent = harness.Agent(desk.model, tools=desk.agent.config.tools, store=store)

    async def slowly(*arguments, **options):
        await trio.sleep(slow.pop() if slow else 0)
        async for commit in read(*arguments, **options):
            yield commit

    async def work_again():
        slow.append(10)
        desk.gate.set()
        await trio.sleep(1)
        await session.send("use pay")
        desk.model._delay = 60
        await session.approve((await session.wait()).approvals[0].id)

    store.read = slowly
    async with agent.open("s") as session, host_on(store, Desk()) as host:
        await session.send("use work")
        waited, _ = await in_order(host.wait("s"), work_again(), gap=5)
    assert (waited.status, waited.text) == ("done", "saw paid")
