"""Whatever leaves the context, the model is told so, and the call that it is pointed to brings it back."""

import io
import re

import PIL.Image
import pytest

import harness
from harness.protocols import Image
from harness.testing import ScriptedModel, audit, call


def picture(colour):
    PIL.Image.new("RGB", (8, 8), colour).save(data := io.BytesIO(), "PNG")
    return harness.image(data.getvalue())


def said(request):
    return "\n".join(item.text for item in request.items)


def following_pointers(request):
    """Answers "Look." by reading the first item that the context points to."""
    if request.items[-1].text != "Look.":
        return "Ok."
    return call("Recall", item=re.search(r"Recall has it as item (\S+)\.", said(request))[1])


def asking(**arguments):
    return lambda request: call("Recall", **arguments) if request.items[-1].text == "Look." else "Ok."


async def after_summaries(reply, *messages, **settings):
    """Summarise after each message, say "Look.", and return the last request."""
    model, store = ScriptedModel(reply), harness.MemoryStore()
    agent = harness.Agent(model, store=store, settings=harness.Settings(keep_tokens=0, **settings))
    async with agent.open("s") as session:
        for message in (*messages, "Two.", "Three."):
            await session.send(message)
            await session.wait()
            await session.compact()
        await session.send("Look.")
    assert (await audit(store, "s")).breaches == ()
    return model.requests[-1]


TERMS = harness.document(b"Clause 9: the fee is 4711.", name="terms.txt")


async def test_a_summary_names_the_document_that_came_with_a_message():
    last = await after_summaries(following_pointers, ["Read this.", TERMS])
    assert "document terms.txt was removed" in last.items[0].text
    assert "the fee is 4711" in last.items[-1].text


async def test_a_summary_points_to_an_image_that_came_without_words():
    last = await after_summaries(following_pointers, red := picture("red"))
    assert last.items[-1].content[1:] == (red,)


@pytest.mark.parametrize("query", ["THE FEE", "terms.txt", "document"])
async def test_a_search_finds_a_text_file_by_its_words_name_or_kind(query):
    last = await after_summaries(asking(query=query), ["Read this.", TERMS])
    assert "the fee is 4711" in last.items[-1].text


async def test_an_image_that_was_one_too_many_comes_back_alone():
    model, pictures = ScriptedModel(following_pointers), [*map(picture, ("red", "green", "blue"))]
    async with harness.Agent(model, settings=harness.Settings(max_images=2)).open() as session:
        for message in (pictures[:2], pictures[2], "Look."):
            await session.send(message)
            await session.wait()
    assert [part for part in model.requests[-1].items[-1].content if isinstance(part, Image)] == pictures[:1]


@pytest.mark.parametrize("words", [3, 1000])
async def test_every_later_summary_says_if_a_message_did_not_fit(words):
    last = await after_summaries(asking(query="user message"), "Rule. " * words, context_window=8000)
    assert ("did not fit" in last.items[0].text) == ("Rule." not in last.items[0].text) == (words > 3)
    assert "characters): Rule. Rule." in last.items[-1].text


async def test_a_masked_result_of_an_imported_history_can_be_read():
    history = [{"role": "user", "content": "Read the book."}]
    for number in range(4):
        made = {"id": "c1", "type": "function", "function": {"name": "page", "arguments": "{}"}}
        history.append({"role": "assistant", "tool_calls": [made]})
        history.append({"role": "tool", "tool_call_id": "c1", "content": f"Page {number}. " * 1000})
    await harness.Agent(model := ScriptedModel(following_pointers)).run("Look.", history=history)
    assert "Page 0." not in said(model.requests[0])
    assert "Page 0." in model.requests[-1].items[-1].text


async def test_a_search_finds_text_that_a_calls_json_escaped():
    def note(text: str) -> str:
        """Take a note."""
        return "Noted."

    text = 'say "café"'
    model = ScriptedModel([call("note", text=text), "Ok.", call("Recall", query=text), "Ok."])
    async with harness.Agent(model, tools=[note], settings=harness.Settings(keep_tokens=0)).open() as session:
        await session.send("Note it.")
        await session.wait()
        await session.compact()
        await session.send("Look.")
    assert "c1.call (note call" in model.requests[-1].items[-1].text


async def test_a_subagent_recalls_from_its_own_log():
    def page(number: int) -> str:
        """Read a page."""
        return f"Page {number}. " * 400

    pages = [call("page", number=number) for number in range(8)]
    model = ScriptedModel([*pages, call("Recall", item="c1"), "Read."])
    reader = harness.Agent(model, tools=[page], settings=harness.Settings(context_window=8000))
    lead = ScriptedModel([call("read", task="Read the book."), "Done."])
    await harness.Agent(lead, tools=[reader.as_tool("read", "Reads.")]).run("Go.")
    assert "Page 0." not in said(model.requests[-2])
    assert "Page 0." in model.requests[-1].items[-1].text
