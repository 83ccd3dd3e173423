import pytest
import trio

from harness.errors import StorageError
from harness.util.exceptions import ungrouped


async def fail_together(*errors):
    async def fail(error):
        raise error

    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep_forever)
            for error in errors:
                nursery.start_soon(fail, error)


async def test_one_error_that_two_tasks_raise_comes_out_alone():
    error = KeyError("once")
    with pytest.raises(KeyError):
        await fail_together(error, error)


async def test_an_outage_that_fails_two_tasks_comes_out_as_one_error():
    with pytest.raises(StorageError):
        await fail_together(StorageError("cannot post"), StorageError("cannot open"))


async def test_an_outage_does_not_hide_another_error():
    with pytest.raises(BaseExceptionGroup) as caught:
        await fail_together(StorageError("cannot post"), KeyError("a bug"))
    assert caught.group_contains(KeyError)
