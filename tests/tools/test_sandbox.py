import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from harness.operations.directories import remove_session
from harness.primitives.process.probe import sandbox_problem
from harness.sandbox.layout import layout_for
from harness.testing import ScriptedModel
from harness.testing import call as scripted_call
from harness.tools import bash, edit, read, write
from harness.tools.confined import with_explanation
from tests.tools.puppet import Rig, batch, call, text

GIT = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
COMMIT = f"echo x >f && git add f && {' '.join(GIT)} commit -qm new"


@pytest.fixture(params=["landlock", "bubblewrap"] if sys.platform == "linux" else ["seatbelt"])
def workspace(request, tmp_path, monkeypatch):
    if os.environ.get("HARNESS_TEST_SANDBOX", request.param) != request.param:
        pytest.skip("another backend was chosen")
    monkeypatch.setenv("HARNESS_TEST_SANDBOX", request.param)
    (workspace := tmp_path / "work").mkdir()
    if problem := sandbox_problem(layout_for(harness.Sandbox(network=False), workspace, {}, None)):
        pytest.skip(problem)
    (tmp_path / "notes").write_text("mine")
    return workspace


def confined(workspace, sandbox=True, tools=(), store=None, **options):
    rig = Rig([], store=store)
    rig.agent = harness.Agent(
        rig.model,
        tools=tools or [bash(), write(), edit()],
        workspace=workspace,
        store=rig.store,
        sandbox=sandbox,
        settings=harness.Settings(grace=600),
        **options,
    )
    return rig


async def test_a_command_writes_only_inside_and_is_told_why(workspace, tmp_path):
    (workspace / "link").symlink_to(tmp_path)
    refused = ["echo x >../notes", "rm ../notes", "mv ../notes .", "touch link/new", "truncate -s0 ../notes"]
    allowed = "mkdir a b; echo 1 >a/f; mv a/f b/; cat b/f ../notes >/dev/stdout 2>/dev/null; rm $(mktemp)"
    *failed, done = await confined(workspace).run(*(call("Bash", command=c) for c in (*refused, allowed)))
    assert all(each.status == "failed" and "outside set to true" in text(each) for each in failed)
    assert (done.status, text(done)) == ("completed", "1\nmine")
    assert sorted(os.listdir(tmp_path)) == ["notes", "work"] and (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("error", ["git@h: Permission denied (publickey).", "permission denied for table t"])
def test_a_servers_refusal_is_not_blamed_on_the_sandbox(error):
    assert with_explanation(error, harness.Sandbox()) == error


async def test_file_tools_follow_links_and_dots_by_the_same_rule(workspace, tmp_path):
    (workspace / "file").symlink_to("../notes")
    (workspace / "folder").symlink_to(tmp_path)
    paths = ["../notes", "file", "folder/new/f", "absent/../../notes", f"{workspace}-other/f"]
    calls = [call("Write", path=path, content="x") for path in paths]
    *failed, done = await confined(workspace).run(
        *calls,
        call("Edit", path="file", old="mine", new="x"),
        call("Write", path="folder/work/f", content=""),
    )
    assert all(each.status == "failed" and "the sandbox allows" in text(each) for each in failed)
    assert done.status == "completed"
    assert sorted(os.listdir(tmp_path)) == ["notes", "work"] and (tmp_path / "notes").read_text() == "mine"


async def test_one_command_runs_outside_once_it_is_approved(workspace, tmp_path):
    async with confined(workspace).agent.open() as session:
        await session.send(batch(call("Bash", command="echo yours >../notes", outside=True)))
        assert (await session.wait()).status == "needs_approval"
        assert (tmp_path / "notes").read_text() == "mine"
        await session.approve("c1")
        await session.wait()
        await session.send(batch(call("Bash", command="rm ../notes")))
    assert (tmp_path / "notes").read_text() == "yours\n"


async def test_the_user_can_add_a_directory(workspace, tmp_path):
    (extra := tmp_path / "extra").mkdir()
    rig = confined(workspace, harness.Sandbox(writable=[extra]))
    await rig.run(call("Bash", command="touch ../extra/a ../b"), call("Write", path="../extra/c", content=""))
    assert sorted(os.listdir(extra)) == ["a", "c"] and not (tmp_path / "b").exists()


async def test_a_hidden_directory_is_out_of_reach_of_commands_and_file_tools(workspace, tmp_path):
    (shown := tmp_path / "shown").mkdir()
    (shown / "f").write_text("open")
    (workspace / "link").symlink_to("../notes")
    sandbox = harness.Sandbox(hidden=[tmp_path], readable=[shown], temporary=tmp_path / "tmp")
    rig = confined(workspace, sandbox, [bash(), read(), edit()])
    paths = ["../notes", "link", f"/proc/{os.getpid()}/root{tmp_path}/notes"]
    refused = [
        *(call("Bash", command=f"cat {path}") for path in paths),
        *(call("Read", path=path) for path in paths),
        *(call("Bash", command=c) for c in ("ln ../notes hard", "touch ../new", "touch ../shown/new")),
        call("Edit", path="link", old="mine", new="x"),
    ]
    allowed = "cp ../shown/f $TMPDIR/f; mv $TMPDIR/f .; cat f; ls / >/dev/null"
    *failed, done, seen = await rig.run(
        *refused, call("Bash", command=allowed), call("Read", path="../shown/f")
    )
    assert [(each.status, "mine" in text(each)) for each in failed] == [("failed", False)] * len(refused)
    assert (text(done), text(seen)) == ("open", "1\topen")


async def test_a_sessions_kept_output_is_not_hidden_from_it(workspace, private_home):
    rig = confined(workspace, harness.Sandbox(hidden=[private_home]), [bash(), read()])
    await rig.agent.run(batch(call("Bash", command="seq 100000")), session="s")
    kept = text((await rig.results("s"))[-1]).partition("all are in ")[2].partition("]")[0]
    calls = call("Bash", command=f"sed -n 7p {kept}"), call("Read", path=kept, limit=1)
    await rig.agent.run(batch(*calls), session="s")
    assert [each.status for each in await rig.results("s")] == ["completed"] * 3


async def test_commands_need_approval_if_a_hidden_directory_is_inside_a_writable_one(workspace):
    (workspace / "keys").mkdir()
    (workspace / "keys/f").write_text("x")
    rig = confined(workspace, harness.Sandbox(hidden=["keys"]), [bash(), read(), write()])
    results = await rig.run(call("Read", path="keys/f"), call("Write", path="keys/f", content=""))
    assert all("hides" in text(each) for each in results)
    assert (await rig.agent.run(batch(call("Bash", command="cat keys/f")))).status == "needs_approval"


@pytest.mark.parametrize("home", [".", "deep/home"])
async def test_records_inside_the_workspace_stay_whole(workspace, monkeypatch, home):
    monkeypatch.setenv("HARNESS_HOME", str(workspace / home))
    monkeypatch.setenv("HARNESS_CONFIG", str(workspace / "config"))
    rig = confined(workspace, store=harness.FileStore(workspace / "deep/store"))
    attempts = [
        "echo x >>deep/store/s.jsonl",
        "rm deep/store/s.jsonl",
        "mkdir -p deep/store/.relay && touch deep/store/.relay/x",
        "mv deep other",
        "mv deep/store deep/other",
        f"touch {home}/operations/x",
        f"echo x >$(ls {home}/operations/*/*/control | head -1)",
        "echo 'sandbox = \"off\"' >config/config.toml",
    ]
    calls = [
        *(call("Bash", command=c) for c in attempts),
        call("Write", path="deep/store/s.jsonl", content=""),
    ]
    await rig.agent.run(batch(*calls, call("Bash", command="touch f deep/f; seq 100000")), session="s")
    *failed, done = await rig.results("s")
    assert [each.status for each in failed] == ["failed"] * len(calls)
    assert done.status == "completed" and (workspace / "deep/f").exists()
    kept = text(done).partition("all are in ")[2].partition("]")[0]
    await rig.agent.run(batch(call("Bash", command=f"sed -n 50000p {kept}")), session="s")
    assert text((await rig.results("s"))[-1]) == "50000"


@pytest.mark.parametrize("kind", ["absent", "linked", "overridden"])
async def test_the_users_settings_stay_whole_when_the_workspace_is_their_home(workspace, monkeypatch, kind):
    monkeypatch.setenv("HOME", str(workspace))
    if kind != "overridden":
        monkeypatch.delenv("HARNESS_CONFIG")
        monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    settings = workspace / ".config/harness/config.toml"
    if kind == "linked":
        settings.parent.mkdir(parents=True)
        (workspace / "dotfiles").mkdir()
        (workspace / "dotfiles/harness.toml").touch()
        settings.symlink_to("../../dotfiles/harness.toml")
    *failed, done = await confined(workspace).run(
        call("Bash", command=f"mkdir -p {settings.parent}; echo x >{settings}"),
        call("Bash", command=f"touch new; mv new $(realpath {settings})"),
        call("Write", path=str(settings), content="x"),
        call("Bash", command="mkdir -p dotfiles; touch dotfiles/other .config/other"),
    )
    assert [each.status for each in (*failed, done)] == ["failed"] * 3 + ["completed"]
    assert settings.read_text() == "" if kind == "linked" else not settings.exists()


@pytest.mark.parametrize("chained", [False, True])
async def test_commands_need_approval_if_they_could_replace_a_link_to_the_settings(
    workspace, tmp_path, monkeypatch, chained
):
    (tmp_path / "settings").mkdir()
    (workspace / "link").symlink_to("../settings")
    (tmp_path / "first").symlink_to("work/link")
    monkeypatch.setenv("HARNESS_CONFIG", str(tmp_path / "first" if chained else workspace / "link"))
    result = await confined(workspace).agent.run(batch(call("Bash", command="rm link")))
    assert result.status == "needs_approval" and (workspace / "link").is_symlink()


@pytest.mark.parametrize("network", [True, False])
async def test_the_network_is_on_until_it_is_turned_off(workspace, network):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = f"exec 3<>/dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        status, said = await confined(workspace, harness.Sandbox(network=network)).one(
            "Bash", command=command
        )
    if sys.platform == "linux":
        assert (status == "completed") == network and ("has no network" in said) != network


@pytest.mark.parametrize("where", ["main", "main/sub", "linked", "linked/sub"])
async def test_git_commits_from_any_part_of_a_repository(workspace, where):
    subprocess.run(["git", "init", "-q", "main"], cwd=workspace, check=True)
    for command in ("commit -q --allow-empty -m first", "worktree add -q ../linked"):
        subprocess.run([*GIT, *command.split()], cwd=workspace / "main", check=True)
    (workspace / where).mkdir(exist_ok=True)
    assert await confined(workspace / where).one("Bash", command=COMMIT) == ("completed", "(no output)")


@pytest.mark.parametrize("plant", ["echo gitdir: ../other/.git >.git", "ln -s ../other/.git .git"])
async def test_a_file_in_the_workspace_grants_nothing(workspace, tmp_path, plant):
    subprocess.run(["git", "init", "-q", tmp_path / "other"], check=True)
    subprocess.run(
        f"{plant}; mkdir .cache; ln -s ../../other .cache/pip", shell=True, cwd=workspace, check=True
    )
    rig = confined(workspace, env={"HOME": str(workspace)})
    await rig.one("Bash", command="touch ../other/.git/x ../other/x")
    assert not list((tmp_path / "other").rglob("x"))


async def test_caches_are_writable_and_the_rest_of_a_home_is_not(workspace, tmp_path):
    rig = confined(workspace, env={"HOME": str(tmp_path), "PIP_CACHE_DIR": str(tmp_path / "pip")})
    await rig.one("Bash", command="touch ~/pip/x ~/.bashrc")
    assert (tmp_path / "pip/x").exists() and not (tmp_path / ".bashrc").exists()


async def test_the_temporary_directory_lasts_as_long_as_the_session(workspace):
    rig = confined(workspace)
    for command in ("echo $TMPDIR >$TMPDIR/f", "cat $TMPDIR/f"):
        await rig.agent.run(batch(call("Bash", command=command)), session="s")
    assert (directory := Path(text((await rig.results("s"))[-1]))).is_dir()
    await remove_session(f"s/{(await rig.records('s', 'created'))[0].nonce}")
    assert not directory.exists()


async def test_a_timeout_ends_a_confined_command(workspace):
    status, said = await confined(workspace).one("Bash", command="echo up; sleep 600", timeout=1)
    assert status == "failed" and said.startswith("Timed out")


async def test_a_subagent_is_confined_too(workspace, tmp_path):
    model = ScriptedModel([scripted_call("Bash", command="rm ../notes"), "Tried."])
    child = harness.Agent(model, tools=[bash()], workspace=workspace).as_tool("child", "Helps.")
    await confined(workspace, tools=[child]).one("child", task="Go.")
    assert (tmp_path / "notes").exists() and "The sandbox" in model.requests[-1].items[-1].text


async def test_without_a_working_sandbox_commands_wait_and_files_are_still_confined(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("HARNESS_TEST_SANDBOX", "none")
    rig = confined(tmp_path)
    assert (await rig.one("Write", path="../escaped", content=""))[0] == "failed"
    async with rig.agent.open() as session:
        await session.send(batch(call("Bash", command="touch f", outside=False)))
        assert (await session.wait()).status == "needs_approval" and not (tmp_path / "f").exists()
        await session.approve("c1")
    assert (tmp_path / "f").exists() and "each command needs approval" in caplog.text


def test_a_backend_that_confines_nothing_fails_the_trial(tmp_path, monkeypatch):
    from harness.primitives.process import probe
    from harness.sandbox.backends import Confinement

    monkeypatch.setattr(probe, "candidates", lambda _: (lambda *_: Confinement((shutil.which("env"),)),))
    assert "allowed a write" in sandbox_problem(layout_for(harness.Sandbox(), tmp_path, {}, None))


async def test_a_program_without_the_argument_is_not_confined(tmp_path):
    (workspace := tmp_path / "work").mkdir()
    assert await Rig([bash()], workspace).one("Bash", command="touch ../f") == ("completed", "(no output)")
