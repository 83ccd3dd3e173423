"""`stream`: the text of one answer as it grows."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio

import harness
from harness import aio
from harness.protocols import Failure, Reply, Text


class Typist:
    """Each attempt is its pieces of text, and then a `Failure` or a stop reason."""

    name = "typist"

    def __init__(self, *attempts, pause=1):
        self.attempts, self.pause = list(attempts), pause

    async def respond(self, request, exchange):
        *pieces, end = self.attempts.pop(0)
        for piece in pieces:
            await trio.sleep(self.pause)
            exchange.text(piece)
        await trio.sleep(self.pause)
        return end if isinstance(end, Failure) else Reply((Text("".join(pieces)),), end)


@pytest.fixture(params=["session", "host"])
def streaming(request):
    @asynccontextmanager
    async def opened(*attempts):
        agent = harness.Agent(Typist(*attempts), store=(store := harness.MemoryStore()))
        if request.param == "session":
            async with agent.open("s") as session:
                yield session.stream, session.wait
        else:
            async with harness.Host(store, lambda _: agent) as host:
                yield partial(host.stream, "s"), partial(host.wait, "s")

    return opened


async def test_a_retry_takes_back_the_failed_attempt(streaming, autojump_clock):
    async with streaming(["Wr", "ong", Failure("retryable", "reset")], ["Ri", "ght", "end"]) as (stream, _):
        answer = stream("Go.")
        assert [text async for text in answer] == ["Wr", "Wrong", "", "Ri", "Right"]
    assert (answer.result.status, answer.result.text) == ("done", "Right")


async def test_a_reply_that_was_cut_is_continued_even_through_a_retry(streaming, autojump_clock):
    attempts = ["One", "length"], [" x", Failure("retryable", "reset")], [" two", "end"]
    async with streaming(*attempts) as (stream, _):
        assert [text async for text in stream("Go.")] == ["One", "One x", "One", "One two"]


@pytest.mark.parametrize("end", [Failure("final", "broken"), "refusal"])
async def test_a_failure_clears_the_text_and_is_raised(streaming, end, autojump_clock):
    async with streaming(["Half", end]) as (stream, _):
        answer = stream("Go.")
        assert [await anext(answer), await anext(answer)] == ["Half", ""]
        with pytest.raises(harness.ModelError):
            await anext(answer)


async def test_each_of_two_streams_shows_only_its_own_answer(streaming, autojump_clock):
    async def read(name, delay):
        await trio.sleep(delay)
        shown[name] = [text async for text in stream(name)]

    shown = {}
    async with streaming(["A", "a", "end"], ["B", "b", "end"]) as (stream, _), trio.open_nursery() as nursery:
        nursery.start_soon(read, "first", 0)
        nursery.start_soon(read, "second", 1.5)
    assert shown == {"first": ["A", "Aa"], "second": ["B", "Bb"]}


async def test_leaving_early_stops_nothing_and_the_same_id_takes_the_stream_up_again(
    streaming, autojump_clock
):
    async with streaming(["A", "b", "c", "end"]) as (stream, wait):
        left = stream("Go.", input_id="1")
        assert await anext(left) == "A"
        with pytest.raises(harness.ConfigError, match="read to its end"):
            _ = left.result
        await trio.sleep(1.5)
        assert [text async for text in stream("Go.", input_id="1")] == ["Ab", "Abc"]
        assert [text async for text in stream("Go.", input_id="1")] == ["Abc"]
        assert (await wait()).turns == 1


async def test_a_timeout_on_each_step_loses_nothing(streaming, autojump_clock):
    async with streaming(["A", "b", "end"]) as (stream, _):
        answer, shown = stream("Go."), []
        while None not in shown:
            with trio.move_on_after(0.3):
                shown.append(await anext(answer, None))
    assert (shown, answer.result.turns) == (["A", "Ab", None], 1)


def test_it_works_under_asyncio():
    attempts = [["Wrong", Failure("retryable", "reset", retry_after=0)], ["Ri", "ght", "end"]] * 2
    agent = harness.Agent(Typist(*attempts, pause=0.01), store=(store := harness.MemoryStore()))

    async def last(answer):
        return [text async for text in answer][-1], answer.result.text

    async def main():
        async with aio.open(agent) as session:
            assert await last(session.stream("Go.")) == ("Right", "Right")
        async with aio.Host(store, lambda _: agent) as host:
            assert await last(host.stream("s", "Go.")) == ("Right", "Right")

    asyncio.run(main())
