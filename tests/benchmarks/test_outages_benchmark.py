"""Short runs of `python -m benchmarks outages`."""

import pytest

from benchmarks.outages import batch, edits, faults


async def test_random_outages_under_a_host_destroy_no_work(tmp_path):
    happened, breaches = await faults.measure(tmp_path, None, faults=8, seed=1)
    assert happened["commands"] > 0
    assert {name: times for name, times in breaches.items() if times} == {}


async def test_a_formatter_runs_after_the_edits_of_its_reply(tmp_path):
    assert await edits.measure(tmp_path, runs=4, load=0) == ({"runs": 4}, {"runs with a wrong file": 0})


@pytest.mark.parametrize("style", batch.STYLES)
def test_a_batch_that_ctrl_c_stopped_is_right_when_run_again(tmp_path, style):
    _, breaches = batch.measure(tmp_path / "batch", style, sessions=40, seed=1)
    assert not any(breaches.values())
