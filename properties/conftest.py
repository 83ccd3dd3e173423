"""Hypothesis profiles: `seeded` is deterministic, and `soak` draws new cases for `--soak` seconds."""

import gc
import time

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("soak", settings.get_profile("seeded"), derandomize=False, print_blob=True)


def pytest_addoption(parser):
    parser.addoption(
        "--soak", type=float, default=0, metavar="SECONDS", help="run the soak profile for this many seconds"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "search: draws its cases, so --soak repeats it")
    settings.load_profile("soak" if config.getoption("soak") else "seeded")


def pytest_collection_finish():
    gc.freeze()  # Each full collection would otherwise go through every imported module.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    start = time.monotonic()
    result = yield
    if item.get_closest_marker("search"):
        searches = sum(bool(each.get_closest_marker("search")) for each in item.session.items)
        while time.monotonic() - start < item.config.getoption("soak") / searches:
            item.runtest()
    return result
