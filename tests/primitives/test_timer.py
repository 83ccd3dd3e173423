import pytest
import trio

from harness.errors import ConfigError
from harness.primitives import timer
from tests.primitives.jobs import new_job

STARTED_AT_1000 = {"timeout": 500, "deadline": 1500}


@pytest.mark.parametrize(("now", "left"), [(1000, 300), (1200, 100), (1400, 0), (9000, 0)])
async def test_a_timer_counts_from_its_first_start(tmp_path, autojump_clock, now, left):
    assert await timer(new_job(tmp_path, now=now, at_site=False, **STARTED_AT_1000), 300)
    assert trio.current_time() == pytest.approx(left)


async def test_a_cancel_ends_it_at_once(tmp_path, autojump_clock, nursery):
    job = new_job(tmp_path, now=1000, **STARTED_AT_1000)

    async def cancel():
        await trio.sleep(7)
        job.canceled.set()

    nursery.start_soon(cancel)
    assert not await timer(job, 300)
    assert trio.current_time() == 7


async def test_time_that_the_machine_slept_counts(tmp_path, autojump_clock, nursery):
    job = new_job(tmp_path, now=1000, **STARTED_AT_1000)

    async def suspend():
        await trio.sleep(1)
        job.session.sources.offset += 400

    nursery.start_soon(suspend)
    assert await timer(job, 300)
    assert trio.current_time() == 60


async def test_one_past_its_timeout_never_fires_however_late_the_resume(tmp_path):
    assert not await timer(new_job(tmp_path, now=9000, **STARTED_AT_1000), 501)


@pytest.mark.parametrize("fields", [{"deadline": 1500}, {**STARTED_AT_1000, "recovery": "repeat"}])
async def test_one_that_could_not_keep_its_deadline_is_refused(tmp_path, fields):
    with pytest.raises(ConfigError, match="a timer needs"):
        await timer(new_job(tmp_path, **fields), 1)
