"""What a person sees at an approval, and which later calls the answer "always" covers."""

import json
import os
import re
from pathlib import Path

from rich.text import Text

from harness.cli.diffs import COLOURS, diff_of
from harness.cli.reports import approval_line
from harness.cli.terminal import printable
from harness.core.results import PendingCall
from harness.tools.confined import OUTSIDE

_CHECK = re.compile(
    r"(pytest|python3? -m pytest|mypy|ruff check|go test|cargo test|npm test|git (?:status|diff|log|show))"
    r"(?: +(?:-[qvxs]+|(?:\./)?\w[\w/:-]*(?:\.\w[\w/:-]*)*|\.|\./\.\.\.))*",
    re.ASCII,
)
"""A test or a look at Git, with relative paths and harmless switches. Other options can start programs."""


def kind_of(call: PendingCall, workspace: Path | None) -> str:
    """Describe the calls that are like `call`. Two calls are of one kind if their descriptions are equal.

    `workspace` is `None` if the files are on another machine.
    """
    arguments = dict(call.arguments)
    match call.tool, arguments:
        case "Bash", {"command": str(command)}:
            if not _leaves_sandbox(call) and (check := _CHECK.fullmatch(command)):
                return f"{check[1]}, with any relative paths"
            arguments.pop("timeout", None)
            arguments.pop("description", None)
        case ("Write" | "Edit" | "Read" | "ViewImage", {"path": str(path)}) if workspace and path[:1] != "~":
            root, file = Path(os.path.realpath(workspace)), Path(os.path.realpath(workspace / path))
            # Hidden files, such as Git's hooks, can start programs or hold secrets.
            if file.is_relative_to(root) and not any(p[0] == "." for p in file.relative_to(root).parts):
                return f"{call.tool} of any file in the workspace that is not hidden"
            return f"{call.tool} of {str(file)!r}"
    return f"exactly {call.tool} {json.dumps(arguments, ensure_ascii=False, sort_keys=True)}"


def question(call: PendingCall, workspace: Path | None) -> list[Text]:
    """Show all that a call would do, and what "always" would allow."""
    if diff := diff_of(call.tool, json.dumps(call.arguments), workspace):
        lines = [Text(f"? {call.id} {call.tool} {diff.title}", "bold yellow"), *coloured(diff.lines)]
    else:
        lines = [Text(approval_line(call), "bold yellow")]
    if _leaves_sandbox(call):
        lines.append(Text("  It would run outside the sandbox.", "bold red"))
    kind = kind_of(call, workspace)
    covered = "exactly this call" if kind.startswith("exactly ") else printable(kind)
    return [*lines, Text(f"  'always' allows, until you leave: {covered}", "yellow")]


def coloured(lines: list[str]) -> list[Text]:
    """Indent and colour the lines of a diff."""
    return [Text(f"    {line}", COLOURS.get(line[:1], "dim"), overflow="fold") for line in lines]


def _leaves_sandbox(call: PendingCall) -> bool:
    return call.tool == "Bash" and call.arguments.get(OUTSIDE) not in (None, False, "false")
