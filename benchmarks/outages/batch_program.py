"""A batch as people write it, in three styles. It prints its answers as JSON."""

import asyncio
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import trio

import harness
from harness.protocols import Request, ToolCall
from harness.testing import ScriptedModel, call

STYLE, SESSIONS = sys.argv[1], int(sys.argv[2])


def note(number: int) -> float:
    with open("calls", "a") as file:
        print(number, file=file)
    return number % 7 / 10


@harness.tool(idempotent=True)
def square(number: int) -> int:
    time.sleep(note(number))
    return number**2


@harness.tool(idempotent=True)
async def square_later(number: int) -> int:
    await (asyncio.sleep if STYLE == "asyncio" else trio.sleep)(note(number))
    return number**2


def reply(request: Request) -> str | ToolCall:
    """Call a tool once, then repeat whatever it said: a cancelled call gives a wrong answer."""
    if not any(isinstance(part, ToolCall) for item in request.items for part in item.content):
        number = int(request.items[0].text)
        return call("square" if number % 2 else "square_later", number=number)
    return " ".join(item.text for item in request.items[2:] if item.text)


agent = harness.Agent(ScriptedModel(reply, delay=0.05), tools=[square, square_later], store="log")


def job(number: int) -> dict[str, Any]:
    return {"prompt": str(number), "session": f"s{number}", "input_id": "job"}


async def on_trio() -> list[harness.Result]:
    results = {}

    async def run(number: int) -> None:
        results[number] = await agent.run(**job(number))

    async with trio.open_nursery() as nursery:
        for number in range(SESSIONS):
            nursery.start_soon(run, number)
    return [results[number] for number in range(SESSIONS)]


def in_threads() -> list[harness.Result]:
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(lambda number: agent.run_sync(**job(number)), range(SESSIONS)))


async def on_asyncio() -> list[harness.Result]:
    return await asyncio.gather(*(harness.aio.run(agent, **job(number)) for number in range(SESSIONS)))


if __name__ == "__main__":
    styles = {
        "trio": lambda: trio.run(on_trio),
        "threads": in_threads,
        "asyncio": lambda: asyncio.run(on_asyncio()),
    }
    print(json.dumps([result.text if result.status == "done" else None for result in styles[STYLE]()]))
