"""The `Bash` tool and its executor."""

import os
import re
import shutil
from functools import cache
from typing import assert_never

from attrs import evolve

from harness.core import prompts
from harness.errors import ToolError
from harness.primitives import run_process, timeout_outcome, unknown_outcome
from harness.protocols import Job, JsonObject, Outcome, Text, Tool, ToolSpec, Work
from harness.records.classes import frozen
from harness.records.sandbox import Sandbox
from harness.tools import serving
from harness.tools.confined import OUTSIDE, ConfinedBash, with_explanation
from harness.tools.files import LANE
from harness.tools.simple import NeedsApproval, SimpleExecutor, asks, flag

MAX_TIMEOUT = 30 * 24 * 3600

_ARGUMENTS = {
    "command": {"type": "string"},
    "timeout": {"type": "number"},
    "background": {"type": "boolean"},
    "server": {"type": "boolean"},
    "ready": {"type": "string"},
}
# A rewording can make a small model repeat its call, so run `pytest -m live` after changing a built-in tool.
_DESCRIPTION = (
    "Run a shell command. Each runs in a new shell in the workspace, without input. Those of one reply run "
    "at the same time, so join dependent steps with &&. The timeout is in seconds. In the background, you "
    "carry on and the result comes later. Set server for a command that keeps running: the result comes once "
    "it prints the ready text (not a regex), and it stays up."
)

# The command is passed on stdin, because arguments have a size limit and `pkill -f NAME` would match them.
_READ_AND_RUN = 'IFS= read -r -d "" __command; exec </dev/null; eval "$__command"'

_NON_INTERACTIVE_ENV = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
}


async def _run_shell(job: Job) -> Outcome:
    if job.state.get("watch"):
        return await serving.watch_server(job, _run_command)
    if job.operation.server:
        ready, timeout = str(job.state.get("ready") or "").strip(), _seconds(job.state.get("timeout"))
        return await serving.start_server(job, _run_command, ready, timeout)
    return await _run_command(job)


async def _run_command(job: Job) -> Outcome:
    """Run a command in Bash. The operation's state is `{"command": TEXT}`."""
    argv = [_bash(), "--norc", "-c", _READ_AND_RUN, "bash"]
    sandbox = None if job.state.get(OUTSIDE) is True else job.session.sandbox
    command = str(job.state["command"]).encode()
    result = await run_process(job, argv, stdin=command, env=_NON_INTERACTIVE_ENV, confined=bool(sandbox))
    if sandbox:
        result = evolve(result, output=with_explanation(result.output, sandbox))
    if result.left_running:
        note = prompts.left_running(kept=job.session.settings.keep_background)
        result = evolve(result, output=f"{result.output}\n{note}".removeprefix("\n"))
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
            return timeout_outcome(job, output)
        case "unstarted":
            return Outcome.of("failed", f"Not run: {result.output}")
        case "lost":
            return unknown_outcome(
                "it left no exit status, or was started on another machine or boot", output
            )
        case _:
            assert_never(result.ending)


@frozen
class Bash:
    """Checks a `Bash` call's arguments and turns them into work."""

    needs_approval: NeedsApproval

    executor = SimpleExecutor("shell", "reattach", _run_shell)
    spec = ToolSpec(
        "Bash", _DESCRIPTION, {"type": "object", "properties": _ARGUMENTS, "required": ["command"]}
    )

    def confined(self, sandbox: Sandbox, *, enforced: bool) -> Tool:
        return ConfinedBash(self, sandbox, enforced)

    def translate(self, arguments: JsonObject) -> Work:
        arguments = {name: value for name, value in arguments.items() if name != OUTSIDE}
        command = arguments.get("command")
        # Models that were trained on other harnesses add a description, which changes nothing.
        if extra := [name for name in arguments if name not in (*_ARGUMENTS, "description")]:
            raise ToolError(f"Bash takes {', '.join(_ARGUMENTS)}, not {extra[0]!r:.100}.")
        if not isinstance(command, str) or not command.strip():
            raise ToolError("command must be a string that is not blank.")
        if "\0" in command:
            raise ToolError("command holds a NUL character, which a shell cannot take.")
        timeout, background = _seconds(arguments.get("timeout")), flag(arguments, "background")
        given, server = (
            {"command": command, "timeout": timeout, "background": background},
            _is_server(arguments),
        )
        ask = asks(self.needs_approval, given | ({"server": True} if server else {}))
        if server:  # Its own timeout only limits the wait until it is ready.
            return Work(arguments, False, serving.LIFETIME, needs_approval=ask, after=LANE, server=True)
        return Work(arguments, background, timeout, needs_approval=ask, after=LANE)


def _is_server(arguments: JsonObject) -> bool:
    ready = arguments.get("ready")
    if not (ready is None or (isinstance(ready, str) and len(ready) <= serving.MAX_READY)):
        raise ToolError(
            f"ready must be a text that the server prints, of at most {serving.MAX_READY} characters."
        )
    return bool(ready and ready.strip()) if arguments.get("server") is None else flag(arguments, "server")


def _seconds(timeout: object) -> float | None:
    if timeout is None:
        return None
    if isinstance(timeout, str) and re.fullmatch(r"[0-9]+(\.[0-9]+)?", timeout):
        timeout = float(timeout)
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 <= timeout <= MAX_TIMEOUT:
        raise ToolError(f"timeout must be a number of seconds, at most {MAX_TIMEOUT}.")
    return timeout or None  # Small models fill every field, and write 0 to mean the default.


def bash(*, needs_approval: NeedsApproval = False) -> Tool:
    """Make the `Bash` tool, which runs shell commands in the workspace.

    A command runs at most once, and keeps running if the harness exits. Without `Agent(sandbox=)`, it can do
    anything that the harness's user can.

    Args:
        needs_approval: Whether each call waits for approval. This may be a function of the call's arguments,
            given as a dict with the defaults filled in.
    """
    return Bash(needs_approval)


@cache
def _bash() -> str:
    # A relative PATH entry would let a file in the workspace replace the shell.
    path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    return shutil.which("bash", path=path) or "/bin/bash"
