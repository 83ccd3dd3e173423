"""The mutation runner, on a project of one small module."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = '''\
LIMIT = True


def tested(flag: int | None):
    """Returns 1."""
    return not flag


def untested():
    return False
'''
TESTS = """\
from pathlib import Path

from harness.core.rules import LIMIT, tested, untested


def test_a_claim():
    assert LIMIT and tested(0) is True


def test_that_always_fails():
    assert untested() is None


def test_that_fails_every_other_time():
    untested()
    with (runs := Path("runs")).open("a") as file:
        file.write(".")
    assert len(runs.read_text()) % 2
"""


def test_only_a_test_that_fails_because_of_a_mutant_kills_it_and_a_second_run_judges_nothing(tmp_path):
    def run():
        command = [sys.executable, "-m", "properties.mutation", "core", "--by", "tests"]
        env = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True)

    shutil.copytree(Path(__file__).parents[1] / "properties/mutation", tmp_path / "properties/mutation")
    files = {"harness/core/rules.py": SOURCE, "tests/test_rules.py": TESTS}
    files["pyproject.toml"] = '[tool.pytest.ini_options]\npython_functions = "test_*"\n'
    for name, text in (files | {"harness/__init__.py": "", "properties/__init__.py": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    first, second = run(), run()
    rows = json.loads((tmp_path / ".mutation/core/seed-0.json").read_text())
    assert {row["mutant"]["line"]: row["verdict"] for row in rows} == {
        1: "killed",
        6: "killed",
        10: "survived",
    }
    assert "harness/core/rules.py:10\n    - return False\n    + return True" in first.stdout
    assert (second.stdout, "killed" in second.stderr) == (first.stdout, False)
    assert (tmp_path / "harness/core/rules.py").read_text() == SOURCE
