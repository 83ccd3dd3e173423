"""The `SkillUse` tool, and the search for a workspace's skills and `AGENTS.md`, which are only read."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TypeAlias

import trio

from harness.errors import ToolError
from harness.primitives import read_file
from harness.protocols import Job, JsonObject, Outcome, Tool, Work
from harness.records.text import count_tokens
from harness.tools.simple import SimpleExecutor, SimpleTool
from harness.tools.skill_files import read_markdown, read_skill
from harness.util.home import config_directory
from harness.util.repository import from_root_down

SKILL_DIRECTORIES = (".harness/skills", ".agents/skills")
"""If two skills have the same name, the one in the earlier directory wins."""
MAX_SKILLS = 500
MAX_DESCRIPTION = 1024

Warn: TypeAlias = Callable[[str], None]
Catalogue: TypeAlias = Mapping[str, tuple[str, Path]]
"""Each skill's description and file, by its name."""


def skills(workspace: str | os.PathLike[str] = ".") -> Tool:
    """Make the `SkillUse` tool, which lets the model load a workspace's skills.

    The skills in `.harness/skills/` and `.agents/skills/` are listed once, by this call. A skill that cannot
    be read is skipped, with a warning that gives the reason.

    Args:
        workspace: The directory to search.
    """
    problems: list[str] = []
    catalogue = find_skills(Path(workspace), problems.append)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return skill_tool(catalogue)


def skill_tool(catalogue: Catalogue) -> Tool:
    """Make the `SkillUse` tool for the skills in `catalogue`."""

    def plan(arguments: JsonObject) -> Work:
        if arguments["name"] not in catalogue:
            known = ", ".join(catalogue) or "none"
            raise ToolError(f"There is no skill {arguments['name']!r:.100}. The skills are: {known}.")
        return Work(arguments)

    lines = "\n".join(f"- {name}: {description}" for name, (description, _) in catalogue.items())
    description = f"Load a skill's instructions before a task that it covers. The skills:\n{lines or 'none'}"
    files = {name: path for name, (_, path) in catalogue.items()}
    executor = SimpleExecutor("skill", "repeat", partial(_load_skill, files))
    return SimpleTool("SkillUse", description, {"name": str}, executor, plan)


async def _load_skill(files: Mapping[str, Path], job: Job) -> Outcome:
    """Read a skill's file and return its instructions."""
    name, workspace = str(job.state["name"]), job.session.workspace
    if (path := files.get(name)) is None:
        raise ToolError(f"The skill {name} is no longer there.")
    if job.session.sandbox and job.session.sandbox.hidden:
        await read_file(job, path)  # Refuses a link to a hidden file.
    try:
        skill = await trio.to_thread.run_sync(read_skill, path, abandon_on_cancel=True)
    except ValueError as error:
        raise ToolError(f"Cannot load the skill {name}: {error}.") from error
    # A relative path is also valid on a worker.
    directory = path.parent.relative_to(workspace) if path.is_relative_to(workspace) else path.parent
    opening = f"Paths in this skill start at {directory}/"
    if count_tokens(skill.body) > job.session.settings.max_result_tokens:
        opening += f", where {path.name} holds what is left out below"
    return Outcome.of("completed", f"{opening}\n\n{skill.body}")


def skills_in_reach(workspace: Path, warn: Warn) -> Catalogue:
    """Return the skills from `workspace` up to its repository's root, then the user's. The nearest wins."""
    own = [config_directory() / "skills"]
    if not os.environ.get("HARNESS_CONFIG"):
        own.append(Path(os.path.expanduser("~/.agents/skills")))
    above = (
        directory / name for directory in from_root_down(workspace)[-2::-1] for name in SKILL_DIRECTORIES
    )
    return find_skills(workspace, warn, [*above, *own])


def find_skills(workspace: Path, warn: Warn, further: Iterable[Path] = ()) -> Catalogue:
    """Return the skills that the model may load, sorted by name.

    Args:
        workspace: The directory whose skills come first.
        warn: Called for each skill that is skipped or shortened.
        further: More directories of skills. A skill there gives way to an earlier one of its name.
    """
    found: dict[str, tuple[str, Path]] = {}
    disabled = set()
    workspace = Path(os.path.abspath(workspace.expanduser()))
    for path in _skill_files([*(workspace / name for name in SKILL_DIRECTORIES), *further], warn):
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
            if not skill.for_model:
                disabled.add(skill.name)
            elif len(skill.description) > MAX_DESCRIPTION:
                warn(f"cut the description in {str(path)!r} to {MAX_DESCRIPTION} characters")
        elif (first := found[skill.name][1]).parents[3:] == path.parents[3:] and not path.samefile(first):
            warn(f"skipped {str(path)!r}: {str(first)!r} has the same name")
    return {name: found[name] for name in sorted(found.keys() - disabled)}


def read_agents_md(workspace: Path, warn: Warn) -> str:
    """Return the text of the workspace's `AGENTS.md`, or an empty string if there is none.

    Args:
        workspace: The directory to look in. Its parents are not searched.
        warn: Called with the reason if the file exists but is unusable.
    """
    if path := _find_file("AGENTS.md", workspace, warn):
        try:
            return read_markdown(path).strip()
        except ValueError as error:
            warn(f"skipped {str(path)!r}: {error}")
    return ""


def _skill_files(roots: Iterable[Path], warn: Warn) -> Iterator[Path]:
    for root in dict.fromkeys(roots):
        for directory in _entries(root, warn):
            if directory.name.startswith("."):
                continue
            if path := _find_file("SKILL.md", directory, warn):
                yield path
            elif os.path.isdir(directory) or directory.is_symlink():
                warn(f"skipped {str(directory)!r}: it contains no SKILL.md")


def _find_file(name: str, directory: Path, warn: Warn) -> Path | None:
    """Find `name` in any letter case, so that a workspace behaves the same on Linux and macOS."""
    if os.path.lexists(directory / name):
        return directory / name
    return next((path for path in _entries(directory, warn) if path.name.lower() == name.lower()), None)


def _entries(directory: Path, warn: Warn) -> list[Path]:
    try:
        return sorted(directory.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        warn(f"skipped {str(directory)!r}: {error.strerror}")
        return []
