import threading

import pytest
import trio
import trio.testing

from harness.primitives import compute


async def test_it_returns_or_raises_from_another_thread():
    assert await compute(divmod, 7, 2) == (3, 1)
    assert await compute(threading.get_ident) != threading.get_ident()
    with pytest.raises(ZeroDivisionError):
        await compute(divmod, 7, 0)


async def test_a_backlog_takes_no_thread_from_the_store_and_a_cancel_does_not_wait():
    release = threading.Event()
    try:
        with trio.fail_after(30):
            async with trio.open_nursery() as nursery:
                for _ in range(100):
                    nursery.start_soon(compute, release.wait, 60)
                await trio.testing.wait_all_tasks_blocked()
                assert trio.to_thread.current_default_thread_limiter().borrowed_tokens == 0
                nursery.cancel_scope.cancel()
            await trio.lowlevel.checkpoint()
    finally:
        release.set()
