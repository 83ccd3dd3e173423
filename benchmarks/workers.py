"""A worker as a real process on loopback."""

import os
import secrets
import subprocess
import sys
from pathlib import Path

import trio


class WorkerProcess:
    def __init__(self, nursery: trio.Nursery, workspace: Path, home: Path) -> None:
        self._nursery, self._workspace, self._home = nursery, workspace, home
        self.token = secrets.token_hex(16)

    async def start(self) -> None:
        async def run(task_status: trio.TaskStatus[trio.Process]) -> None:
            await trio.run_process(
                [sys.executable, "-m", "harness", "worker", "--port", "0", "-C", self._workspace],
                env=os.environ | {"HARNESS_HOME": str(self._home), "HARNESS_WORKER_TOKEN": self.token},
                stdout=subprocess.PIPE,
                check=False,
                task_status=task_status,
            )

        self.process = await self._nursery.start(run)
        self.url = (await self.process.stdout.receive_some()).decode().strip()
        if not self.url:
            raise RuntimeError("the worker did not start")
        self.port = int(self.url.rpartition(":")[2])

    async def kill(self) -> None:
        self.process.kill()
        await self.process.wait()
