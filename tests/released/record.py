"""Records what a release leaves behind, for `test_stored.py`. Run it with that release on PYTHONPATH:

    PYTHONPATH=RELEASE python tests/released/record.py OUTPUT_DIRECTORY POSTGRES_URL

It starts a command, detaches, and copies the log and the command's directory while the command runs and again
after it has ended. Git cannot hold FIFOs, so a directory is described in JSON. A second session, which
waits for approval, goes to the empty PostgreSQL database, which is then dumped.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import trio

import harness
from harness.testing import ScriptedModel, call

BUILD = "echo once >> builds; echo compiling; until [ -e gate ]; do sleep 0.05; done; echo built; exit 3"
CENTURY = 100 * 365 * 86400
PIXEL = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"


def describe(root):
    def entry(path):
        if path.is_symlink():
            return {"link": os.readlink(path)}
        return {"fifo": True} if path.is_fifo() else {"text": path.read_text()}

    found = {
        str(path.relative_to(root)): entry(path) for path in sorted(root.rglob("*")) if not path.is_dir()
    }
    return json.dumps(found, indent=2) + "\n"


async def until(condition):
    with trio.fail_after(30):
        while not condition():
            await trio.sleep(0.05)


async def record_command(output, home):
    settings = harness.Settings(operation_timeout=CENTURY)  # The logged deadline must never pass.
    model = ScriptedModel([call("Bash", command=BUILD)])
    async with harness.Agent(model, tools=[harness.tools.bash()], settings=settings).open("build") as session:
        await session.send("Build it.", input_id="m1")
        await until(lambda: any(path.read_text() for path in home.glob("operations/*/c1/output")))
        await session.detach()
    shutil.copy(home / "sessions/build.jsonl", output)
    (output / "running.json").write_text(describe(home / "operations"))
    Path("gate").touch()
    (directory,) = home.glob("operations/*/c1")
    await until(lambda: (directory / "status").is_symlink())
    (output / "finished.json").write_text(describe(home / "operations"))


async def record_database(output, url):
    @harness.tool(needs_approval=True)
    def refund(euros: int) -> str:
        """Refund the customer."""
        raise AssertionError("nobody approved this")

    agent = harness.Agent(ScriptedModel([call("refund", euros=80)]), tools=[refund], store=url)
    await agent.run(["It came broken.", harness.image(PIXEL)], session="ticket", input_id="m1")
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", "--no-privileges", url], text=True)
    statements = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\"))]
    (output / "postgres.sql").write_text("\n".join(statements) + "\n")


if __name__ == "__main__":
    output = Path(sys.argv[1]).absolute()
    socket.gethostname = lambda: "host"
    with tempfile.TemporaryDirectory(prefix="project-") as workspace:
        os.chdir(workspace)
        os.environ["HARNESS_HOME"] = str(home := Path(workspace, "home"))
        trio.run(record_command, output, home)
        trio.run(record_database, output, sys.argv[2])
