"""What a workspace tells the model: its skills and its `AGENTS.md`. Both are only ever read, never run."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import frozen

from harness.errors import ToolError
from harness.protocols import Job, JsonObject, Outcome, Recovery, Tool, Work
from harness.records.text import count_tokens
from harness.tools.simple import SimpleTool
from harness.tools.skill_files import read_markdown, read_skill

FOLDERS = (".harness/skills", ".agents/skills")
"""Of two skills with one name, the earlier wins."""
MAX_SKILLS = 500
MAX_DESCRIPTION = 1024

Warn: TypeAlias = Callable[[str], None]
Catalogue: TypeAlias = Mapping[str, tuple[str, Path]]
"""Each skill's description and file, by its name."""


def skills(workspace: str | os.PathLike[str] = ".") -> Tool:
    """Lets the model load the skills that are now in `.harness/skills/` and `.agents/skills/`.

    One that cannot be read is left out, and named with the reason in a warning.
    """
    problems: list[str] = []
    catalogue = find_skills(Path(workspace), problems.append)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return skill_tool(catalogue)


def skill_tool(catalogue: Catalogue) -> Tool:
    def plan(arguments: JsonObject) -> Work:
        if arguments["name"] not in catalogue:
            known = ", ".join(catalogue) or "none"
            raise ToolError(f"There is no skill {arguments['name']!r:.100}. The skills are: {known}.")
        return Work(arguments)

    lines = "\n".join(f"- {name}: {description}" for name, (description, _) in catalogue.items())
    description = f"Load a skill's instructions before a task that it covers. The skills:\n{lines or 'none'}"
    executor = SkillExecutor({name: path for name, (_, path) in catalogue.items()})
    return SimpleTool("SkillUse", description, {"name": str}, executor, plan)


@frozen
class SkillExecutor:
    files: Mapping[str, Path]

    type = "skill"
    version = 1

    @property
    def recovery(self) -> Recovery:
        return "repeat"

    async def run(self, job: Job) -> Outcome:
        name, workspace = str(job.state["name"]), job.session.workspace
        if (path := self.files.get(name)) is None:
            raise ToolError(f"The skill {name} is no longer there.")
        try:
            skill = await trio.to_thread.run_sync(read_skill, path, abandon_on_cancel=True)
        except ValueError as error:
            raise ToolError(f"Cannot load the skill {name}: {error}.") from error
        # Relative where it can be, so that it also holds on a worker.
        folder = path.parent.relative_to(workspace) if path.is_relative_to(workspace) else path.parent
        opening = f"Paths in this skill start at {folder}/"
        if count_tokens(skill.body) > job.session.settings.max_result_tokens:
            opening += f", where {path.name} holds what is left out below"
        return Outcome.of("completed", f"{opening}\n\n{skill.body}")


def find_skills(workspace: Path, warn: Warn) -> Catalogue:
    found: dict[str, tuple[str, Path]] = {}
    for path in _skill_files(Path(os.path.abspath(workspace.expanduser())), warn):
        if len(found) == MAX_SKILLS:
            warn(f"skipped {str(path)!r} and all after it: there are more than {MAX_SKILLS} skills")
            break
        try:
            skill = read_skill(path)
        except ValueError as error:
            warn(f"skipped {str(path)!r}: {error}")
            continue
        if skill.name not in found:
            found[skill.name] = skill.description[:MAX_DESCRIPTION], path
            if len(skill.description) > MAX_DESCRIPTION:
                warn(f"cut the description in {str(path)!r} to {MAX_DESCRIPTION} characters")
        elif not path.samefile(first := found[skill.name][1]):
            warn(f"skipped {str(path)!r}: {str(first)!r} has the same name")
    return dict(sorted(found.items()))


def read_agents_md(workspace: Path, warn: Warn) -> str:
    """The workspace's own `AGENTS.md`, or nothing."""
    if path := _named("AGENTS.md", workspace, warn):
        try:
            return read_markdown(path).strip()
        except ValueError as error:
            warn(f"skipped {str(path)!r}: {error}")
    return ""


def _skill_files(workspace: Path, warn: Warn) -> Iterator[Path]:
    for root in FOLDERS:
        for folder in _entries(workspace / root, warn):
            if folder.name.startswith("."):
                continue
            if path := _named("SKILL.md", folder, warn):
                yield path
            elif os.path.isdir(folder) or folder.is_symlink():
                warn(f"skipped {str(folder)!r}: it holds no SKILL.md")


def _named(name: str, folder: Path, warn: Warn) -> Path | None:
    """In any letter case, so that a workspace reads the same on Linux as on macOS."""
    if os.path.lexists(folder / name):
        return folder / name
    return next((path for path in _entries(folder, warn) if path.name.lower() == name.lower()), None)


def _entries(folder: Path, warn: Warn) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        warn(f"skipped {str(folder)!r}: {error.strerror}")
        return []
