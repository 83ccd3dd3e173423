"""A host that cuts a prompt without an error has overflowed, and one that only counts oddly has not."""

import pytest

from harness.llm.transport import Transport
from harness.records.content import Text
from harness.records.requests import Reply
from harness.records.settings import Settings
from harness.records.usage import Usage
from harness.testing import ProviderServer, call
from tests.llm.kit import LONG, Exchange, answered, ask, client, request, user
from tests.llm.sessions import serving

WORDS = "the cat sat on a mat " * 1000


def counted(**counts):
    return Reply((Text("Hi"),), usage=Usage(**counts))


async def test_a_count_far_below_the_prompt_is_a_billed_overflow(wire):
    async with ProviderServer([counted(input=115)]) as server:
        failure = await ask(server, wire, request(user(WORDS)))
    assert (failure.kind, failure.usage.input, failure.cost > 0) == ("overflow", 115, True)


async def test_no_answer_is_taken_from_a_model_that_was_not_shown_the_task(wire, clock):
    def script(asked):
        told = " ".join(item.text for item in asked.items)
        if asked.purpose == "summary":
            return "The task is marmalade." if "marmalade" in told else "No task."
        if not rig.ran:
            return call("work", say="the cat sat on a mat ", times=1200)
        return "Done" if "marmalade" in told else "What task?"

    async with serving(wire, script, window=4096, truncate=True) as rig:
        result = await rig.run("The task is marmalade.")
    assert result.text == "Done"
    assert any(each.unread for each in rig.server.requests)


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        (WORDS, {}),
        (WORDS, {"input": 1}),
        (WORDS, {"input": 20, "cached": 6000}),
        (WORDS, {"input": 20, "cache_write": 6000}),
        ("=" * 100_000, {"input": 1600}),
        ("a" + " " * 100_000, {"input": 800}),
        ("Это обычное предложение на русском языке. " * 1000, {"input": 8000}),
    ],
    ids=["missing", "placeholder", "cached", "written", "rule", "spaces", "Russian"],
)
async def test_an_honest_or_absent_count_raises_no_alarm(wire, text, counts):
    async with ProviderServer([counted(**counts)]) as server:
        assert isinstance(await ask(server, wire, request(user(text))), Reply)


@pytest.mark.parametrize(
    ("instructions", "counts"),
    [("Be brief. " * 100, [20, 20, 20]), (LONG, [1600, 2100, 2100])],
    ids=["made up", "without what was cached"],
)
async def test_a_host_that_counts_differently_raises_no_alarm(instructions, counts):
    asked = request(instructions=instructions * 3)
    script = [counted(input=n * (3 if n == 1600 else 1)) for n in counts]
    async with ProviderServer(script) as server, client(server, "chat").connect() as connection:
        for _ in counts:
            reply = await connection.respond(asked, Exchange())
            assert isinstance(reply, Reply)
            asked = answered(asked, reply)
            asked = request(*asked.items, user(WORDS[:7000]), instructions=asked.instructions)


@pytest.fixture
def loaded(monkeypatch):
    async def get(self, path, headers):
        return {
            "models": [{"name": "other", "context_length": 9}, {"name": "m:latest", "context_length": 4096}]
        }

    monkeypatch.setattr(Transport, "get", get)


async def test_ollamas_window_is_read_from_the_server(loaded):
    async with ProviderServer([]) as server:
        assert (await client(server, "ollama/m", window=None).describe(Settings())).window == 4096


async def test_ollama_is_not_sent_a_history_that_it_might_cut(loaded):
    async with ProviderServer(lambda _: "Hi") as server, client(server, "ollama/m").connect() as connection:
        asked = answered(request(), await connection.respond(request(), Exchange()))
        failure = await connection.respond(request(*asked.items, user("1234567890" * 420)), Exchange())
    assert (failure.kind, len(server.requests)) == ("overflow", 1)
    assert "OLLAMA_CONTEXT_LENGTH" in failure.message


async def test_a_reply_that_filled_ollamas_window_is_an_overflow(loaded):
    async with ProviderServer([counted(input=4000, output=96)]) as server:
        assert (await ask(server, "ollama/m")).kind == "overflow"
