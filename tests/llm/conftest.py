import pytest
from trio.testing import MockClock

from tests.llm.kit import MODELS


@pytest.fixture(params=list(MODELS))
def wire(request):
    return request.param


@pytest.fixture
def clock():
    """A mock clock that jumps only after a real pause, so that loopback data arrives first."""
    return MockClock(autojump_threshold=0.02)
