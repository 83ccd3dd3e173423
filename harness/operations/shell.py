"""Runs a command in Bash."""

import os
import shutil
from functools import cache

from harness.primitives.outcomes import timed_out, unknown
from harness.primitives.process import run_process
from harness.protocols import Job, Outcome, Recovery, Text

# The command comes as input: an argument has a size limit, and `pkill -f NAME` would find it there.
_READ_AND_RUN = 'IFS= read -r -d "" __command; exec </dev/null; eval "$__command"'

_NOBODY_THERE = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
}


class ShellExecutor:
    """The state is `{"command": TEXT}`."""

    type = "shell"
    version = 1
    recovery: Recovery = "reattach"

    async def run(self, job: Job) -> Outcome:
        argv = [_bash(), "--norc", "-c", _READ_AND_RUN, "bash"]
        result = await run_process(job, argv, stdin=str(job.state["command"]).encode(), env=_NOBODY_THERE)
        output = (Text(result.output),) if result.output else ()
        match result.ending:
            case "exited" if result.code == 0:
                return Outcome("completed", output)
            case "exited":
                ending = f"exit code {result.code}" if result.code > 0 else f"killed by signal {-result.code}"
                return Outcome.of("failed", f"{result.output}\n[{ending}]".removeprefix("\n"))
            case "stopped":
                return Outcome("canceled", output)
            case "expired":
                return timed_out(job, output)
            case "unstarted":
                return Outcome.of("failed", f"Not run: {result.output}")
            case "lost":
                return unknown("it left no exit status, or was started on another machine or boot", output)


@cache
def _bash() -> str:
    # A relative entry would let a file in the workspace stand in for the shell.
    path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    return shutil.which("bash", path=path) or "/bin/bash"
