# mypy: ignore-errors
"""pydantic-ai in a DBOS workflow. Each model request and each call is a step."""

from dbos import DBOS
from on_dbos import finish, shell
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability

agent = Agent("openai:gpt-5.5", name="agent", tools=[shell], capabilities=[DBOSDurability()])


@DBOS.workflow()
async def work(task: str) -> str:
    return (await agent.run(task)).output


finish(work)
