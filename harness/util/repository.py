"""Finds the repository that a directory is in, without running Git, which a repository can configure."""

import os
from collections.abc import Callable
from functools import cache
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


def project_test(here: Path) -> Callable[[str], bool]:
    """Return `same_project` for many workspaces, most of which are far from `here`."""
    top = os.path.join(from_root_down(here)[0], "")
    resolved = cache(os.path.realpath)

    @cache
    def belongs(workspace: str) -> bool:
        if not workspace or "\0" in workspace:
            return False
        parent, name = os.path.split(workspace)
        real = resolved(workspace) if os.path.islink(workspace) else os.path.join(resolved(parent), name)
        real = os.path.join(os.path.normpath(real), "")
        return (real.startswith(top) or top.startswith(real)) and same_project(Path(workspace), here)

    return belongs
