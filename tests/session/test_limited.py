"""A limit on concurrent requests, which all sessions of a model share."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import harness
from harness import aio
from harness.protocols import Failure
from harness.testing import ScriptedModel, call


def agent_of(model, **more):
    return harness.Agent(model, store=harness.MemoryStore(), **more)


async def run_all(model, count, **more):
    """Start a session of a new agent every 10 ms."""
    async with trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(agent_of(model, **more).run, str(number))
            await trio.sleep(0.01)


class Server(ScriptedModel):
    def __init__(self, faults=(), seconds=1):
        super().__init__(self.answer)
        self.faults, self.seconds, self.starts, self.now, self.most = list(faults), seconds, [], 0, 0
        self.lock = threading.Lock()

    async def answer(self, request):
        with self.lock:
            self.starts.append(round(trio.current_time(), 1))
            self.now += 1
            self.most = max(self.most, self.now)
            fault = self.faults.pop(0) if self.faults else None
        try:
            await trio.sleep(self.seconds)
        finally:
            with self.lock:
                self.now -= 1
        return fault or "Done."


async def test_requests_go_in_order_and_never_exceed_the_limit(autojump_clock):
    await run_all(harness.LimitedModel(server := Server(), 3), 20)
    assert [each.items[0].text for each in server.requests] == [str(number) for number in range(20)]
    assert server.most == 3


async def test_all_sessions_obey_one_retry_after(autojump_clock):
    server = Server([Failure("retryable", "HTTP 429", retry_after=40, rate_limited=True)])
    await run_all(harness.LimitedModel(server, 2), 4)
    assert server.starts == [0, 0, 41, 41, 42]


async def test_a_pause_without_retry_after_doubles_once_for_requests_refused_together(autojump_clock):
    server = Server([Failure("retryable", "HTTP 429", rate_limited=True)] * 6)
    await run_all(harness.LimitedModel(server, 2), 8)
    assert server.starts[:8] == [0, 0, 1.5, 1.5, 3.5, 3.5, 6.5, 6.5]


async def test_a_very_long_retry_after_parks_every_session_without_asking_again(autojump_clock):
    model = harness.LimitedModel(server := Server([Failure("retryable", "HTTP 429", retry_after=3600)]), 1)
    for _ in range(3):
        with pytest.raises(harness.ModelError, match="429") as caught:
            await agent_of(model).run("Hi")
        assert caught.value.transient
    await trio.sleep(3600)
    await agent_of(model).run("Hi")
    assert len(server.requests) == 2


@pytest.mark.parametrize(("retry_after", "seconds"), [(120, 1), (None, 600)])
async def test_waiters_leave_for_their_fallback_when_the_model_is_down(autojump_clock, retry_after, seconds):
    server, other = Server([Failure("retryable", "busy", retry_after)] * 99, seconds), Server()
    other.name = "other"
    await run_all(harness.LimitedModel(server, 2), 20, fallbacks=[other])
    assert (len(server.requests), len(other.requests)) == (2, 20)
    assert trio.current_time() < seconds + 2


async def test_time_in_the_queue_does_not_use_up_the_retry_timeout(autojump_clock):
    async def answer(request):
        if request.items[0].text == "0":
            await trio.sleep(1000)
        return Failure("retryable", "HTTP 500") if 1 < len(server.requests) < 10 else "Done."

    await run_all(harness.LimitedModel(server := ScriptedModel(answer), 1), 2)
    assert len(server.requests) == 10


async def test_a_subagent_shares_a_single_slot_with_its_parent(autojump_clock):
    server = ScriptedModel([[call("helper", task="a"), call("helper", task="b")], "x", "x", "Done."])
    model = harness.LimitedModel(server, 1)
    await agent_of(model, tools=[agent_of(model).as_tool("helper", "Helps.")]).run("Hi")
    assert [item.text for item in server.requests[-1].items[-2:]] == ["x", "x"]


@pytest.mark.parametrize("patience", [0.5, 1, 1.5])
async def test_cancelled_waiters_and_holders_give_their_slots_back(autojump_clock, patience):
    model = harness.LimitedModel(server := Server(), 2)
    with trio.move_on_after(patience):
        await run_all(model, 9)
    server.most = 0
    await run_all(model, 5)
    assert server.most == 2


async def test_the_limit_holds_behind_a_wrapper(autojump_clock):
    class Wrapper:
        name, respond = "wrapped", harness.LimitedModel(server := Server(), 2).respond

    await run_all(Wrapper(), 5)
    assert Wrapper.server.most == 2


def test_threads_trio_runs_and_asyncio_share_one_limit():
    model = harness.LimitedModel(server := Server(seconds=0.03), 2)

    async def on_asyncio():
        await asyncio.gather(*(aio.run(agent_of(model), "Hi") for _ in range(5)))

    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(trio.run, run_all, model, 5) for _ in range(2)]
        for job in [*jobs, pool.submit(asyncio.run, on_asyncio())]:
            job.result()
    assert len(server.requests) == 15
    assert server.most <= 2


@pytest.mark.parametrize("limit", [0, -1, 1.5, True, "3"])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(harness.ConfigError, match="max_concurrent"):
        harness.LimitedModel(Server(), limit)
