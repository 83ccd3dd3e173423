"""What the command tells its model: how to work, the `AGENTS.md` files, and where and when it is."""

import hashlib
import platform
from pathlib import Path

from harness.cli.terminal import complain
from harness.core import prompts
from harness.tools.skills import read_agents_md
from harness.util.home import config_directory
from harness.util.repository import from_root_down, repository_root


def agents_md(workspace: Path) -> str:
    """Return the user's `AGENTS.md`, then each from the repository's root down to `workspace`."""
    directories = dict.fromkeys([config_directory(), *from_root_down(workspace)])
    texts = ((directory, read_agents_md(directory, complain)) for directory in directories)
    return "\n\n".join(prompts.agents_md(str(directory), text) for directory, text in texts if text)


def digest(text: str) -> str:
    """Identify `text` in a log. No text has the empty digest."""
    return text and hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def instructions(own: str | None, guidance: str, workspace: Path | None, date: str, *, works: bool) -> str:
    """Join the parts of a system prompt. Those that most sessions share come first, for the prompt cache.

    Args:
        own: The text of `--instructions`.
        guidance: The result of `agents_md`.
        workspace: Where the tools run, or `None` if that is not on this machine.
        date: The day on which the session started.
        works: Whether the model has tools that work on files.
    """
    place = ""
    if works and workspace:
        root = repository_root(workspace)
        system = f"{platform.system().replace('Darwin', 'macOS')} on {platform.machine()}"
        place = prompts.place(str(workspace), str(root or ""), system)
    sections = [prompts.HOW_TO_WORK * works, own, guidance, place + prompts.started_on(date)]
    return "\n\n".join(section for section in sections if section)
