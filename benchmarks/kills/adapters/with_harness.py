"""The harness with its defaults. The argument picks the tool: `bash`, `function` or `idempotent`."""

import os
import subprocess
import sys

import harness


def shell(command: str) -> str:
    """Run a shell command."""
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout


os.chdir(state := os.environ["CRASH_STATE"])
os.environ["HARNESS_HOME"] = f"{state}/home"
tools = {"bash": harness.tools.bash(), "function": shell, "idempotent": harness.tool(idempotent=True)(shell)}
agent = harness.Agent(
    "openai/gpt-5.5", tools=[tools[sys.argv[1]]], store="log", sandbox=sys.argv[1] == "bash"
)
agent.run_sync(os.environ["CRASH_TASK"], session="s", input_id="task")
