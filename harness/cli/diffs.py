"""Shows a call of `Edit` or `Write` as a diff."""

import difflib
import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from harness.cli.terminal import printable
from harness.core.arguments import parse_arguments
from harness.errors import ToolError
from harness.records.classes import frozen

COLOURS = {"+": "green", "-": "red", "@": "cyan"}
"""By a line's first character."""
MAX_COMPARED_LINES = 2000
"""Comparing takes quadratic time, so a longer text is shown as removed and added whole."""
MAX_COMPARED_BYTES = 2**20


@frozen
class Diff:
    """A file's change. The title and the lines are printable, and none holds a newline."""

    title: str
    lines: list[str]


def diff_of(tool: str, arguments: str, workspace: Path | None = None) -> Diff | None:
    """Return a call's diff, if it has one. With `workspace`, a `Write` is compared with the file there."""
    try:
        given = dict(parse_arguments(arguments)) if tool in ("Edit", "Write") else {}
    except ToolError:
        return None
    match tool, given:
        case "Edit", {"path": str(path), "old": str(old), "new": str(new), **rest} if set(rest) <= {"all"}:
            remark = "" if rest.get("all") in (None, False) else " (every match)"
        case "Write", {"path": str(path), "content": str(new), **rest} if not rest:
            old = _content(workspace / os.path.expanduser(path)) if workspace else ""
            remark = "" if old else " (the whole file)"
        case _:
            return None
    title = printable(path).replace("\n", "\\n") + remark
    return Diff(title, _compare(printable(old), printable(new), numbered=tool == "Write"))


def _content(file: Path) -> str:
    with suppress(OSError, ValueError):
        if file.is_file() and file.stat().st_size <= MAX_COMPARED_BYTES:
            return file.read_text("utf-8-sig")
    return ""


def _compare(old: str, new: str, *, numbered: bool) -> list[str]:
    if old[-1:] in ("", "\n") and new[-1:] in ("", "\n"):
        before, after = old.split("\n")[:-1], new.split("\n")[:-1]
    else:
        before, after = (text.split("\n") if text else [] for text in (old, new))
    if not before or max(len(before), len(after)) > MAX_COMPARED_LINES:
        return [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    lines = list(islice(difflib.unified_diff(before, after, lineterm=""), 2, None))
    # An edit's line numbers would count from the start of its text, and not of the file.
    return lines if numbered else ["@@" if line.startswith("@") else line for line in lines[1:]]
