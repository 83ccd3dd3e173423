"""Approvals that edit a call, name their author, or concern a call inside a subagent."""

import pytest
import trio

import harness
from harness.logs.locking import append_offline
from harness.records import Approval
from harness.testing import ScriptedModel, call
from tests.session.rig import work

EDIT = {"seconds": 1, "say": "edited"}


async def decisions(rig):
    return [each.payload for each in await rig.records("input") if isinstance(each.payload, Approval)]


async def test_an_edit_runs_is_logged_with_its_author_and_is_told_to_the_model(rig, autojump_clock):
    async with rig.agent([work(1, "a", "risky"), work(1, "b", "risky")]).open("s") as session:
        await session.send("Go.")
        await session.wait()
        await session.deny("c2", "no", by="bob")
        await session.approve("c1", arguments=EDIT, by="ann")
    assert rig.started == ["edited"]
    assert [(each.by, each.arguments) for each in await decisions(rig)] == [("bob", None), ("ann", EDIT)]
    told = "\n".join(rig.seen())
    assert '"say":"edited"' in told and "ann" not in told
    assert await rig.breaches() == []


@pytest.mark.parametrize("edit", [{"seconds": "soon", "say": "a"}, {}, {"say": {1}}, [1], {"say": 1e999}])
async def test_a_bad_edit_is_refused_and_the_call_still_waits(rig, autojump_clock, edit):
    async with rig.agent(work(1, "a", "risky")).open("s") as session:
        await session.send("Go.")
        before = await session.wait()
        with pytest.raises(harness.InputError):
            await session.approve("c1", arguments=edit)
        assert await session.wait() == before


@pytest.mark.parametrize("mid_write", [False, True])
async def test_of_two_decisions_that_race_only_the_one_that_counts_is_acknowledged(
    rig, mid_write, monkeypatch, autojump_clock
):
    accepted, append = [], rig.store.append

    async def slowly(owner, commit):
        await trio.sleep(1)
        await append(owner, commit)

    async def approve(say):
        with pytest.raises(harness.InputError):
            await session.approve("c1", arguments={"seconds": 1, "say": say})
            accepted.append(say)
            await session.approve("c1")

    async with rig.agent(work(1, "a", "risky")).open("s") as session:
        await session.send("Go.")
        await session.wait()
        async with trio.open_nursery() as nursery:
            if mid_write:  # All of them are then admitted before the first is applied.
                monkeypatch.setattr(rig.store, "append", slowly)
                nursery.start_soon(session.send, "More.")
                await trio.sleep(0.5)
            for say in "bcd":
                nursery.start_soon(approve, say)
    assert rig.started == accepted


async def test_an_offline_edit_is_checked_by_the_schema_and_then_by_the_tool(rig, autojump_clock, tmp_path):
    agent = rig.agent(call("Bash", command="true"), tools=[harness.tools.bash(needs_approval=True)])
    await agent.run("Go.", session="s")
    with pytest.raises(harness.InputError, match="still waits"):
        await append_offline(rig.store, "s", Approval("c1", True, arguments={"command": 1}))
    await append_offline(rig.store, "s", Approval("c1", True, arguments={"command": " "}))
    assert [each.arguments for each in (await agent.run(session="s")).approvals] == [{"command": "true"}]
    assert await rig.breaches() == []


@pytest.mark.parametrize(
    ("predicate", "status"),
    [
        (lambda arguments, limit: arguments["euros"] > limit, "done"),
        (lambda arguments, limit: arguments["euros"] < limit, "needs_approval"),
        (lambda arguments, limit=50: arguments["euros"] > limit, "needs_approval"),
    ],
)
async def test_a_predicate_gets_the_deps_if_it_requires_a_second_argument(
    rig, autojump_clock, predicate, status
):
    async def refund(euros: int) -> None:
        pass

    agent = rig.agent(call("refund", euros=80), tools=[harness.tool(refund, needs_approval=predicate)])
    assert (await agent.run("Go.", deps=100)).status == status
    assert "Not run" not in rig.seen()[-1]


def above(rig, agent, depth=1):
    """Put `depth` agents above `agent`. Each delegates once, and repeats the result."""

    def reply(request):
        return call("helper", task="Do it.") if len(request.items) == 1 else request.items[-1].text

    for _ in range(depth):
        tool = agent.as_tool("helper", "Helps.", timeout=60)
        agent = harness.Agent(ScriptedModel(reply), tools=[tool], store=rig.store)
    return agent


async def all_breaches(rig):
    return [breach for info in await rig.store.sessions() for breach in await rig.breaches(info.id)]


@pytest.mark.parametrize(("depth", "path"), [(1, "c1.c1"), (2, "c1.c1.c1")])
async def test_a_subagents_approval_reaches_the_caller_and_outlasts_restarts(
    rig, autojump_clock, depth, path
):
    agent = above(rig, rig.agent(work(1, "a", "risky")), depth)
    async with harness.Host(rig.store, lambda _: agent, max_open=1) as host:
        await host.send("s", "Go.")
        result = await host.wait("s")
    assert result.status == "needs_approval"
    assert [(c.id, c.tool, c.arguments["say"]) for c in result.approvals] == [(path, "risky", "a")]
    assert [info.id for info in await rig.store.sessions() if info.closed == "needs_approval"] == ["s"]

    after = await rig.crash()
    agent = above(after, after.agent("Child done."), depth)
    async with harness.Host(after.store, lambda _: agent, max_open=1) as host:
        await trio.sleep(3600)
        for wrong, edit in (("c1", None), (path, {"seconds": "soon"})):
            with pytest.raises(harness.InputError):
                await host.approve("s", wrong, arguments=edit)
        await host.approve("s", path, arguments=EDIT, by="ann")
        result = await host.wait("s")
    assert (result.text, after.started) == ("Child done.", ["edited"])
    assert result.seconds < 5
    assert await all_breaches(after) == []


async def test_each_decision_reaches_a_subagent_that_an_earlier_one_keeps_busy(rig, autojump_clock):
    child = rig.agent([work(50, "slow", "risky"), *(work(1, say, "risky") for say in "abc")])
    async with above(rig, child).open("s") as session:
        await session.send("Go.")
        await session.wait()
        await trio.sleep(3600)
        await session.approve("c1.c1")
        await trio.sleep(5)
        await session.approve("c1.c2")
        await session.deny("c1.c3", "not this")
        assert [each.id for each in (await session.wait()).approvals] == ["c1.c4"]
        await session.cancel("c1.c4")
        assert (await session.wait()).status == "done"
    assert rig.finished == ["a", "slow"]
    assert "denied it. not this" in "\n".join(rig.seen())
    assert await all_breaches(rig) == []


@pytest.mark.parametrize("approved", [True, False])
async def test_a_decision_that_was_only_logged_reaches_the_subagent_later(rig, autojump_clock, approved):
    agent = above(rig, rig.agent(work(1, "a", "risky")))
    await agent.run("Go.", session="s")
    await append_offline(rig.store, "s", Approval("c1.c1", approved))
    assert (await agent.run(session="s")).status == "done"
    assert rig.started == ["a"] * approved


async def test_stopping_the_parent_ends_a_subagent_that_waits(rig, autojump_clock):
    agent = above(rig, rig.agent(work(1, "a", "risky")), 2)
    async with harness.Host(rig.store, lambda _: agent) as host:
        await host.send("s", "Go.")
        await host.wait("s")
        await host.stop("s")
        assert (await host.wait("s")).approvals == ()
    assert [info.closed for info in await rig.store.sessions()] == ["stopped"] * 3
    assert (rig.started, await all_breaches(rig)) == ([], [])
