import shutil
from importlib.util import find_spec

import pytest

from benchmarks.scale.server import NOT_FOUND, temporal_server
from tests.postgres import missing, postgres, postgres_url  # noqa: F401

if not find_spec("temporalio"):

    class _Missing(pytest.Module):
        def collect(self):
            missing("temporalio is not installed: it comes with the extra `temporal`")

    def pytest_pycollect_makemodule(module_path, parent):
        return _Missing.from_parent(parent, path=module_path)


@pytest.fixture(scope="session")
def address():
    """Of a server that suggests a new run after 100 events, not thousands."""
    if not (program := shutil.which("temporal")):
        missing(NOT_FOUND)
    with temporal_server(program, "limit.historyCount.suggestContinueAsNew=100") as address:
        yield address
