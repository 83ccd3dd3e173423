"""The tests that every `OperationManager` must pass."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio
from attrs import evolve, frozen

from harness.protocols import Executor, Job, Operation, OperationManager, Operations, Outcome, Recovery, Site
from harness.testing.operations_rig import Rig, text, until
from harness.tools import bash
from harness.util.exceptions import unwrap_group

TEST_TIMEOUT = 120
_KINDS = ("report", "repeat", "shell")


@frozen
class _Probe:
    """The Python equivalent of the shell command in `_probe`. Its type is named after its recovery."""

    type: str
    recovery: Recovery
    version: int = 1

    async def run(self, job: Job) -> Outcome:
        name, workspace = str(job.state["name"]), job.session.workspace
        job.progress("so far")
        with open(workspace / name, "a") as runs:
            runs.write(f"{job.operation.key}\n")
        await until((workspace / f"{name}.go").exists, TEST_TIMEOUT)
        if job.state["fail"]:
            raise RuntimeError("it broke")
        return Outcome.of("completed", f"so far\nresult of {name}")


def _probe(rig: Rig, operations: Operations, kind: str, name: str, *, go: bool, **options: Any) -> Operation:
    """Make an operation that appends a line to the file `name`, waits for `name.go`, and ends."""
    fail = options.pop("fail", False)
    if go:
        _go(rig, name)
    if kind != "shell":
        return rig.operation(operations, kind, name=name, fail=fail, **options)
    ending = "echo it broke; exit 1" if fail else f"echo result of {name}"
    command = f"echo so far; echo ran >>{name}; until [ -e {name}.go ]; do sleep 0.05; done; {ending}"
    return rig.operation(operations, kind, command=command, **options)


def _go(rig: Rig, name: str) -> None:
    (rig.workspace / f"{name}.go").touch()


def _expect(rig: Rig, name: str, outcome: Outcome, status: str, words: str = "", *, runs: int) -> None:
    found = len(rig.read(name).splitlines())
    if (outcome.status, found) != (status, runs) or words not in text(outcome):
        raise AssertionError(
            f"{name}: expected {status} with {words!r} after {runs} runs, but found {outcome} after {found}"
        )


def _case(test: Callable[[Any, Rig], Awaitable[None]]) -> Callable[[Any, OperationManager, Path], None]:
    """Give a test its own Trio run, so that it needs no pytest plugin."""

    async def rigged(self: object, rig: Rig) -> None:
        try:
            with trio.fail_after(TEST_TIMEOUT):
                await test(self, rig)
        finally:
            with trio.move_on_after(TEST_TIMEOUT), suppress(Exception):
                async with rig.open() as operations:
                    await operations.sweep()

    def run(self: object, manager: OperationManager, tmp_path: Path) -> None:
        executors: list[Executor] = [_Probe("report", "report"), _Probe("repeat", "repeat"), bash().executor]
        try:
            trio.run(rigged, self, Rig(manager, tmp_path, executors))
        except ExceptionGroup as group:
            raise unwrap_group(group) from None

    return run


class OperationsConformance:
    """A pytest suite that checks a custom operation manager.

    Subclass it under a name that starts with `Test`, and define a fixture named `manager`.

    The tests use two custom operation types, which need the session's executors, and real commands, which
    must run in the directory `tmp_path`. A change of owner is simulated by a second `open`; no process is
    killed.
    """

    @_case
    async def test_operations_run_side_by_side_and_each_gets_its_own_outcome(self, rig: Rig) -> None:
        names = {f"{kind}{number}": kind for kind in _KINDS for number in range(3)}

        async def run(name: str) -> None:
            outcome = await operations.run(_probe(rig, operations, names[name], name, go=False))
            _expect(rig, name, outcome, "completed", f"result of {name}", runs=1)

        async with rig.open() as operations, trio.open_nursery() as nursery:
            for name in names:
                nursery.start_soon(run, name)
            await until(lambda: all(map(rig.read, names)))
            for name in names:
                _go(rig, name)

    @_case
    async def test_a_failure_is_an_outcome(self, rig: Rig) -> None:
        async with rig.open() as operations:
            for kind in _KINDS:
                outcome = await operations.run(_probe(rig, operations, kind, kind, go=True, fail=True))
                _expect(rig, kind, outcome, "failed", "it broke", runs=1)

    @_case
    async def test_one_key_runs_once_however_often_it_is_asked_for(self, rig: Rig) -> None:
        async def run(operation: Operation) -> None:
            _expect(rig, operation.type, await operations.run(operation), "completed", "result", runs=1)

        async with rig.open() as operations:
            for kind in _KINDS:
                operation = _probe(rig, operations, kind, kind, go=True)
                async with trio.open_nursery() as nursery:
                    for _ in range(3):
                        nursery.start_soon(run, operation)
                await operations.cancel(operation)
                await run(operation)

    @_case
    async def test_an_unknown_type_or_version_fails_that_operation_alone(self, rig: Rig) -> None:
        async with rig.open() as operations:
            for kind in _KINDS:
                other = evolve(_probe(rig, operations, kind, kind, go=True), type="nonesuch")
                _expect(rig, kind, await operations.run(other), "failed", "nonesuch", runs=0)
                newer = evolve(_probe(rig, operations, kind, kind, go=True), version=977)
                _expect(rig, kind, await operations.run(newer), "failed", "977", runs=0)
                known = _probe(rig, operations, kind, kind, go=True)
                _expect(rig, kind, await operations.run(known), "completed", runs=1)

    @_case
    async def test_a_cancel_ends_what_runs(self, rig: Rig) -> None:
        async with rig.open() as operations:
            for kind in _KINDS:
                outcome = await rig.cancel(operations, _probe(rig, operations, kind, kind, go=False), kind)
                _expect(rig, kind, outcome, "canceled", runs=1)

    @_case
    async def test_what_is_canceled_before_it_starts_never_does(self, rig: Rig) -> None:
        async with rig.open() as operations:
            for kind in _KINDS:
                overtaken = _probe(rig, operations, kind, kind, go=True)
                await operations.cancel(overtaken)
                _expect(rig, kind, await operations.run(overtaken), "canceled", runs=0)
                logged = evolve(_probe(rig, operations, kind, kind, go=True), status="canceling")
                _expect(rig, kind, await operations.run(logged), "canceled", runs=0)

    @_case
    async def test_the_deadline_fails_it(self, rig: Rig) -> None:
        async with rig.open() as operations:
            for kind in _KINDS:
                outcome = await operations.run(_probe(rig, operations, kind, kind, go=False, timeout=0.2))
                _expect(rig, kind, outcome, "failed", runs=int(bool(rig.read(kind))))

    @_case
    async def test_peek_shows_the_latest_output(self, rig: Rig) -> None:
        async with rig.open() as operations:
            for kind in _KINDS:
                operation = _probe(rig, operations, kind, kind, go=False)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(operations.run, operation)
                    while "so far" not in await operations.peek(operation):
                        await trio.sleep(0.01)
                    _go(rig, kind)

    @_case
    async def test_the_next_owner_recovers_each_kind_in_its_own_way(self, rig: Rig) -> None:
        async with rig.open() as operations:
            started = {kind: _probe(rig, operations, kind, kind, go=False) for kind in _KINDS}
            for kind, operation in started.items():
                await rig.abandon(operations, operation, kind)
        async with rig.open() as operations:
            for kind, status, runs in (
                ("report", "failed", 1),
                ("repeat", "completed", 2),
                ("shell", "completed", 1),
            ):
                _go(rig, kind)
                outcome = await operations.run(evolve(started[kind], resumed=True))
                _expect(rig, kind, outcome, status, "" if kind == "report" else "so far\nresult", runs=runs)
        if set(rig.read("repeat").split()) != {started["repeat"].key}:
            raise AssertionError("expected a repeat to get the same key")

    @_case
    async def test_a_result_waits_for_the_next_owner_until_it_is_released(self, rig: Rig) -> None:
        async with rig.open() as operations:
            operation = _probe(rig, operations, "shell", "a", go=True)
            await operations.run(operation)
        for _ in range(2):
            async with rig.open() as operations:
                outcome = await operations.run(evolve(operation, resumed=True))
                _expect(rig, "a", outcome, "completed", "result of a", runs=1)

    @_case
    async def test_the_next_owner_starts_a_command_only_at_the_site_that_was_logged(self, rig: Rig) -> None:
        async with rig.open() as operations:
            here, elsewhere = (_probe(rig, operations, "shell", name, go=True) for name in "ab")
        async with rig.open() as operations:
            _expect(rig, "a", await operations.run(evolve(here, resumed=True)), "completed", runs=1)
            elsewhere = evolve(elsewhere, resumed=True, site=Site("another host", "another boot"))
            _expect(rig, "b", await operations.run(elsewhere), "failed", runs=0)

    @_case
    async def test_the_next_owner_finishes_a_cancel(self, rig: Rig) -> None:
        async with rig.open() as operations:
            operation = _probe(rig, operations, "shell", "a", go=False)
            await rig.abandon(operations, operation, "a")
        async with rig.open() as operations:
            outcome = await operations.run(evolve(operation, resumed=True, status="canceling"))
            _expect(rig, "a", outcome, "canceled", "so far", runs=1)

    @_case
    async def test_a_former_owners_late_start_does_not_run_what_was_released(self, rig: Rig) -> None:
        async with rig.open() as former, rig.open() as owner:
            for name, runs in (("ran", 1), ("canceled", 0)):
                late = _probe(rig, former, "shell", name, go=True)
                resumed = evolve(late, resumed=True, status="awaiting" if runs else "canceling")
                await owner.run(resumed)
                await owner.release(resumed)
                await owner.sweep()
                outcome = await former.run(late)
                _expect(rig, name, outcome, outcome.status, runs=runs)

    @_case
    async def test_a_sweep_ends_what_commands_left_behind(self, rig: Rig) -> None:
        child = "trap 'echo >>ended; exit' TERM; echo >began; for n in $(seq 999); do sleep 0.1; done"
        async with rig.open() as operations:
            operation = rig.operation(operations, "shell", command=f"({child}) >/dev/null 2>&1 &")
            outcome = await operations.run(operation)
            await operations.release(operation)
            await until(lambda: rig.read("began"))
            _expect(rig, "ended", outcome, "completed", runs=0)
            await operations.sweep()
            _expect(rig, "ended", outcome, "completed", runs=1)
