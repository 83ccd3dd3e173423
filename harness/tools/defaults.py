"""The tools that the command offers, by name."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from harness.errors import ConfigError
from harness.protocols import Tool
from harness.tools.bash import bash
from harness.tools.control import cancel, peek
from harness.tools.files import edit, view_image, write
from harness.tools.skills import Warn, find_skills, skill_tool


def _skills_if_any(workspace: Path, warn: Warn) -> Tool | None:
    return skill_tool(catalogue) if (catalogue := find_skills(workspace, warn)) else None


BUILT_IN: Mapping[str, Callable[[Path, Warn], Tool | None]] = {
    "Bash": lambda *_: bash(),
    "ViewImage": lambda *_: view_image(),
    "SkillUse": _skills_if_any,
    "Write": lambda *_: write(),
    "Edit": lambda *_: edit(),
    "Peek": lambda *_: peek(),
    "Cancel": lambda *_: cancel(),
}


def built_in_tools(workspace: Path, warn: Warn, names: Iterable[str] = BUILT_IN) -> list[Tool]:
    """Always in the table's order, so that the order and case of `names` do not change the prefix."""
    wanted = {name.strip().lower(): name for name in names if name.strip()}
    makers = [make for name, make in BUILT_IN.items() if wanted.pop(name.lower(), None)]
    if wanted:
        raise ConfigError(f"there is no tool {wanted.popitem()[1]!r}: choose from {', '.join(BUILT_IN)}")
    return [tool for make in makers if (tool := make(workspace, warn))]
