"""Names the program that runs a session, so that a host resumes only its own."""

import inspect
import tomllib
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness.records.text import well_formed


def calling_program() -> str:
    """`PROJECT:MODULE` for the code that called into the harness, or just `MODULE` outside any project.

    `MODULE` is its top-level package or its script's name, and `PROJECT` is the name in the nearest
    `pyproject.toml`. Neither depends on the machine, the directory of a deploy, or the server that runs it.
    """
    frame = inspect.currentframe()
    while frame and _package(frame.f_globals.get("__name__")) in ("harness", "contextlib", "typing"):
        frame = frame.f_back
    names = frame.f_globals if frame else {}
    file = Path(str(names.get("__file__") or "interactive"))
    module = _package(getattr(names.get("__spec__"), "name", None)) or file.stem
    project = _project(file.absolute().parent) if file.is_file() else ""
    return well_formed(f"{project}:{module}" if project else module)


def _package(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


@cache
def _project(folder: Path) -> str:
    with suppress(OSError, ValueError, LookupError, TypeError):
        settings = tomllib.loads((folder / "pyproject.toml").read_text("utf-8-sig"))
        return str((settings.get("project") or settings["tool"]["poetry"])["name"])
    return _project(folder.parent) if folder.parent != folder else ""
