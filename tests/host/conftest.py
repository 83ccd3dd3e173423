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


@pytest.fixture(params=["memory", "file", "postgres", "pooled"])
def new_store(request, tmp_path):
    """Each call gives the store as another process would have it."""
    if request.param == "memory":
        memory = harness.MemoryStore()
        yield lambda: memory
    elif request.param == "file":
        yield lambda: harness.FileStore(tmp_path / ("deep" * 40) / "sessions")
    elif request.param == "postgres":
        url = request.getfixturevalue("postgres_url")
        yield lambda: harness.PostgresStore(url)
    else:
        name = request.getfixturevalue("postgres_url").partition("?")[0].rpartition("/")[2]
        with request.getfixturevalue("postgres").pooled() as pooled:
            yield lambda: harness.PostgresStore(pooled.url(name))
