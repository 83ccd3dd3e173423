"""How much memory a process holds."""

import trio


async def resident(pid: int) -> int:
    """Bytes resident now. A peak would hide growth below any earlier spike, such as compiling a module."""
    listing = await trio.run_process(["ps", "-o", "rss=", "-p", str(pid)], capture_stdout=True)
    return int(listing.stdout) * 1024
