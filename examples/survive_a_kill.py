"""Kill an agent's process during a build, then resume the session and collect the build's result.

The script runs itself as a child process, and kills that child with SIGKILL.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
from harness.protocols import Request, ToolCall
from harness.testing import ScriptedModel, call

BUILD = "echo started >> builds; until [ -e killed ]; do sleep 0.1; done; echo 'build passed'"


def script(request: Request) -> ToolCall | str:
    """Stands in for a real model. A function, unlike a list, gives the right reply in a new process too."""
    if len(request.items) == 1:
        return call("Bash", command=BUILD, timeout=120)
    return f"The build said: {request.items[-1].text}"


model = ScriptedModel(script)


def build() -> harness.Result:
    """The input id makes this safe to repeat: a second call resumes the work instead of asking again."""
    agent = harness.Agent(model, tools=[harness.tools.bash()], store="sessions")
    return agent.run_sync("Build it.", session="build", input_id="m1")


def main() -> None:
    with subprocess.Popen([sys.executable, __file__, "child"]) as child:
        while not Path("builds").exists():
            assert child.poll() is None, "the child ended before its build started"
            time.sleep(0.05)
        child.kill()
    Path("killed").touch()

    print(build().text)
    assert [request.items[-1].text for request in model.requests] == ["build passed"]
    assert Path("builds").read_text() == "started\n"


if __name__ == "__main__":
    if sys.argv[1:] == ["child"]:
        build()
    else:
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)
            main()
