"""Helpers shared by the tests of commands."""

import subprocess

from harness.operations.local import LocalOperations
from harness.records.settings import Settings
from harness.testing.operations_rig import Rig
from harness.tools.bash import bash

WAIT = "until [ -e go ]; do sleep 0.02; done"


def shell_rig(workspace, **settings):
    return Rig(LocalOperations(), workspace, [bash().executor], Settings(**{"kill_grace": 0.2} | settings))


async def run(workspace, command, timeout=60, **settings):
    rig = shell_rig(workspace, **settings)
    async with rig.open() as operations:
        operation = rig.operation(operations, "shell", timeout, command=command)
        outcome = await operations.run(operation)
        await operations.release(operation)
        await operations.sweep()
    return outcome


def lives(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(int(pid))], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def files_under(folder):
    """All but the root's id, its lists of released calls and its copies of replaced files."""
    files = (path for path in folder.rglob("*") if not path.is_dir() and ".replaced" not in path.parts)
    return sorted(path.name for path in files if path.name != ".id" and path.parent.name != ".released")
