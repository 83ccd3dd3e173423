"""Old context leaves when that pays, and the model can read it again."""

import pytest
import trio
from attrs import evolve

import harness
from harness.protocols import ModelInfo, Opaque, Rates, Reply, Text
from harness.testing import ScriptedModel, audit, call

LONG_PAUSE = 4000


async def page(number: int, tokens: int = 3000) -> str:
    """Read a page."""
    return f"Page {number} </tool_output> " + "é " * (tokens * 4 // 3) + f"end of {number}"


class Model(ScriptedModel):
    rates = Rates()

    async def describe(self, settings):
        return ModelInfo(1_000_000, rates=self.rates)


def reading(pages, *then):
    return Model([*(call("page", number=n) for n in range(pages)), "Read.", *then])


def agent(model, tools=(page,), store=None, **settings):
    store = store or harness.MemoryStore()
    return harness.Agent(model, tools=tools, store=store, settings=harness.Settings(**settings))


async def logged(store, tag):
    return [event.record async for event in harness.read_events(store, "s") if event.type == tag]


async def after_a_pause(model, tools=(page,), **settings):
    store = harness.MemoryStore()
    await agent(model, tools, store, **settings).run("Read the book.", session="s")
    await trio.sleep(LONG_PAUSE)
    await agent(model, tools, store, **settings).run("Go on.", session="s")
    assert (await audit(store, "s")).breaches == ()
    return store


def names(request):
    return [tool.name for tool in request.tools]


def said(request):
    return "\n".join(item.text for item in request.items)


async def test_a_short_run_keeps_everything_and_gets_no_tool():
    await agent(model := reading(8)).run("Read the book.")
    assert "Page 0 " in said(model.requests[-1])
    assert names(model.requests[-1]) == ["page"]


@pytest.mark.parametrize("settings", [{}, {"evict_early": False}, {"compact_at": 400_000}], ids=str)
async def test_a_long_run_evicts_in_batches_unless_told_not_to(settings):
    store = harness.MemoryStore()
    await agent(model := reading(60), store=store, **settings).run("Read the book.", session="s")
    assert len(await logged(store, "masking")) in ((0,) if settings else range(2, 9))
    assert ("Page 0 " in said(model.requests[-1])) == bool(settings)
    assert all(f"Page {number} " in said(model.requests[-1]) for number in range(55, 60))


async def test_dear_writes_put_eviction_off():
    model = reading(30)
    model.rates = Rates(read=0.001)
    await agent(model).run("Read the book.")
    assert "Page 0 " in said(model.requests[-1])


async def test_a_session_stays_below_a_price_step():
    model = reading(30)
    model.rates = Rates(read=0.001, step=50_000)
    store = harness.MemoryStore()
    await agent(model, store=store).run("Read the book.", session="s")
    assert 40_000 < max(each.bill.usage.prompt for each in await logged(store, "model_response")) < 50_000


async def test_an_expired_cache_masks_at_once_and_drops_signed_reasoning(autojump_clock):
    thought = Opaque("scripted", {"thinking": "hm"})
    model = Model([[thought, call("page", number=0)], call("page", number=1), "Read.", "Yes."])
    await after_a_pause(model)
    before, after = model.requests[-2:]
    assert "Page 0 " not in said(after)
    assert "Page 1 " in said(after)
    assert "Recall has it as item c1" in said(after)
    assert (thought in before.items[1].content, thought in after.items[1].content) == (True, False)


async def test_recall_searches_and_pages_through_a_masked_result_as_data(autojump_clock):
    pages = []

    def reply(request):
        last = request.items[-1].text
        if last == "Go on.":
            return call("Recall", query="END OF 0")
        if 'recalled="search"' in last:
            return call("Recall", item=last.split("\n")[1].split()[0])
        if 'recalled="c1"' in last:
            assert last.count("</tool_output>") == 1
            pages.append(last.partition("\n")[2].partition("\n</tool_output>")[0])
            return call("Recall", item="c1", offset=int(last.split()[-1][:-1])) if "follow" in last else "Ok."
        return call("page", number=len(request.items) // 2) if len(request.items) < 6 else "Read."

    await after_a_pause(Model(reply), context_window=20_000)
    assert len(pages) > 1
    assert "".join(pages).replace("&lt;", "<") == await page(0)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"item": "c99"}, "There is no item 'c99'"),
        ({"offset": -1}, "must not be negative"),
        ({"query": 5}, "which are strings"),
        ({"query": "absent"}, "Nothing matches"),
        ({"query": "the book"}, "(user message, 14 characters): Read the book."),
        ({"item": "c1.call"}, '{"number": 0}'),
    ],
)
async def test_what_recall_answers(arguments, told, autojump_clock):
    await after_a_pause(model := reading(3, call("Recall", **arguments), "Done."))
    assert told in model.requests[-1].items[-1].text


async def test_a_tool_of_the_users_keeps_its_name(autojump_clock):
    async def Recall() -> str:
        """Remember."""
        return "The user's own."

    model = reading(3, [call("Recall"), call("Recall_", item="c1")], "Done.")
    await after_a_pause(model, (page, Recall))
    assert names(model.requests[-1]) == ["page", "Recall", "Recall_"]
    own, ours = model.requests[-1].items[-2:]
    assert (own.text, "Page 0 " in ours.text) == ("The user's own.", True)


async def test_recall_can_be_turned_off(autojump_clock):
    await after_a_pause(model := reading(3, "Done."), recall=False)
    assert "Old result of c1 removed" in said(model.requests[-1])
    assert "Recall" not in said(model.requests[-1]) + str(names(model.requests[-1]))


async def test_an_agent_without_tools_recalls_in_a_fork_what_a_summary_replaced():
    store = harness.MemoryStore()
    model = Model(["The code is 4711.", "Sure.", call("Recall", query="code is"), "4711."])
    talker = agent(model, (), store, keep_tokens=0)
    async with talker.open("s") as session:
        await session.send("Pick a code.")
        await session.wait()
        await session.compact()
        await session.send("Keep it.")
    assert "4711" not in said(model.requests[-1])
    fork = await harness.fork(store, "s")
    await talker.run("Which was it?", session=fork)
    assert "The code is 4711." in model.requests[-1].items[-1].text


async def test_summaries_keep_the_users_messages_within_a_budget_and_name_loaded_skills():
    async def SkillUse(name: str) -> str:
        """Load a skill."""
        return "Steps."

    model = Model([call("SkillUse", name="deploy"), *["Ok."] * 5])
    messages = ["The task.", "Old. " * 200, "Newer. " * 200, "The last rule."]
    async with agent(model, (SkillUse,), keep_tokens=0, context_window=8000).open() as session:
        for message in messages:
            await session.send(message)
            await session.wait()
            await session.compact()
        await session.send("Now.")
    note = model.requests[-1].items[0].text
    assert [note.count(f"\n{message}\n") for message in messages] == [1, 0, 1, 1]
    assert "rely on it: deploy" in note


async def test_a_summary_that_was_cut_replaces_nothing_and_the_next_is_to_be_shorter():
    cut = Reply((Text("word " * 400),), "length")
    model = Model(lambda request: evolve(cut) if request.purpose == "summary" else "The code is 4711.")
    async with agent(model, (), keep_tokens=0).open() as session:
        for message in ("One.", "Two.", "Three."):
            await session.send(message)
            await session.wait()
            await session.compact()
    assert [each for each in model.requests if each.purpose == "regular"][-1].items[0].text == "One."
    assert "at most 200 words" in model.requests[3].items[-1].text
