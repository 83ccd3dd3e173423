"""Task folders and scripted agents for evaluations."""

import harness
from harness.testing import ScriptedModel, call
from harness.tools import bash, read

WANTS_42 = '[ "$(cat answer)" = 42 ]'


def task(root, name="a", test=WANTS_42, instruction="Write 42.", **files):
    """Write a task. In the names of `files`, `__` stands for a slash and `_` for a dot."""
    named = {key.replace("__", "/").replace("_", "."): text for key, text in files.items()}
    for path, text in {"instruction.md": instruction, "tests/test.sh": test, **named}.items():
        (root / name / path).parent.mkdir(parents=True, exist_ok=True)
        (root / name / path).write_bytes(text.encode())
    return root / name


def steps(*replies):
    """A script that any number of sessions can share. A text is a command, and the last reply is "Done."."""

    def script(request):
        turn = sum(type(item).__name__ == "AssistantItem" for item in request.items)
        if turn >= len(replies):
            return "Done."
        return call("Bash", command=replies[turn]) if isinstance(replies[turn], str) else replies[turn]

    return script


def agent(script, instructions="", **settings):
    model = script if hasattr(script, "respond") else ScriptedModel(script)
    settings = harness.Settings(**{"max_attempts": 1, "grace": 600, **settings})
    return harness.Agent(model, tools=[bash(), read()], instructions=instructions, settings=settings)


def outcomes(report):
    return {(each.configuration, each.task): each.outcome for each in report.trials}
