import pytest
import trio

import harness
from harness.testing import ScriptedModel
from tests.session.rig import work


async def test_an_id_is_logged_once_among_concurrent_senders_and_across_a_resume(rig, autojump_clock):
    agent, new = rig.agent(), []

    async def send(session):
        new.append(await session.send("Hello", input_id="m1"))

    async with agent.open("s") as session, trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(send, session)
    async with agent.open("s") as session:
        await send(session)
    assert sorted(new) == [False] * 5 + [True]
    assert len(await rig.records("input")) == len(rig.model.requests) == 1


async def test_a_repeated_run_returns_the_answer_that_its_message_got(rig, autojump_clock):
    agent = rig.agent("First.", "Second.")
    await agent.run("One", session="s", input_id="a")
    await agent.run("Two", session="s", input_id="b")
    again = [(await agent.run("Again", session="s", input_id=each)).text for each in "ab"]
    assert again == ["First.", "Second."]
    assert len(rig.model.requests) == 2


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "blank"),
        (" \n\t", {}, "blank"),
        (b"bytes", {}, "not bytes"),
        (["text", 3], {}, "not int"),
        ("Hi", {"input_id": ""}, "input id"),
        ("Hi", {"input_id": "x" * 257}, "input id"),
        ("Hi", {"input_id": "\ud800"}, "not valid Unicode"),
        pytest.param("word " * 200_000, {}, "the window of 128,000 has room", id="huge"),
    ],
)
async def test_a_bad_message_is_refused_with_its_cause_and_harms_nothing(
    rig, autojump_clock, content, options, cause
):
    async with rig.agent(work(10)).open("s") as session:
        await session.send("Go")
        with pytest.raises(harness.InputError, match=cause):
            await session.send(content, **options)
    assert len(await rig.records("input")) == 1
    assert rig.finished == ["after 10"]


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "-flag", "a b", "x" * 129, "é", "a\n", 7])
async def test_an_illegal_session_id_makes_no_file(tmp_path, name):
    agent = harness.Agent(ScriptedModel(["Hi."]), store=tmp_path / "store")
    with pytest.raises(harness.ConfigError, match="not a session id"):
        await agent.run("Go", session=name)
    assert list(tmp_path.iterdir()) == []


async def test_a_second_writer_is_told_that_the_session_is_busy(rig, autojump_clock):
    agent = rig.agent()
    async with agent.open("s"):
        with pytest.raises(harness.SessionBusy, match="s"):
            await agent.run("Go", session="s")


async def test_resuming_an_unknown_session_does_not_create_it(rig, autojump_clock):
    with pytest.raises(harness.SessionNotFound, match="nowhere"):
        await rig.agent().run(session="nowhere")
    assert await rig.store.sessions() == []


async def test_a_closed_handle_takes_nothing(rig, autojump_clock):
    async with rig.agent().open() as session:
        pass
    with pytest.raises(harness.SessionClosed):
        await session.send("Hello")


async def test_the_host_can_cancel_one_call(rig, autojump_clock):
    async with rig.agent([work(100), work(5)], settings={"grace": 60}).open() as session:
        await session.send("Go")
        await trio.sleep(1)
        await session.cancel("c1", "not needed")
        with pytest.raises(harness.InputError, match="no unfinished call 'c9'"):
            await session.cancel("c9")
    assert rig.finished == ["after 5"]
    assert rig.seen()[1].startswith("Canceled: not needed")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"instructions": ["a"]}, "instructions must be text"),
        ({"settings": {"grace": 1}}, "harness.Settings"),
        ({"tools": harness.tools.bash()}, "must be a list"),
        ({"tools": [harness.tools.bash]}, "call it"),
        ({"tools": [harness.tools.bash(), harness.tools.bash()]}, "two tools are named Bash"),
        ({"tools": ["Bash"]}, "neither a tool nor a function"),
        ({"workspace": "/no/such/folder"}, "not a directory"),
        ({"workspace": None}, "must be a path"),
        ({"env": {"A": 1}}, "env must map"),
        ({"env": ["A=1"]}, "env must map"),
        ({"store": harness.MemoryStore}, "store must be an instance"),
        ({"operations": "ws://worker"}, "operations must be an object with open"),
        ({"wake_policy": lambda pending, settings: 0}, "with wake_at"),
        ({"context_builder": lambda items: items}, "with build"),
        ({"inbox": object()}, "inbox must be a function"),
    ],
)
def test_a_bad_argument_of_an_agent_is_named(options, cause):
    with pytest.raises(harness.ConfigError, match=cause):
        harness.Agent(ScriptedModel([]), **options)


@pytest.mark.parametrize(
    "setting",
    [{"grace": -1}, {"grace": float("nan")}, {"max_turns": 1.5}, {"keep_warm": "no"}, {"cache_ttl": "2h"}],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(harness.ConfigError, match=f"the setting {next(iter(setting))} must be"):
        harness.Settings(**setting)


async def test_a_path_in_place_of_a_store_or_a_number_for_a_model_is_named(rig, autojump_clock):
    with pytest.raises(harness.ConfigError, match="store must be an object"):
        await harness.fork("sessions", "s", turn=1)
    with pytest.raises(harness.ConfigError, match="store must be an object"):
        await anext(harness.read_events("sessions", "s"))
    async with rig.agent().open() as session:
        with pytest.raises(harness.ConfigError, match="a model is"):
            await session.configure(model=5)
