# mypy: ignore-errors
"""openai-agents, with its SQLite session and no tracing."""

import asyncio

from agents import (
    Agent,
    Runner,
    SQLiteSession,
    function_tool,
    set_default_openai_client,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

from benchmarks.overhead.programs.common import MODEL, NO_LIMIT, Job, fetch, given, measured, shell


async def converse(agent: Agent, job: Job, number: int) -> None:
    options = {"session": SQLiteSession(f"s{number}", "state/sessions.db"), "max_turns": NO_LIMIT}
    if job.stream:
        async for _ in Runner.run_streamed(agent, job.prompt, **options).stream_events():
            pass
    else:
        await Runner.run(agent, job.prompt, **options)


async def main(job: Job) -> None:
    set_tracing_disabled(True)
    set_default_openai_client(AsyncOpenAI(timeout=NO_LIMIT), use_for_tracing=False)
    agent = Agent("agent", model=MODEL, tools=[function_tool(shell if job.shell else fetch)])
    with measured():
        await asyncio.gather(*(converse(agent, job, number) for number in range(job.sessions)))


asyncio.run(main(given()))
