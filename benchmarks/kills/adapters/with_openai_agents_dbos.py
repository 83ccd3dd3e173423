# mypy: ignore-errors
"""openai-agents in a DBOS workflow. Each model request and each call is a step."""

from agents import Agent, function_tool, set_tracing_disabled
from dbos import DBOS
from dbos_openai_agents import DBOSRunner
from on_dbos import finish, shell

set_tracing_disabled(True)
agent = Agent("agent", model="gpt-5.5", tools=[function_tool(shell)])


@DBOS.workflow()
async def work(task: str) -> str:
    return (await DBOSRunner.run(agent, task, max_turns=100)).final_output


finish(work)
