"""Each program in examples/ runs without a key, and checks what its model was told."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

SERVERS = {"service.py"}  # tests/host/test_service.py runs it.
PROGRAMS = sorted(
    path for path in Path(__file__).parents[1].glob("examples/*.py") if path.name not in SERVERS
)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_runs_and_is_listed(program, tmp_path):
    ran = subprocess.run([sys.executable, program], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
    assert re.search(r"(model|server)\.requests", program.read_text())
    assert program.name in program.with_name("README.md").read_text()
