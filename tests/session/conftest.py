import pytest

from tests.session.rig import Rig


@pytest.fixture
def rig():
    return Rig()
