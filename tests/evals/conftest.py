import tempfile
from functools import partial

import pytest

from harness.evals import evaluate


@pytest.fixture(autouse=True)
def private_temporary(tmp_path_factory, monkeypatch):
    """An unfinished trial keeps its temporary directory."""
    monkeypatch.setenv("TMPDIR", directory := str(tmp_path_factory.mktemp("tmp")))
    monkeypatch.setattr(tempfile, "tempdir", directory)


@pytest.fixture
def tasks(tmp_path):
    return tmp_path / "tasks"


@pytest.fixture
def run(tasks, tmp_path, no_sandbox):
    return partial(evaluate, tasks, out=tmp_path / "out", sandbox=not no_sandbox, jobs=2)


@pytest.fixture
def sandbox(no_sandbox):
    if no_sandbox:
        pytest.skip(no_sandbox)
