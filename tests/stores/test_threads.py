import threading
from functools import partial

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from harness.stores.threads import THREADS, in_thread


async def test_each_of_many_jobs_gets_its_own_result_or_error():
    results, threads = {}, set()

    def work(number):
        threads.add(threading.get_ident())
        return 1000 // (number % 7)

    async def ask(number):
        try:
            results[number] = await in_thread(partial(work, number))
        except ZeroDivisionError:
            results[number] = None

    async with trio.open_nursery() as nursery:
        for number in range(1000):
            nursery.start_soon(ask, number)
    assert results == {n: 1000 // (n % 7) if n % 7 else None for n in range(1000)}
    assert threading.get_ident() not in threads


async def test_a_cancellation_waits_for_the_jobs_that_have_begun_and_withdraws_the_rest():
    go, ran, returned = threading.Event(), [], []

    async def ask():
        returned.append(await in_thread(lambda: ran.append(go.wait())))

    async with trio.open_nursery() as nursery:
        for _ in range(THREADS + 5):
            nursery.start_soon(ask)
        await wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
        go.set()
    assert len(ran) == len(returned) == THREADS
    assert await in_thread(int) == 0


async def test_a_job_past_the_limit_runs_once_a_thread_is_free():
    go, ran = threading.Event(), []
    async with trio.open_nursery() as nursery:
        for _ in range(THREADS):
            nursery.start_soon(in_thread, go.wait)
        await wait_all_tasks_blocked()
        nursery.start_soon(in_thread, lambda: ran.append(go.is_set()))
        await wait_all_tasks_blocked()
        go.set()
    assert ran == [True]


async def test_a_thread_that_cannot_start_fails_only_its_job(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(trio.lowlevel, "start_thread_soon", refuse)
        for _ in range(THREADS + 1):
            with pytest.raises(RuntimeError):
                await in_thread(int)
    assert await in_thread(int) == 0
