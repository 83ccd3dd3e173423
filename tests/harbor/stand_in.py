"""Harbor's environment interface without Docker: this machine, with folders of its own at the root.

It is no sandbox. Run only tasks and scripted models that you wrote.
"""

import asyncio
import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult

OWN = ("app", "installed-agent", "logs", "solution", "tests")
ENTER = """set -e; root=$1; cd /
for name in *; do
    if [ -d "$root/$name" ] && [ -e "$root/$name/.lent" ]; then mount --rbind "/$name" "$root/$name"; fi
done
exec unshare --root "$root" --wd "$2" bash -c "$3"
"""


class StandIn(BaseEnvironment):
    @staticmethod
    def type():
        return "stand-in"

    def _validate_definition(self):
        pass

    async def start(self, force_build):
        self.root = Path(tempfile.mkdtemp(prefix="stand-in-"))
        for name in (*OWN, "logs/agent", "logs/verifier", "logs/artifacts"):
            (self.root / name).mkdir()
        for path in Path("/").glob("[!.]*"):
            if path.name not in OWN and path.is_dir():
                (self.root / path.name).mkdir()
                (self.root / path.name / ".lent").touch()

    async def stop(self, delete):
        shutil.rmtree(self.root)  # The mounts exist only in each command's own namespace.

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        """As with Docker, a command goes on when its caller stops waiting."""
        kept = {name: value for name, value in os.environ.items() if name.startswith(("SSL_", "UV_"))}
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            process = subprocess.Popen(
                [
                    "unshare",
                    "--map-root-user",
                    "--mount",
                    "sh",
                    "-c",
                    ENTER,
                    "sh",
                    self.root,
                    cwd or "/app",
                    command,
                ],
                env={**kept, "PATH": path, "HOME": "/installed-agent", **(self._merge_env(env) or {})},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
            code = await asyncio.to_thread(process.wait, timeout_sec)
            out.seek(0)
            err.seek(0)
            return ExecResult(stdout=out.read(), stderr=err.read(), return_code=code)

    def _inside(self, path):
        return self.root / str(path).lstrip("/")

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, self._inside(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self._inside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self._inside(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self._inside(source_dir), target_dir, dirs_exist_ok=True)
