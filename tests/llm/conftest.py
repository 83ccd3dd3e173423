import pytest
from trio.testing import MockClock

from tests.llm.kit import MODELS


@pytest.fixture(params=list(MODELS))
def wire(request):
    return request.param


@pytest.fixture
def clock():
    """It jumps only after a real pause, in which the loopback delivers what was sent."""
    return MockClock(autojump_threshold=0.02)
