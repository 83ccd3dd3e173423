"""The `Bash` tool."""

from attrs import frozen

from harness.errors import ToolError
from harness.operations.shell import ShellExecutor
from harness.protocols import JsonObject, Tool, ToolSpec, Work
from harness.tools.simple import NeedsApproval, asks

MAX_TIMEOUT = 30 * 24 * 3600

_ARGUMENTS = {"command": {"type": "string"}, "timeout": {"type": "number"}, "background": {"type": "boolean"}}
# A tiny model is easily tipped into repeating its call: run `pytest -m live` after rewording a built-in tool.
_DESCRIPTION = (
    "Run a shell command. Each runs in a new shell in the workspace, without input. A server needs a "
    "trailing &. The timeout is in seconds. In the background, you carry on and the result comes later."
)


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
