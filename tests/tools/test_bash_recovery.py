"""Commands when the harness, its helpers or its resources fail."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trio
from attrs import evolve

from harness.operations.directories import remove_session
from harness.primitives import process
from harness.primitives.process import launcher
from harness.testing.operations_rig import text, until
from tests.operations.shells import WAIT, files_under, lives, run, shell_rig

OWNER = """
import fcntl, sys, trio, attrs
from pathlib import Path
from tests.operations.shells import shell_rig

async def main(workspace, scope, timeout, command):
    lock = open(Path(workspace, "lock"), "w")
    fcntl.flock(lock, fcntl.LOCK_EX)
    rig = shell_rig(Path(workspace), max_output_bytes=10_000)
    rig.session = attrs.evolve(rig.session, scope=scope)
    async with rig.open() as operations:
        await operations.run(rig.operation(operations, "shell", float(timeout), command=command))

trio.run(main, *sys.argv[1:])
"""


async def kill_the_owner_of(rig, command, timeout=60):
    argv = [sys.executable, "-c", OWNER, rig.workspace, rig.session.scope, str(timeout), command]
    with subprocess.Popen(argv, cwd=Path(__file__).parents[2]) as owner:
        try:
            await until(lambda: rig.read("runs"))
        finally:
            owner.kill()


def resumed(rig, operations, command, timeout=60):
    return evolve(rig.operation(operations, "shell", timeout, command=command), resumed=True)


async def test_a_command_survives_kill_9_without_holding_its_owners_lock(tmp_path):
    rig, command = shell_rig(tmp_path), f"echo before; echo ran >>runs; {WAIT}; echo after; exit 7"
    await kill_the_owner_of(rig, command)
    with open(tmp_path / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    (tmp_path / "go").touch()
    async with rig.open() as operations:
        assert text(await operations.run(resumed(rig, operations, command))) == "before\nafter\n[exit code 7]"
    assert rig.read("runs") == "ran\n"


async def test_the_timeout_and_the_disk_cap_hold_with_no_harness_alive(tmp_path, private_home):
    rig, command = shell_rig(tmp_path), f"trap '' TERM; echo $$ >runs; {WAIT}; seq 100000; sleep 99"
    await kill_the_owner_of(rig, command, timeout=2)
    (tmp_path / "go").touch()
    await until(lambda: "status" in files_under(private_home))
    assert not lives(rig.read("runs"))
    assert next(private_home.rglob("output")).stat().st_size <= 10_000
    async with rig.open() as operations:
        result = text(await operations.run(resumed(rig, operations, command, timeout=2)))
    assert result.startswith("Timed out after 2 s.\n1\n2\n") and "\n100000\n" in result


async def test_evidence_stays_until_the_release(tmp_path, private_home):
    rig = shell_rig(tmp_path)
    async with rig.open() as operations:
        operation = rig.operation(operations, "shell", command="echo hi")
        await operations.run(operation)
        assert {"claim", "status", "output"} <= set(files_under(private_home))
        await operations.release(operation)
        assert set(files_under(private_home)) <= {"control"}


async def test_a_wiped_directory_is_not_taken_for_a_command_that_never_started(tmp_path, private_home):
    rig = shell_rig(tmp_path)
    async with rig.open() as operations:
        operation = rig.operation(operations, "shell", command="echo ran >>runs")
        await operations.run(operation)
        await operations.sweep()
    shutil.rmtree(private_home / "operations")
    async with rig.open() as operations:
        assert "outcome unknown" in text(await operations.run(evolve(operation, resumed=True)))
    assert rig.read("runs") == "ran\n"


async def test_an_exit_status_wins_over_another_boot_a_cancel_and_the_deadline(tmp_path):
    rig = shell_rig(tmp_path)
    async with rig.open() as operations:
        operation = rig.operation(operations, "shell", command="echo real")
        first = await operations.run(operation)
    site = evolve(operation.site, boot="earlier")
    async with rig.open() as operations:
        later = evolve(operation, resumed=True, status="canceling", deadline=0, site=site)
        assert await operations.run(later) == first


async def test_a_killed_fork_server_is_replaced(tmp_path):
    await run(tmp_path, "true")
    launcher._launcher._server[1].kill()
    for _ in range(3):
        assert text(await run(tmp_path, "echo ran | tee -a runs")) == "ran"
    assert (tmp_path / "runs").read_text() == "ran\n" * 3


async def test_a_passing_lack_of_file_handles_loses_no_result(tmp_path, monkeypatch):
    real, refusals = os.open, [OSError(errno.EMFILE, "Too many open files")]

    def scarce(path, *arguments, **options):
        if refusals and str(path).endswith("alive"):
            raise refusals.pop()
        return real(path, *arguments, **options)

    monkeypatch.setattr(process.os, "open", scarce)
    assert (text(await run(tmp_path, "echo ok")), refusals) == ("ok", [])


async def test_a_home_that_cannot_be_written_fails_the_call_and_runs_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HARNESS_HOME", str(tmp_path / "file"))
    outcome = await run(tmp_path, "touch ran")
    assert (outcome.status, "Not a directory" in text(outcome)) == ("failed", True)
    assert not (tmp_path / "ran").exists()


async def test_removing_a_session_ends_its_commands_and_deletes_its_files(tmp_path, private_home):
    rig = shell_rig(tmp_path)
    async with rig.open() as operations:
        await rig.abandon(operations, rig.operation(operations, "shell", command="echo $$ >a; sleep 99"), "a")
    await remove_session(rig.session.scope)
    assert (lives(rig.read("a")), files_under(private_home)) == (False, [])


@pytest.mark.parametrize("owners", [2, 8])
async def test_owners_that_race_start_it_once_and_all_get_its_result(tmp_path, owners):
    rig, results = shell_rig(tmp_path), []

    async def own():
        async with rig.open() as operations:
            results.append(text(await operations.run(operation)))

    async with rig.open() as operations:
        operation = rig.operation(operations, "shell", command="echo ran | tee -a runs")
    async with trio.open_nursery() as nursery:
        for _ in range(owners):
            nursery.start_soon(own)
    assert (results, rig.read("runs")) == (["ran"] * owners, "ran\n")
