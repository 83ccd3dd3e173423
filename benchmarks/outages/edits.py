"""Eight edits and `ruff format` in one reply, while other processes keep every core busy."""

import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import trio

import harness
from harness.testing import ScriptedModel, call

EDITS = 8
BEFORE = "".join(f"def f{n}( a,b ):\n  return  {{ 'old{n}':a+b }}\n" for n in range(EDITS))
AFTER = "\n\n".join(f'def f{n}(a, b):\n    return {{"new{n}": a + b}}\n' for n in range(EDITS))
FORMAT = shlex.join([sys.executable, "-m", "ruff", "format", "--isolated", "--no-cache", "a.py"])


async def is_right(folder: Path) -> bool:
    """Each edit matches only the unformatted text, so it fails if the formatter overtakes it."""
    folder.mkdir()
    (folder / "a.py").write_text(BEFORE)
    calls = [call("Edit", path="a.py", old=f"{{ 'old{n}'", new=f"{{ 'new{n}'") for n in range(EDITS)]
    replies = [[*calls, call("Bash", command=FORMAT)]]
    model = ScriptedModel(lambda request: replies.pop() if replies else "Done.")
    tools = [harness.tools.edit(), harness.tools.bash()]
    result = await harness.Agent(model, tools=tools, workspace=folder, store=folder / "log").run("Go.")
    saved = sum(item.text.count("Saved a.py.") for item in model.requests[-1].items)
    return (result.status, saved, (folder / "a.py").read_text()) == ("done", EDITS, AFTER)


async def measure(folder: Path, runs: int, load: int) -> tuple[dict[str, int], dict[str, int]]:
    """Return what was done, and the breaches."""
    limit, right = trio.CapacityLimiter(4), list[bool]()

    async def run(number: int) -> None:
        async with limit:
            right.append(await is_right(folder / str(number)))

    with ExitStack() as stack:
        for _ in range(load):
            stack.callback(
                stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"])).kill
            )
        async with trio.open_nursery() as nursery:
            for number in range(runs):
                nursery.start_soon(run, number)
    return {"runs": len(right)}, {"runs with a wrong file": right.count(False)}
