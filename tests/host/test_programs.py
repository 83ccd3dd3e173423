"""A host resumes its own program's sessions, and no other's."""

import runpy
import subprocess
import sys

import pytest
import trio
from attrs import evolve

import harness
from tests.host.kit import Desk, logged, standings, until

SERVICE = """
import harness

def host(store, desk):
    return harness.Host(store, desk, detach_timeout=0)

def agent(store, desk):
    return harness.Agent(desk.model, tools=desk.agent.config.tools, store=store)
"""


@pytest.fixture
def deploy(tmp_path):
    def deploy(path, project=None):
        (file := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(SERVICE)
        if project:
            file.with_name("pyproject.toml").write_text(f'[project]\nname = "{project}"\n')
        return runpy.run_path(str(file))

    return deploy


async def leave_unfinished(host):
    async with host:
        await host.send("s", "use work")
        await trio.sleep(1)


async def leave_open(agent):
    async with agent.open("s") as session:
        await session.send("use work")
        await trio.sleep(1)
        await session.detach(0)


async def is_resumed_by(program, store):
    (desk := Desk(idempotent=True)).gate.set()
    before = await logged(store, "s")
    async with program["host"](store, desk):
        await trio.sleep(60)
    assert desk.ended or await logged(store, "s") == before
    return await standings(store) == {"s": "done"}


async def test_only_the_same_service_resumes_a_session_even_from_another_directory(
    deploy, store, autojump_clock, caplog
):
    await leave_unfinished(deploy("releases/1/main.py", "billing")["host"](store, Desk(idempotent=True)))
    assert not await is_resumed_by(deploy("support/main.py", "support"), store)
    assert [record.args for record in caplog.records] == [("support:main", "billing:main", "s")]
    assert not await is_resumed_by(deploy("releases/1/reports.py"), store)
    assert await is_resumed_by(deploy("releases/2/main.py", "billing"), store)


async def test_a_script_s_session_is_resumed_only_by_a_host_of_that_script(deploy, store, autojump_clock):
    await leave_open((script := deploy("script.py"))["agent"](store, Desk(idempotent=True)))
    assert not await is_resumed_by(deploy("service.py"), store)
    assert await is_resumed_by(script, store)


@pytest.mark.parametrize(("launch", "resumed"), [(None, True), ({}, False)], ids=["a program", "the command"])
async def test_a_session_without_a_program_s_name_is_resumed_unless_it_is_the_command_s(
    deploy, store, launch, resumed, autojump_clock
):
    agent = deploy("old.py")["agent"](store, Desk(idempotent=True))
    agent.config = evolve(agent.config, program="", launch=launch)
    await leave_open(agent)
    assert await is_resumed_by(deploy("service.py"), store) == resumed


async def test_a_given_name_overrides_the_default(deploy, store, autojump_clock):
    await leave_unfinished(harness.Host(store, Desk(idempotent=True), program="main", detach_timeout=0))
    assert await is_resumed_by(deploy("main.py"), store)
    with pytest.raises(harness.ConfigError, match="program must be"):
        harness.Host(store, Desk(), program="")


async def test_a_host_that_is_given_another_program_s_session_takes_it_over(deploy, store, autojump_clock):
    await leave_unfinished(deploy("old.py")["host"](store, Desk(idempotent=True)))
    async with (new := deploy("new.py"))["host"](store, desk := Desk(idempotent=True)) as host:
        await host.send("s", "hurry")
        await until(lambda: desk.started)
    assert await is_resumed_by(new, store)


def test_the_name_is_the_same_however_the_code_is_started(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.poetry]\nname = "shop"\n')
    (tmp_path / "web.py").write_text("from harness.util.programs import *; print(calling_program())")
    for arguments in (["web.py"], ["-m", "web"], ["-c", "import web"]):
        assert subprocess.check_output([sys.executable, *arguments], cwd=tmp_path) == b"shop:web\n"
