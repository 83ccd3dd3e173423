import pytest

from tests.session.rig import Rig


@pytest.fixture
def rig():
    return Rig()


@pytest.fixture(autouse=True)
def no_thread_before_a_reattach(request, monkeypatch):
    """The mock clock would jump while the thread ran, and a resumed subagent would time out."""

    async def at_once(function, *arguments):
        return function(*arguments)

    if "autojump_clock" in request.fixturenames:
        monkeypatch.setattr("harness.operations.local.with_descriptors", at_once)
