# mypy: ignore-errors
"""openai-agents alone, with its SQLite session."""

import asyncio
import os
import subprocess

from agents import Agent, Runner, SQLiteSession, function_tool, set_tracing_disabled


@function_tool
def shell(command: str) -> str:
    """Run a shell command."""
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout


async def main() -> None:
    session = SQLiteSession("s", "sessions.db")
    message = [] if await session.get_items() else os.environ["CRASH_TASK"]
    await Runner.run(Agent("agent", model="gpt-5.5", tools=[shell]), message, session=session, max_turns=100)


os.chdir(os.environ["CRASH_STATE"])
set_tracing_disabled(True)
asyncio.run(main())
