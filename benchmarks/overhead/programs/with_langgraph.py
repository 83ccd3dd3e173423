# mypy: ignore-errors
"""LangGraph's prebuilt agent, with a SQLite checkpoint before each step."""

import asyncio

from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.prebuilt import create_react_agent

from benchmarks.overhead.programs.common import MODEL, NO_LIMIT, Job, fetch, given, measured, shell


async def converse(graph, job: Job, number: int) -> None:
    config = {"configurable": {"thread_id": f"s{number}"}, "recursion_limit": NO_LIMIT}
    message = None if job.resume else {"messages": [("user", job.prompt)]}
    if job.stream:
        async for _ in graph.astream(message, config, durability="sync", stream_mode="messages"):
            pass
    else:
        await graph.ainvoke(message, config, durability="sync")


async def main(job: Job) -> None:
    model = ChatOpenAI(
        model=MODEL, use_responses_api=False, timeout=NO_LIMIT
    )  # LangGraph has less overhead on Chat Completions.
    async with AsyncSqliteSaver.from_conn_string("state/checkpoints.db") as saver:
        graph = create_react_agent(model, [shell if job.shell else fetch], checkpointer=saver)
        with measured():
            await asyncio.gather(*(converse(graph, job, number) for number in range(job.sessions)))


asyncio.run(main(given()))
