# mypy: ignore-errors
"""pydantic-ai-harness in a DBOS workflow, with the shell tool whose commands outlive the process."""

from dbos import DBOS
from on_dbos import finish
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai_harness import Shell

shell = Shell(working_dir=".", tools=["shell"], default_timeout=270)
agent = Agent("openai:gpt-5.5", name="agent", capabilities=[shell, DBOSDurability()])


@DBOS.workflow()
async def work(task: str) -> str:
    return (await agent.run(task)).output


finish(work)
