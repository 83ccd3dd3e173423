"""The hooks' time limits, and what passes through them in rare cases."""

import pytest
import trio

import harness
from harness.actors.hooks import HookActor
from harness.protocols import Image, Outcome, Text, ToolSpec, Work
from harness.records.text import clip
from harness.testing import call
from tests.session.rig import work
from tests.session.test_hooks import SECRET, hang, mask, whole_store


class Camera:
    """A tool whose result has two texts and an image, and which outlives its harness."""

    type, version, recovery = "camera", 1, "reattach"
    spec = ToolSpec("camera", "", {"type": "object"})
    content = Text("one "), Image("", "image/png", 8, 8, data=b"an image"), Text("two")

    def __init__(self, seconds=0):
        self.executor, self.seconds = self, seconds

    def translate(self, arguments):
        return Work(arguments)

    async def run(self, job):
        with trio.move_on_after(self.seconds):
            await job.canceled.wait()
            return Outcome.of("canceled", SECRET)
        return Outcome("completed", self.content)


async def progress_of(session):
    return [event.text async for event in session.events() if event.type == "progress"]


@pytest.mark.parametrize(
    ("returned", "kinds", "starts"),
    [
        (None, [Text, Image, Text], "one "),
        ("changed", [Text, Image], "changed"),
        (7, [Text], "The call's status"),
    ],
)
async def test_an_image_passes_with_the_text_unless_the_hook_fails(
    rig, autojump_clock, returned, kinds, starts
):
    async def after(call, output, deps):
        return returned

    await rig.agent(call("camera"), tools=[Camera()], after_call=after).run("Go.")
    content = rig.model.requests[-1].items[-1].content
    assert (list(map(type, content)), content[0].text.startswith(starts)) == (kinds, True)


@pytest.mark.parametrize("seconds", [1, 100], ids=["the hook has begun", "the call still runs"])
async def test_the_hook_gets_two_seconds_for_a_call_that_is_cancelled(rig, autojump_clock, seconds):
    async with rig.agent(call("camera"), tools=[Camera(seconds)], after_call=hang).open("s") as session:
        await session.send("Go.")
        await trio.sleep(5)
        await session.stop()
    assert trio.current_time() == 7
    assert "after_call took too long" in await whole_store(rig)


async def test_a_process_without_the_hook_withholds_what_it_collects(rig, autojump_clock):
    async with rig.agent(call("camera"), tools=[Camera(100)], after_call=mask).open("s") as session:
        await session.send("Go.")
        await trio.sleep(5)
        await session.detach(0)
    async with harness.Host(rig.store, lambda id: rig.agent(tools=[Camera(100)]), resume=False) as host:
        await host.stop("s")
    assert "has no after_call" in (log := await whole_store(rig)) and SECRET not in log


async def test_the_hook_is_told_each_status_and_is_spared_empty_output(rig, autojump_clock):
    seen = []

    async def after(call, output, deps):
        seen.append((output.status, output.text))

    async def quiet(context: harness.ToolContext) -> str:
        await trio.sleep(70)
        context.progress("first")
        await trio.sleep(1)
        context.progress("second")
        await trio.sleep(1)
        raise harness.ToolError("third")

    await rig.agent(call("quiet"), tools=[quiet], after_call=after, settings={"heartbeat": 60}).run("Go.")
    assert seen == [("running", "first"), ("running", "second"), ("failed", "third")]


async def test_progress_that_the_hook_returns_after_its_call_has_ended_is_not_shown(rig, autojump_clock):
    async def after(call, output, deps):
        await trio.sleep(5 * (output.status == "running"))

    async def read():
        shown.append(await progress_of(session))

    shown = []
    async with trio.open_nursery() as readers, rig.agent(work(1), after_call=after).open("s") as session:
        readers.start_soon(read)
        await session.send("Go.")
        await trio.sleep(60)
    assert shown == [[]]


async def test_cancelling_a_call_cancels_the_hook_that_judges_it(rig, autojump_clock):
    ended = []

    async def before(call, deps):
        try:
            await trio.sleep_forever()
        finally:
            ended.append(trio.current_time())

    async with rig.agent(work(1), before_call=before).open("s") as session:
        await session.send("Go.")
        await trio.sleep(5)
        await session.cancel("c1")
        await trio.sleep(60)
    assert (ended, rig.started) == ([5], [])


@pytest.mark.parametrize(
    ("hook", "kind"), [("before_call", harness.ToolError), ("validate_answer", harness.AnswerRejected)]
)
async def test_a_hook_s_objection_is_cut_to_a_thousand_tokens(rig, autojump_clock, hook, kind):
    objections = ["word " * 5000]

    async def judge(given, deps):
        if objections:
            raise kind(objections.pop())

    await rig.agent(work(1), **{hook: judge}).run("Go.")
    assert clip("word " * 5000, 1000).strip() in "".join(rig.seen())


@pytest.mark.parametrize("returns", [lambda answer: None, lambda answer: True, lambda answer: answer])
async def test_a_validator_may_return_nothing_true_or_the_answer(rig, autojump_clock, returns):
    async def validate(answer, deps):
        return returns(answer)

    assert (await rig.agent("[1]", output=list[int], validate_answer=validate).run("Go.")).output == [1]


@pytest.mark.parametrize("returned", [1, [1]])
async def test_a_validator_may_not_return_what_only_equals_those(rig, autojump_clock, returned):
    async def validate(answer, deps):
        return returned

    with pytest.raises(TypeError, match="cannot change the answer"):
        await rig.agent("[1]", output=list[int], validate_answer=validate).run("Go.")


async def test_an_unjudged_answer_that_today_s_type_refuses_is_asked_for_again(rig, autojump_clock):
    async def accept(answer, deps):
        judged.append(answer)

    async with rig.agent("seven", validate_answer=hang).open("s") as session:
        await session.send("Go.")
        await trio.sleep(1)
        await session.detach(0)
    judged = []
    result = await rig.agent("7", output=int, validate_answer=accept).run(session="s")
    assert (result.output, judged) == (7, [7])


async def test_progress_of_a_call_that_has_ended_reaches_no_hook(rig, autojump_clock):
    async def keep(context: harness.ToolContext) -> str:
        kept.append(context)
        return "kept"

    async def after(call, output, deps):
        seen.append(output.text)

    kept, seen = [], []
    async with rig.agent(call("keep"), tools=[keep], after_call=after).open("s") as session:
        await session.send("Go.")
        await session.wait()
        kept[0].progress("too late")
        await trio.sleep(1)
    assert seen == ["kept"]


async def test_a_repeated_result_is_acknowledged_and_meets_the_hook_once(rig, autojump_clock):
    async def order() -> harness.Wait:
        return harness.Wait("the supplier", timeout=1000)

    async def after(call, output, deps):
        seen.append((output.status, output.text))

    seen = []
    async with rig.agent(call("order"), tools=[order], after_call=after).open("s") as session:
        await session.send("Go.")
        (waiting,) = (await session.wait()).waiting
        answers = [await session.complete(waiting.key, "sold out", failed=True) for _ in range(2)]
    assert (answers, seen) == ([True, False], [("running", "the supplier"), ("failed", "sold out")])


async def test_ctrl_c_is_not_raised_while_a_verdict_or_a_result_is_on_its_way(
    rig, autojump_clock, monkeypatch
):
    protected = {}

    def watch(name):
        async def watched(*arguments):
            protected[name] = trio.lowlevel.currently_ki_protected()
            return await method(*arguments)

        method = getattr(HookActor, name)
        monkeypatch.setattr(HookActor, name, watched)

    async def before(call, deps):
        pass

    watch("_judge_call")
    watch("redact")
    await rig.agent(work(1), before_call=before).run("Go.")
    assert protected == {"_judge_call": True, "redact": True}
