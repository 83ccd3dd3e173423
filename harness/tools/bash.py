"""The `Bash` tool."""

import os
import shutil
from functools import cache

from attrs import frozen

from harness.errors import ToolError
from harness.primitives.outcomes import timed_out, unknown
from harness.primitives.process import run_process
from harness.protocols import Job, JsonObject, Outcome, Recovery, Text, Tool, ToolSpec, Work
from harness.tools.simple import NeedsApproval, asks

MAX_TIMEOUT = 30 * 24 * 3600

_ARGUMENTS = {"command": {"type": "string"}, "timeout": {"type": "number"}, "background": {"type": "boolean"}}
# A tiny model is easily tipped into repeating its call: run `pytest -m live` after rewording a built-in tool.
_DESCRIPTION = (
    "Run a shell command. Each runs in a new shell in the workspace, without input. A server needs a "
    "trailing &. The timeout is in seconds. In the background, you carry on and the result comes later."
)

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


@frozen
class Bash:
    needs_approval: NeedsApproval

    executor = ShellExecutor()
    spec = ToolSpec(
        "Bash", _DESCRIPTION, {"type": "object", "properties": _ARGUMENTS, "required": ["command"]}
    )

    def translate(self, arguments: JsonObject) -> Work:
        command, timeout, background = map(arguments.get, _ARGUMENTS)
        if extra := [name for name in arguments if name not in _ARGUMENTS]:
            raise ToolError(f"Bash takes command, timeout and background, not {extra[0]!r:.100}.")
        if not isinstance(command, str) or not command.strip():
            raise ToolError("command must be a string that is not blank.")
        if "\0" in command:
            raise ToolError("command holds a NUL character, which a shell cannot take.")
        if not isinstance(background, bool | None):
            raise ToolError("background must be true or false.")
        ask = asks(self.needs_approval, arguments, {"timeout": None, "background": False})
        return Work(arguments, bool(background), _seconds(timeout), needs_approval=ask)


def _seconds(timeout: object) -> float | None:
    if timeout is None:
        return None
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 <= timeout <= MAX_TIMEOUT:
        raise ToolError(f"timeout must be a number of seconds, at most {MAX_TIMEOUT}.")
    return timeout or None  # Small models fill every field, and write 0 for "no opinion".


def bash(*, needs_approval: NeedsApproval = False) -> Tool:
    """Shell commands that survive the harness. Without a sandbox they can do whatever its user can.

    `needs_approval` may be a function of the call's arguments.
    """
    return Bash(needs_approval)


@cache
def _bash() -> str:
    # A relative entry would let a file in the workspace stand in for the shell.
    path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    return shutil.which("bash", path=path) or "/bin/bash"
