import pytest
import trio
from attrs import evolve, frozen

from harness.errors import ToolError
from harness.operations.directories import DiskOperationDirs
from harness.operations.local import LocalOperations, SessionOperations
from harness.protocols import Outcome
from harness.testing.operations_conformance import OperationsConformance
from harness.testing.operations_rig import Rig, text


class TestLocalOperations(OperationsConformance):
    @pytest.fixture
    def manager(self):
        return LocalOperations()


class Forgetful(SessionOperations):
    async def run(self, operation):
        return await SessionOperations(self._session, self._dirs).run(operation)


class AlwaysHere(SessionOperations):
    async def _is_here(self, operation):
        return True


class NoTombstones(SessionOperations):
    async def release(self, operation):
        await super().release(evolve(operation, resumed=False))


class RepeatsEverything(SessionOperations):
    async def run(self, operation):
        return await super().run(evolve(operation, resumed=False))


@pytest.mark.parametrize(
    ("broken", "test"),
    [
        (Forgetful, "test_one_key_runs_once_however_often_it_is_asked_for"),
        (Forgetful, "test_what_is_canceled_before_it_starts_never_does"),
        (AlwaysHere, "test_the_next_owner_starts_a_command_only_at_the_site_that_was_logged"),
        (NoTombstones, "test_a_former_owners_late_start_does_not_run_what_was_released"),
        (RepeatsEverything, "test_the_next_owner_recovers_each_kind_in_its_own_way"),
    ],
)
def test_the_suite_fails_a_broken_manager(broken, test, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.operations.local.SessionOperations", broken)
    with pytest.raises(AssertionError, match="expected"):
        getattr(OperationsConformance(), test)(LocalOperations(), tmp_path)


@frozen
class Doing:
    run: object
    recovery: str = "report"
    type: str = "doing"
    version: int = 1


async def outcome_of(tmp_path, executor, **changes):
    rig = Rig(LocalOperations(), tmp_path, [executor])
    async with rig.open() as operations:
        return await operations.run(evolve(rig.operation(operations, "doing"), **changes))


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ToolError("Try again."), "Try again."),
        (KeyError("x"), "KeyError: 'x'"),
        (ExceptionGroup("", [ValueError("inner")]), "ValueError: inner"),
        (TimeoutError(), "TimeoutError"),
    ],
)
async def test_an_exception_is_worded_for_the_model(tmp_path, error, expected):
    async def run(job):
        raise error

    assert await outcome_of(tmp_path, Doing(run)) == Outcome.of("failed", expected)


async def test_an_executor_that_returns_no_outcome_fails_its_operation(tmp_path):
    async def run(job):
        return "text"

    assert "must return an Outcome, not str" in text(await outcome_of(tmp_path, Doing(run)))


async def test_another_version_names_those_that_are_known(tmp_path):
    outcome = await outcome_of(tmp_path, Doing(None), version=2)
    assert text(outcome) == "Cannot run version 2 of the operation 'doing': only version 1 is known."


async def test_a_timeout_keeps_the_progress(tmp_path, autojump_clock):
    async def run(job):
        job.progress("half")
        await trio.sleep_forever()

    assert await outcome_of(tmp_path, Doing(run)) == Outcome.of("failed", "Timed out after 60 s.\nhalf")


async def test_a_repeat_gets_its_whole_time_again(tmp_path, autojump_clock):
    async def run(job):
        await trio.sleep(59)
        return Outcome("completed")

    assert (await outcome_of(tmp_path, Doing(run, "repeat"), resumed=True, deadline=0)).status == "completed"


@pytest.mark.parametrize("recovery", ["report", "repeat", "reattach"])
async def test_nothing_runs_after_its_release(tmp_path, recovery):
    runs = []

    async def run(job):
        runs.append(job.operation.key)
        return Outcome("completed")

    rig = Rig(LocalOperations(DiskOperationDirs(tmp_path)), tmp_path, [Doing(run, recovery)])
    async with rig.open() as operations:
        operation = rig.operation(operations, "doing")
        await operations.run(operation)
        await operations.release(operation)
        assert ((await operations.run(operation)).status, runs) == ("failed", [operation.key])
