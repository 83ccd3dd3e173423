import pytest
import trio

import harness
from harness.operations.directories import remove_session
from harness.primitives import replaced
from harness.testing import audit
from harness.tools import bash, edit, write
from harness.undo import undo
from tests.tools.puppet import Rig, batch, call


@pytest.fixture
def rig(tmp_path):
    return Rig([write(), edit(), bash()], tmp_path)


async def turn(session, *calls):
    await session.send(batch(*calls))
    await session.wait()


async def test_it_restores_the_last_turn_after_a_resume_and_tells_the_model(rig, tmp_path):
    async with rig.agent.open("s") as session:
        await turn(session, call("Write", path="a", content="first\n"))
        (tmp_path / "a").write_bytes(b"first\nthe user's line \xff\n")
        await turn(
            session,
            call("Write", path="a", content="second"),
            call("Edit", path="./a", old="second", new="third"),
            call("Edit", path="a", old="absent", new="x"),
            call("Write", path="b", content=""),
            call("Bash", command="touch c"),
        )
    async with rig.agent.open("s") as session:
        asked, done = len(rig.model.requests), await undo(session)
        assert done.text == "Restored a.\nRemoved b.\nNot undone: whatever Bash did."
        assert (await undo(session)).text == "No file was restored.\nNot undone: whatever Bash did."
        assert (await session.wait()).status == "done" and len(rig.model.requests) == asked
        await session.send("Next.")
    assert (tmp_path / "a").read_bytes() == b"first\nthe user's line \xff\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c"]
    note, message = rig.model.requests[-1].items[-2:]
    assert "The user undid" in note.text and done.text in note.text and message.text == "Next."
    assert (await audit(rig.store, "s")).breaches == ()


@pytest.mark.parametrize("change", ["echo mine >a", "rm a", "mv a b; ln -s b a"])
async def test_it_never_overwrites_what_changed_since(rig, tmp_path, change):
    (tmp_path / "a").write_text("old")
    async with rig.agent.open() as session:
        await turn(session, call("Write", path="a", content="new"), call("Bash", command=change))
        before = {path: path.read_text() for path in tmp_path.iterdir()}
        assert (await undo(session)).left[0] == "Not restored: a, because it has changed since."
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before


async def test_it_stops_at_a_change_between_two_writes(tmp_path):
    rig = Rig([write(), edit(needs_approval=True)], tmp_path, grace=0)
    async with rig.agent.open() as session:
        await turn(session, call("Write", path="a", content="1"), call("Edit", path="a", old="1", new="2"))
        (tmp_path / "a").write_text("1 mine")
        await session.approve("c2")
        await session.wait()
        assert "Only partly restored: a" in (await undo(session)).text
    assert (tmp_path / "a").read_text() == "1 mine"


async def test_the_oldest_copies_give_way_and_all_go_with_the_session(rig, private_home, monkeypatch):
    monkeypatch.setattr(replaced, "MAX_COPIES", 2)
    async with rig.agent.open("s") as session:
        await turn(session, *(call("Write", path=name, content="x") for name in "abc"))
        done = await undo(session)
        assert done.removed == ("b", "c") and "1 of the writes" in done.text
    await remove_session(f"s/{session.runtime.state.nonce}")
    assert not list((private_home / "operations/.replaced").iterdir())


@pytest.mark.parametrize(
    ("how", "removed"), [("foreground", ("a", "b")), ("background", ("b",)), ("interrupted", ("b",))]
)
async def test_a_message_joins_the_turn_only_while_that_is_at_work(tmp_path, how, removed):
    rig = Rig([write(), bash()], tmp_path, grace=0)

    async def settled(session, name):
        while not (tmp_path / name).exists() or len(session.runtime.state.calls) > 1:
            await trio.sleep(0.01)
        while session.runtime.state.news or session.runtime.state.turn.current:
            await trio.sleep(0.01)

    async with rig.agent.open("s") as session:
        await turn(session, call("Write", path="earlier", content=""))
        slow = call("Bash", command="sleep 60", background=how == "background")
        await session.send(batch(call("Write", path="a", content=""), slow))
        await settled(session, "a")
        if how != "interrupted":
            await session.send(batch(call("Write", path="b", content="")))
            await settled(session, "b")
        await session.stop()
    async with rig.agent.open("s", resume=False) as session:
        if how == "interrupted":
            await turn(session, call("Write", path="b", content=""))
        assert (await undo(session)).removed == removed


async def test_a_working_session_is_refused(rig):
    async with rig.agent.open() as session:
        await session.send(batch(call("Bash", command="sleep 60")))
        with pytest.raises(harness.InputError, match="still working"):
            await undo(session)
        await session.stop()
