"""The program that is traced. It reaches every sync of the harness, on the real disk.

Whenever the harness has promised it something, it writes a line to the file `promises`, which shows in the
trace among the harness's own system calls.
"""

import io
import json
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

import trio
from PIL import Image

import harness
from harness.primitives import write_file
from harness.primitives.files import restore_file
from harness.protocols import Commit, Work
from harness.records.log import Closed
from harness.stores.disk import LocalDisk
from harness.testing import ScriptedModel, call
from harness.tools import bash, write
from harness.tools.simple import SimpleExecutor, SimpleTool

ROOT = Path(sys.argv[1])
SESSIONS, WORK = ROOT / "home/sessions", ROOT / "work"
WORK.mkdir()
PROMISES = os.open(ROOT / "promises", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
CALLS = [
    call("Bash", command="echo made; : > c1.ran"),
    call("act"),
    call("Write", path="new/folder/made.txt", content="made"),
    call("Write", path="kept.txt", content="the new content"),
    call("contested"),
]


def promise(rule, **what):
    os.write(PROMISES, json.dumps({"rule": rule, **what}, default=str).encode())


def respond(request):
    turn = len(MODEL.requests)
    promise("a request leaves", record={"type": "turn", "id": turn})
    return CALLS[turn - 1] if turn <= len(CALLS) else "Done."


async def act(context: harness.ToolContext) -> None:
    """Act."""
    promise("a function starts", record={"id": context.key.rpartition("/")[2], "status": "awaiting"})


async def write_contested(job):
    """Another program writes the file at the last moment, so the first attempt is rolled back."""

    def content():
        if (file := WORK / "contested.txt").read_text() == "old":
            file.write_text("theirs")
        return b"ours"

    return await write_file(job, "contested.txt", content)


MODEL = ScriptedModel(respond)
CONTESTED = SimpleTool("contested", "", {}, SimpleExecutor("contested", "reattach", write_contested), Work)
AGENT = harness.Agent(
    MODEL,
    tools=[bash(), write(), act, CONTESTED],
    store=SESSIONS,
    workspace=WORK,
    settings=harness.Settings(grace=60, heartbeat=0),
)


def picture(colour):
    Image.new("RGB", (8, 8), colour).save(data := io.BytesIO(), "PNG")
    return harness.image(data.getvalue())


async def send_from_afar():
    async with harness.Host(SESSIONS, lambda session_id: AGENT) as host:
        assert await host.send("s", ["Also this.", picture("blue")], input_id="relayed")
        promise("a relayed input is acknowledged", record={"id": "relayed"})


async def converse(go, sender):
    async with AGENT.open("s") as session:
        await session.send(["Work.", picture("red")], input_id="local")
        promise("an input is acknowledged", record={"id": "local"})
        await session.wait()
        os.write(go, b"!")
        assert (await trio.to_thread.run_sync(os.waitpid, sender, 0))[1] == 0
        assert (await session.wait()).text == "Done."
        promise("a result is returned", record={"type": "model_response", "turn": len(MODEL.requests)})


def left_unsynced(session, tail=b""):
    """A log as a writer leaves it when it is killed before its sync."""
    (log := SESSIONS / f"{session}.jsonl").write_bytes((SESSIONS / "s.jsonl").read_bytes() + tail)
    return log


async def recover(store):
    for session, tail in (("whole", b""), ("cut", b'{"crc": "torn')):
        log = left_unsynced(session, tail)
        owner = await store.acquire(session, create=False)
        promise("a session is acquired", settled=[log])
        await store.release(owner)
    left_unsynced("again")
    async with harness.Host(store, lambda session_id: AGENT) as host:
        assert not await host.send("again", ["Work.", picture("red")], input_id="local")
        promise("a duplicate is acknowledged", session="again", record={"id": "local"})


async def fail_to_append(store):
    owner, log = await store.acquire("whole", create=False), SESSIONS / "whole.jsonl"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 10, limits[1]))
    try:
        await store.append(owner, Commit(owner.last_seq + 1, 0, (Closed("done"),)))
    except harness.StorageError:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        promise("an append has failed", settled=[log])
    await store.release(owner)


async def create_and_delete(store):
    await store.put_blob("s", b"more")
    (blobs := SESSIONS / "whole.blobs").mkdir()  # As by a writer that dies before it syncs the name.
    promise("a blob is stored", settled=[blobs / await store.put_blob("whole", b"more")])
    await harness.fork(store, "s", session="copy")
    promise("a session is created", settled=[SESSIONS / "copy.jsonl"])
    await store.delete("copy")
    promise("a session is deleted", settled=[SESSIONS / "copy.jsonl"])


class FailingDisk(LocalDisk):
    """It reports an error once a new log has its name, so the store must take that log back."""

    armed = False

    def rename(self, source, target):
        super().rename(source, target)
        self.armed = target.suffix == ".jsonl"

    def sync_folder(self, path):
        super().sync_folder(path)
        if self.armed:
            self.armed = False
            raise OSError("as planned")


async def fail_to_create(store):
    with suppress(harness.StorageError):
        await harness.fork(harness.FileStore(store.path, disk=FailingDisk()), "s", session="failed")


async def main(go, sender):
    await converse(go, sender)
    store = harness.FileStore(SESSIONS)
    for part in (recover, fail_to_append, create_and_delete, fail_to_create):
        await part(store)
    restore_file(WORK / "kept.txt", b"the new content", b"the old content")
    promise("a file is restored", settled=[WORK / "kept.txt"])


if __name__ == "__main__":
    os.fsync(os.open(ROOT, os.O_RDONLY))
    SESSIONS.mkdir(parents=True)  # As a user makes it, or a process that dies before its sync.
    (WORK / "kept.txt").write_text("the old content")
    (WORK / "contested.txt").write_text("old")
    wait, go = os.pipe()
    if sender := os.fork():
        trio.run(main, go, sender)
    else:
        os.close(go)
        if os.read(wait, 1):
            trio.run(send_from_afar)
