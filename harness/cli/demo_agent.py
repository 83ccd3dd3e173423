"""The agent process that the demo kills. Its arguments are a directory, and `begin` or `resume`."""

import sys
from pathlib import Path

import trio

import harness
from harness.protocols import AssistantItem, Request
from harness.testing.scripted import ScriptedModel, Step, call

SESSION = "demo"
QUESTION = "How is it going?"


def script(request: Request) -> Step:
    newest = request.items[-1].text
    if not any(isinstance(item, AssistantItem) for item in request.items):
        return [
            "I will run all three at once.",
            call("Bash", command="sleep 0.2; echo lint is clean"),
            call("Bash", command="sleep 0.4; echo tests pass"),
            call("Bash", command='echo $$ >> starts; sleep 6; echo "built by process $$"'),
        ]
    if built := [
        line for item in request.items for line in item.text.splitlines() if line.startswith("built")
    ]:
        return f"All done. The build says: {built[0]}"
    if newest == QUESTION:
        return "The build is still running. I will be woken when it ends."
    return "The quick checks are in. I will wait for the build."


async def main(directory: Path, phase: str) -> None:
    agent = harness.Agent(
        ScriptedModel(script), tools=[harness.tools.bash()], workspace=directory, store=directory / "sessions"
    )
    async with agent.open(SESSION) as session:
        if phase == "begin":
            await session.send("Lint, test and build the project.")
            while session.snapshot.turns < 2:
                await trio.sleep(0.5)
            await session.send(QUESTION)


if __name__ == "__main__":
    trio.run(main, Path(sys.argv[1]), sys.argv[2])
