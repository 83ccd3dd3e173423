"""Runs the scenario under strace, and parses the system calls of all its threads and processes."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

from attrs import frozen

TRACED = r"/^(open(at)?|p?writev?(64)?|f(data)?sync|ftruncate|(mkdir|rename|unlink|symlink)(at2?)?|rmdir)$"
SLOW_SYNCS = "fsync,fdatasync:delay_enter=3000"
"""In microseconds. Whatever does not wait for a sync then overtakes it."""

_STRING = r'"(?:[^"\\]|\\.)*"'
_ARGUMENT = re.compile(rf"(?:\d+|AT_FDCWD)<(?P<file>[^>]*)>|(?P<string>{_STRING})")
_CALL = re.compile(r"(\w+)\((.*)\) += (-?\d+|\?)")


@frozen
class Call:
    """One that succeeded. `began` and `ended` are lines of the trace."""

    name: str
    arguments: list[Path | bytes]
    """Each descriptor as its path, and each string."""
    flags: str
    returned: int
    began: int
    ended: int

    def paths(self) -> list[Path]:
        """Its strings as paths. In the calls that end in `at`, each starts at the descriptor before it."""
        folder, found = Path(), []
        for each in self.arguments:
            if isinstance(each, Path):
                folder = each
            else:
                found.append(folder / os.fsdecode(each))
        return found


def why_not() -> str | None:
    """Why this machine cannot trace a process, if it cannot."""
    try:
        tried = subprocess.run(["strace", "-o", os.devnull, "true"], capture_output=True, text=True)
    except FileNotFoundError:
        return "strace is not installed"
    return tried.stderr if tried.returncode else None


def trace_scenario(root: Path, package: Path) -> list[Call]:
    """Run it in the empty folder `root`, with the `harness` that is in the folder `package`."""
    options = ["-f", "--seccomp-bpf", "-qq", "-y", "-s", "1000000", "-e", "signal=none"]
    options += ["-e", f"trace={TRACED}", "-e", f"inject={SLOW_SYNCS}", "-o", output := root / "trace"]
    command = ["strace", *options, sys.executable, Path(__file__).with_name("scenario.py"), root]
    env = os.environ | {"PYTHONPATH": str(package), "HARNESS_HOME": str(root / "home")}
    ran = subprocess.run(command, env=env, cwd=root, capture_output=True, text=True, timeout=100)
    assert ran.returncode == 0, ran.stderr
    return list(_parse(output.read_text().splitlines()))


def _parse(lines):
    unfinished = {}
    for ended, line in enumerate(lines):
        thread, text = line.split(maxsplit=1)
        began = ended
        if text.endswith(" <unfinished ...>"):
            unfinished[thread] = ended, text.removesuffix(" <unfinished ...>")
            continue
        if text.startswith("<... "):
            began, start = unfinished.pop(thread)
            text = start + text.partition(" resumed>")[2]
        if (call := _CALL.match(text)) and call[3].isdigit():
            arguments = [
                ast.literal_eval(f"b{each['string']}") if each["string"] else Path(each["file"])
                for each in _ARGUMENT.finditer(call[2])
            ]
            yield Call(call[1], arguments, _ARGUMENT.sub("", call[2]), int(call[3]), began, ended)
