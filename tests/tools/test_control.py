import pytest
import trio
from attrs import frozen

from harness.protocols import Outcome, ToolSpec, Work
from harness.tools import bash, cancel, peek
from tests.tools.puppet import Rig, batch, call, text

pytestmark = pytest.mark.filterwarnings("error")


@frozen
class Build:
    """A tool that is its own executor: it reports progress, and takes 500 s."""

    spec = ToolSpec("Build", "", {"type": "object"})
    type, version, recovery = "build", 1, "report"

    @property
    def executor(self):
        return self

    def translate(self, arguments):
        return Work(arguments, background=True)

    async def run(self, job):
        await trio.sleep(10)
        job.progress("linking")
        await trio.sleep(490)
        return Outcome.of("completed", "built")


async def steer(after, *calls, builds=1):
    rig = Rig([Build(), peek(), cancel()], max_operations=1)
    async with rig.agent.open("s") as session:
        await session.send(batch(*[call("Build")] * builds))
        await trio.sleep(after)
        await session.send(batch(*calls))
    return rig, [(result.status, text(result)) for result in await rig.results("s")]


@pytest.mark.parametrize(("after", "seen"), [(5, "No output yet."), (20, "linking")])
async def test_peek_disturbs_nothing_and_needs_no_free_slot(autojump_clock, after, seen):
    _, results = await steer(after, call("Peek", call="c1"))
    assert results == [("completed", "built"), ("completed", seen)]


async def test_cancel_keeps_the_output_and_wakes_the_model_once(autojump_clock):
    rig, results = await steer(20, call("Cancel", call="c1"))
    assert results[0] == ("canceled", "Canceled: at your request\nlinking")
    assert results[1][0] == "completed" and trio.current_time() < 21
    assert len(rig.model.requests) == 4


async def test_a_queued_call_can_be_canceled(autojump_clock):
    _, results = await steer(20, call("Cancel", call="c2"), builds=2)
    assert results[:2] == [("completed", "built"), ("canceled", "Not run: at your request")]


@pytest.mark.parametrize("tool", ["Peek", "Cancel"])
@pytest.mark.parametrize(
    ("target", "status", "why"),
    [("c1", "failed", "c1"), ("c9", "failed", "c9"), ("c2", "failed", "very call"), ("1", "refused", "c3")],
)
async def test_a_call_that_does_not_run_is_named(autojump_clock, tool, target, status, why):
    _, results = await steer(501, call(tool, call=target))
    assert results[0] == ("completed", "built")
    assert results[1][0] == status and why in results[1][1]


async def test_two_cancels_of_each_other_end(autojump_clock):
    _, results = await steer(20, call("Cancel", call="c3"), call("Cancel", call="c2"))
    assert results[0] == ("completed", "built")
    assert "canceled" in {status for status, _ in results[1:]}


async def test_a_real_command_is_looked_at_and_ended(tmp_path):
    rig = Rig([bash(), peek(), cancel()], tmp_path)
    with trio.fail_after(60):
        async with rig.agent.open("s") as session:
            await session.send(batch(call("Bash", command="echo ready; sleep 600", background=True)))
            while len(rig.model.requests) < 2:
                await trio.sleep(0.02)
            while "ready" not in rig.model.requests[-1].items[-1].text:
                await session.send(batch(call("Peek", call="c1")))
                await trio.sleep(0.1)
            await session.send(batch(call("Cancel", call="c1")))
    result = (await rig.results("s"))[0]
    assert result.status == "canceled" and "ready" in text(result)
