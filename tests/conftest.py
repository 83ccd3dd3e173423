import os
import signal

import pytest
import trio

from harness.primitives.process.probe import sandbox_problem
from harness.records.sandbox import Sandbox
from harness.sandbox.layout import layout_for


@pytest.fixture(autouse=True, scope="session")
def default_sigint():
    """Restore Ctrl-C if pytest started with SIGINT ignored, as a shell's background jobs do.

    Python installs no handler in that case, so neither does Trio, and children inherit the ignored signal.
    """
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def autojump_clock(autojump_clock, monkeypatch):
    """Tidy the operations' directories without a thread, since the clock would jump while it works."""

    async def inline(function, *args):
        await trio.lowlevel.checkpoint()
        return function(*args)

    monkeypatch.setattr("harness.operations.directories.with_descriptors", inline)
    return autojump_clock


@pytest.fixture(scope="session")
def no_sandbox(tmp_path_factory):
    """Why this machine has no sandbox, if it has none. `HARNESS_TEST_SANDBOX=none` takes it away."""
    return sandbox_problem(layout_for(Sandbox(network=False), tmp_path_factory.mktemp("probe"), {}, None))


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch, no_sandbox):
    """Hide the user's sessions, defaults, keys and proxies from every test."""
    for name in list(os.environ):
        ours = name.startswith("HARNESS_") and not name.startswith(("HARNESS_LIVE", "HARNESS_TEST"))
        if ours or name.upper().endswith(("_API_KEY", "_BASE_URL", "_AUTH_TOKEN", "_PROXY", "OLLAMA_HOST")):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HARNESS_HOME", str(home))
    monkeypatch.setenv("HARNESS_CONFIG", str(home / "config"))
    if no_sandbox:
        monkeypatch.setenv("HARNESS_SANDBOX", "off")
    return home
