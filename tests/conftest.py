import os

import pytest


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test sees the user's sessions, keys or proxies."""
    for name in list(os.environ):
        ours = name.startswith("HARNESS_") and not name.startswith(("HARNESS_LIVE", "HARNESS_TEST"))
        if ours or name.upper().endswith(("_API_KEY", "_BASE_URL", "_AUTH_TOKEN", "_PROXY", "OLLAMA_HOST")):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HARNESS_HOME", str(home))
    return home
