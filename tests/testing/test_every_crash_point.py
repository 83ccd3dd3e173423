"""The whole sweep of single crashes. `pytest properties` has time only for a part of it."""

import pytest

from harness.testing import Simulator
from harness.testing.simulator.loading import scenarios


@pytest.mark.parametrize("name", scenarios())
def test_every_guarantee_holds_through_each_fault_at_each_point(name):
    assert Simulator().sweep(scenarios()[name]) > 100
