"""The table of built-in tools. The command and the worker both take their tools from it."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from harness.errors import ConfigError
from harness.protocols import Tool
from harness.records.classes import frozen
from harness.tools.bash import bash
from harness.tools.control import cancel, peek
from harness.tools.files import edit, view_image, write
from harness.tools.reading import read
from harness.tools.skills import Warn, skill_tool, skills_in_reach


def _skills_if_any(workspace: Path, warn: Warn) -> Tool | None:
    return skill_tool(catalogue) if (catalogue := skills_in_reach(workspace, warn)) else None


@frozen
class BuiltIn:
    """How to make one built-in tool."""

    make: Callable[[Path, Warn], Tool | None]
    """Takes the workspace and a function for warnings. Returns `None` if the tool has no use there."""
    in_workspace: bool = False
    """Whether the tool runs where the workspace is, and so on the worker if there is one."""


BUILT_IN: Mapping[str, BuiltIn] = {
    "Bash": BuiltIn(lambda *_: bash(), in_workspace=True),
    "Read": BuiltIn(lambda *_: read(), in_workspace=True),
    "ViewImage": BuiltIn(lambda *_: view_image(), in_workspace=True),
    "SkillUse": BuiltIn(_skills_if_any),  # Skills load in the harness, which read their catalogue.
    "Write": BuiltIn(lambda *_: write(), in_workspace=True),
    "Edit": BuiltIn(lambda *_: edit(), in_workspace=True),
    "Peek": BuiltIn(lambda *_: peek()),
    "Cancel": BuiltIn(lambda *_: cancel()),
}
"""The built-in tools, by the name that the model calls."""


def built_in_tools(workspace: Path, warn: Warn, names: Iterable[str] = BUILT_IN) -> list[Tool]:
    """Make built-in tools by name.

    Args:
        workspace: The directory to search for skills.
        warn: Called with a message for each skill that is skipped.
        names: The tools to make, in any order and letter case. Blank names are ignored.

    Returns:
        The tools, always in the table's order, so that the prompt's cached prefix stays the same.

    Raises:
        ConfigError: If a name is unknown.
    """
    wanted = {name.strip().lower(): name for name in names if name.strip()}
    entries = [entry for name, entry in BUILT_IN.items() if wanted.pop(name.lower(), None)]
    if wanted:
        raise ConfigError(f"there is no tool {wanted.popitem()[1]!r}: choose from {', '.join(BUILT_IN)}")
    return [tool for entry in entries if (tool := entry.make(workspace, warn))]


def workspace_tools() -> list[Tool]:
    """Make the tools that run where the workspace is. These are the tools that a worker serves."""
    names = [name for name, entry in BUILT_IN.items() if entry.in_workspace]
    return built_in_tools(Path(), lambda _: None, names)
