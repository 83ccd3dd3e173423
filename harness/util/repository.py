"""Finds the repository that a directory is in, without running Git, which a repository can configure."""

import os
from pathlib import Path


def repository_root(directory: Path) -> Path | None:
    """Return the nearest directory, from `directory` up, that holds `.git`, `.hg` or `.jj`."""
    for each in (directory, *directory.parents):
        if any(os.path.lexists(each / mark) for mark in (".git", ".hg", ".jj")):
            return each
    return None


def from_root_down(directory: Path) -> list[Path]:
    """Return the directories from the repository's root to `directory`. Outside one, only `directory`."""
    directory = Path(os.path.realpath(directory))
    root = repository_root(directory) or directory
    return [each for each in (*reversed(directory.parents), directory) if each.is_relative_to(root)]


def same_project(workspace: Path, here: Path) -> bool:
    """Whether `here` is in the repository of `workspace` or, if neither is in one, inside `workspace`."""
    workspace, here = Path(os.path.realpath(workspace)), Path(os.path.realpath(here))
    root = repository_root(workspace)
    return root == repository_root(here) and here.is_relative_to(root or workspace)
