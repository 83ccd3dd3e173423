import pytest

import harness
from tests.postgres import postgres, postgres_url  # noqa: F401


@pytest.fixture(params=["memory", "file", "postgres"])
def any_store(request, tmp_path):
    if request.param == "postgres":
        return harness.PostgresStore(request.getfixturevalue("postgres_url"))
    return harness.MemoryStore() if request.param == "memory" else harness.FileStore(tmp_path / "sessions")


@pytest.fixture
def store():
    return harness.MemoryStore()
