import os
import subprocess

import pytest
import trio

import harness
from harness.testing import ProviderServer
from tests.cli.process import HARNESS, using
from tests.tools.puppet import batch, call, puppet
from tests.tools.test_sandbox import confined

TOUCH = batch(call("Bash", command="touch in ../out ../extra/f"))


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.delenv("HARNESS_SANDBOX", raising=False)
    for name in ("work", "extra"):
        (tmp_path / name).mkdir()
    return tmp_path / "work"


@pytest.fixture
def working(no_sandbox):
    if no_sandbox:
        pytest.skip(no_sandbox)


async def command(work, *arguments):
    options = {"cwd": work, "capture_stdout": True, "capture_stderr": True, "check": False}
    return await trio.run_process([*HARNESS, *map(str, arguments)], **options)


def made(work):
    return sorted(path.name for path in work.parent.rglob("*") if path.is_file())


async def test_it_is_on_by_default_and_a_resume_keeps_it(work, working, monkeypatch):
    async with ProviderServer(puppet) as server:
        await command(work, "run", "Hello.", "--session", "s", "--writable", "../extra", *using(server))
        monkeypatch.setenv("HARNESS_SANDBOX", "off")
        await command(work, "resume", "s", TOUCH)
        assert made(work) == ["f", "in"]
        await command(work, "resume", "s", TOUCH, "--sandbox", "off")
    assert made(work) == ["f", "in", "out"]


async def test_without_one_a_line_says_so_and_commands_wait(work, monkeypatch):
    monkeypatch.setenv("HARNESS_TEST_SANDBOX", "none")
    async with ProviderServer(puppet) as server:
        ended = await command(work, "run", TOUCH, *using(server))
    [line] = [line for line in ended.stderr.decode().splitlines() if "sandbox" in line]
    assert "no sandbox works here" in line and "--sandbox off" in line
    assert (ended.returncode, made(work)) == (4, [])


async def test_the_network_cannot_be_off_without_a_sandbox(work):
    options = ["--sandbox", "off", "--network", "off", "-m", "openai/x", "--base-url", "http://127.0.0.1:1"]
    ended = await command(work, "run", "Hello.", *options)
    assert ended.returncode == 2 and b"only the sandbox" in ended.stderr


@pytest.mark.parametrize("own", [True, False])
async def test_a_worker_confines_and_masks(work, working, own):
    env = os.environ | {"HARNESS_WORKER_TOKEN": "t", "WORKER_SECRET": "only-on-the-worker"}
    argv = [*HARNESS, "worker", "--port", "0", "-C", work, *["--sandbox", "on"] * own]
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as worker:
        try:
            rig = confined(".", not own, operations=harness.Worker(worker.stdout.readline(), token="t"))
            _, said = await rig.one("Bash", command="echo $WORKER_SECRET; touch in ../out")
            await rig.one("Write", path="../written", content="")
        finally:
            worker.terminate()
    assert made(work) == ["in"] and said.startswith("[masked]\n") and "The sandbox" in said
