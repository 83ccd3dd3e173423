"""Checks a workspace that a program or a person has named."""

import os
from pathlib import Path

from harness.errors import ConfigError


def workspace_from(workspace: str | os.PathLike[str]) -> Path:
    if not isinstance(workspace, str | os.PathLike):
        raise ConfigError(f"workspace must be a path, not {workspace!r:.80}")
    try:
        path = os.path.abspath(os.path.expanduser(workspace))
    except FileNotFoundError:
        raise ConfigError("the current directory has been deleted, so it cannot be the workspace") from None
    if not os.path.isdir(path):
        raise ConfigError(f"the workspace {path} is not a directory")
    return Path(path)
