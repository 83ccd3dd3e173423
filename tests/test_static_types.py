"""The manual's examples, the programs in examples/ and `typed_claims.py` pass strict mypy and pyright."""

import inspect
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from harness.agent import Agent, _Options
from harness.records.log import Record
from tests.test_docs import ROOT, blocks


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("programs")
    for block in blocks("python"):
        (directory / f"page_{re.sub(r'[^a-z0-9]', '_', block.id.lower())}.py").write_text(block.values[0])
    for path in [*ROOT.glob("examples/*.py"), Path(__file__).with_name("typed_claims.py")]:
        shutil.copy(path, directory)
    narrowing = ["from typing import assert_type", "import harness", "def f(event: harness.Event) -> None:"]
    for cls in get_args(Record):
        narrowing.insert(0, f"from {cls.__module__} import {cls.__name__}")
        narrowing.append(f"    if event.type == {cls.tag!r}: assert_type(event.record, {cls.__name__})")
    (directory / "every_record_narrows.py").write_text("\n".join(narrowing))
    (directory / "mypy.ini").write_text(f"[mypy]\nstrict = true\nmypy_path = {ROOT}\nfollow_imports = silent")
    (directory / "pyrightconfig.json").write_text(
        json.dumps({"typeCheckingMode": "strict", "extraPaths": [str(ROOT)]})
    )
    return directory


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "command",
    [
        ["mypy", "--cache-dir", ROOT / ".mypy_cache/programs", "."],
        ["pyright", "--pythonpath", sys.executable],
    ],
    ids=["mypy", "pyright"],
)
def test_the_programs_pass_a_strict_type_checker(programs, command, monkeypatch):
    pytest.importorskip(command[0], reason="the extra dev is not installed")
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # Or it asks the network for a newer version.
    ran = subprocess.run([sys.executable, "-m", *command], cwd=programs, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_the_overloads_of_agent_take_every_argument_that_it_does():
    arguments = set(inspect.signature(Agent).parameters) - {"model", "output"}
    assert arguments == set(_Options.__annotations__)
