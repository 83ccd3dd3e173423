"""A coding agent with the built-in tools: it runs a failing check, edits the file, and checks again.

The edit waits for approval, which this program gives after printing it.
"""

import shlex
import sys
import tempfile
from pathlib import Path

import trio

import harness
from harness.testing import ScriptedModel, call

CHECK = f"{shlex.quote(sys.executable)} -B -c 'from area import area; assert area(2, 3) == 6; print(\"ok\")'"

model = ScriptedModel(
    [
        call("Bash", command=CHECK),
        call("Edit", path="area.py", old="width + height", new="width * height"),
        call("Bash", command=CHECK),
        "area() added its arguments. It now multiplies them.",
    ]
)


async def main(workspace: Path) -> None:
    (workspace / "area.py").write_text("def area(width, height):\n    return width + height\n")
    tools = [harness.tools.bash(), harness.tools.edit(needs_approval=True)]
    agent = harness.Agent(model, tools=tools, workspace=workspace, store=workspace / "sessions")

    async with agent.open() as session:
        await session.send("The check fails. Fix it.")
        while (result := await session.wait()).status == "needs_approval":
            for pending in result.approvals:
                print("Approving", pending.tool, pending.arguments)
                await session.approve(pending.id)
    print(result.text)

    _, before, _, after = (request.items[-1].text for request in model.requests)
    assert "AssertionError" in before
    assert after == "ok"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        trio.run(main, Path(directory))
