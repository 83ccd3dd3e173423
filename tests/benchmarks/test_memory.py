import mmap
import os

from benchmarks.memory import resident

SIZE = 100 * 10**6


async def test_a_spike_that_is_over_does_not_count():
    with mmap.mmap(-1, SIZE) as block:
        block.write(b"x" * SIZE)
        during = await resident(os.getpid())
    assert during - await resident(os.getpid()) > SIZE / 2
