import json

import trio

import harness
from harness.protocols import Reply, Text
from harness.testing import ScriptedModel
from tests.session.rig import work


async def collect(events, into, pause=0):
    async for event in events:
        into.append(event)
        await trio.sleep(pause)


async def test_a_reader_gets_the_log_with_deltas_and_progress_between(rig, autojump_clock):
    live = []
    async with trio.open_nursery() as nursery, rig.agent(work(1), "All is well.").open("s") as session:
        nursery.start_soon(collect, session.events(), live)
        await session.send("Go")
    stored = [event async for event in harness.read_events(rig.store, "s")]
    assert [event for event in live if event.seq] == stored
    assert [event.seq for event in stored] == list(range(1, len(stored) + 1))
    assert [(event.type, event.text) for event in live if not event.seq] == [
        ("progress", "on the way to after 1"),
        *(("text_delta", word) for word in ["All ", "is ", "well."]),
    ]
    assert [json.loads(json.dumps(event.to_json()))["type"] for event in live] == [each.type for each in live]


async def test_a_slow_reader_stalls_nothing_and_misses_no_record(rig, autojump_clock):
    live, script = [], [[Text("word " * 300), work(1)]] * 5
    async with trio.open_nursery() as nursery:
        async with rig.agent(*script).open("s") as session:
            nursery.start_soon(collect, session.events(), live, 60)
            await session.send("Go")
        assert trio.current_time() < 6
    assert [event for event in live if event.seq] == [
        each async for each in harness.read_events(rig.store, "s")
    ]


async def test_a_reader_can_start_after_any_record(rig, autojump_clock):
    await rig.agent(work(1)).run("Go", session="s")
    stored = [event async for event in harness.read_events(rig.store, "s")]
    for after in range(len(stored) + 2):
        assert [each async for each in harness.read_events(rig.store, "s", after=after)] == stored[after:]


async def test_a_follower_needs_no_lock_and_reads_through_resumes(rig, autojump_clock):
    agent, followed = rig.agent("First.", Reply((Text("Second."),))), []
    await agent.run("One", session="s")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(collect, harness.read_events(rig.store, "s", follow=True), followed)
        await agent.run("Two", session="s")
        await trio.sleep(1)
        nursery.cancel_scope.cancel()
    assert [event.text for event in followed if event.text] == ["One", "First.", "Two", "Second."]


async def test_an_event_s_json_holds_neither_the_instructions_nor_the_workspace_unless_asked(tmp_path):
    store = harness.MemoryStore()
    agent = harness.Agent(ScriptedModel(["Hi."]), instructions="Be brief.", workspace=tmp_path, store=store)
    await agent.run("Go", session="s")
    events = [event async for event in harness.read_events(store, "s")]
    public, private = (json.dumps([each.to_json(private=flag) for each in events]) for flag in (False, True))
    assert all(text in private and text not in public for text in ("Be brief.", str(tmp_path)))
    assert all(isinstance(event, harness.Event) for event in events)
