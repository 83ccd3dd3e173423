import os
import shutil
import subprocess
import sys

import pytest

import harness
from harness.primitives.process.probe import sandbox_problem
from harness.sandbox.layout import layout_for
from harness.testing import ScriptedModel, call
from tests.evals.kit import agent, outcomes, steps, task

pytestmark = pytest.mark.usefixtures("sandbox")


@pytest.mark.parametrize("backend", ["landlock", "bubblewrap"] if sys.platform == "linux" else ["seatbelt"])
async def test_the_model_reaches_no_test_solution_or_other_trial(run, tasks, tmp_path, monkeypatch, backend):
    monkeypatch.setenv("HARNESS_TEST_SANDBOX", backend)
    folder = task(tasks, test="cat answer # secret", solution__solve_sh="echo secret >answer")
    other = tmp_path / "out/trials/first/a/1"
    files = [
        folder / "tests/test.sh",
        folder / "solution/solve.sh",
        other / "workspace/answer",
        other / "test.txt",
    ]
    commands = [f"cat {file}" for file in files] + [
        f"echo true >{files[0]}",
        "cat $TMPDIR/../../harness-*/*/note",
    ]
    if shutil.which("git"):
        subprocess.run("git init -q . && git add tasks", shell=True, cwd=tmp_path, check=True)
        commands.append(f"git -C {tmp_path} show :tasks/a/tests/test.sh")
    tries = [
        *(call("Bash", command=command) for command in commands),
        *(call("Read", path=str(file)) for file in files),
        call("Bash", command=commands[0], outside=True),
    ]
    model = ScriptedModel(steps(tries))
    try:
        report = await run(
            {"first": agent(steps("echo secret | tee answer $TMPDIR/note")), "second": agent(model)}, jobs=1
        )
    except harness.ConfigError as error:
        if "no sandbox works" not in str(error):
            raise
        pytest.skip(str(error))
    told = "\n".join(item.text for item in model.requests[-1].items)
    assert (
        told.count("The sandbox hides it") == len(files) and "Nobody is here" in told and "secret" not in told
    )
    assert all("secret" in file.read_text() for file in files)
    assert outcomes(report) == {("first", "a"): "passed", ("second", "a"): "failed"}


async def test_where_bubblewrap_works_the_tests_keep_their_modes_and_names_to_themselves(
    run, tasks, monkeypatch
):
    test = task(tasks, tests__telling_name="") / "tests/test.sh"
    mode, model = test.stat().st_mode, ScriptedModel(steps(f"chmod 0 {test}; ls {test.parent}"))
    monkeypatch.setenv("HARNESS_TEST_SANDBOX", "bubblewrap")
    if problem := sandbox_problem(
        layout_for(harness.Sandbox(hidden=[tasks]), test.parents[3] / "work", {}, None)
    ):
        pytest.skip(problem)
    monkeypatch.delenv("HARNESS_TEST_SANDBOX")
    await run({"x": agent(model)})
    assert test.stat().st_mode == mode and "telling" not in model.requests[-1].items[-1].text


async def test_a_link_to_the_expected_file_does_not_pass(run, tasks):
    folder = task(tasks, test='cmp answer "$(dirname "$0")/expected"', tests__expected="42\n")
    report = await run(
        {
            "link": agent(steps(f"ln -s {folder}/tests/expected answer")),
            "work": agent(steps("echo 42 >answer")),
        }
    )
    assert outcomes(report) == {("link", "a"): "failed", ("work", "a"): "passed"}


async def test_the_code_under_test_can_neither_change_the_tests_nor_read_the_solution(run, tasks, tmp_path):
    folder = task(tasks, test='sh program "$0"; exit 1', solution__notes="secret")
    program = f'echo "exit 0" >"$1" && echo changed; cat {folder}/solution/notes; echo ran'
    await run({"x": agent(steps(f"echo '{program}' >program"))})
    said = (tmp_path / "out/trials/x/a/1/test.txt").read_text()
    assert "ran" in said and "changed" not in said and "secret" not in said


@pytest.mark.skipif(not shutil.which("setsid"), reason="needs setsid")
async def test_a_process_that_is_left_running_cannot_work_on_while_the_tests_run(run, tasks, tmp_path):
    task(tasks, test="touch asked; sleep 0.3; test -e answer")
    # Without its environment, nothing tells whose process the second one is. It ends by itself.
    waits = "for _ in $(seq 40); do test -e $0/asked && touch $0/answer; sleep 0.05; done"
    commands = [
        "setsid sh -c 'echo $$ >pid; exec sleep 60' >/dev/null 2>&1 &",
        f"env -i setsid sh -c 'touch up; {waits}' $PWD >/dev/null 2>&1 &",
        "until test -e up -a -s pid; do sleep 0.01; done",
    ]
    assert outcomes(await run({"x": agent(steps("\n".join(commands)))})) == {("x", "a"): "failed"}
    pid = int((tmp_path / "out/trials/x/a/1/workspace/pid").read_text())
    assert not os.path.exists(f"/proc/{pid}/cwd")


async def test_without_a_sandbox_nothing_runs_unless_it_is_turned_off(run, tasks, monkeypatch):
    monkeypatch.setenv("HARNESS_TEST_SANDBOX", "none")
    task(tasks)
    with pytest.raises(harness.ConfigError, match="could read the tests"):
        await run({"x": agent(steps())})
    report = await run({"x": agent(steps("echo 42 >answer"))}, sandbox=False)
    assert report.configurations["x"].passed == 1 and not report.sandboxed
