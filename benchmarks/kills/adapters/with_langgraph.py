# mypy: ignore-errors
"""LangChain's agent on LangGraph. Each call is a task, and each checkpoint is stored before the next step."""

import os
import subprocess

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver


def shell(command: str) -> str:
    """Run a shell command."""
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout


os.chdir(os.environ["CRASH_STATE"])
with SqliteSaver.from_conn_string("checkpoints.db") as saver:
    graph = create_agent(ChatOpenAI(model="gpt-5.5"), [shell], checkpointer=saver)
    config = {"configurable": {"thread_id": "s"}}
    message = None if saver.get(config) else {"messages": [("user", os.environ["CRASH_TASK"])]}
    graph.invoke(message, config, durability="sync")
