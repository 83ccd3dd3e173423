"""Runs pytest on a copy of the checkout, in a fork of this process, which has imported the libraries."""

import gc
import json
import os
import shutil
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import pytest
from attrs import asdict, frozen
from coverage import Coverage

from properties.mutation.swapping import functions_in, swap

LIBRARIES = (
    "asyncio",
    "cattrs",
    "docstring_parser",
    "httpx",
    "hypothesis.stateful",
    "jsonschema",
    "msgspec",
    "pdb",
    "platformdirs",
    "pytest_trio.plugin",
    "trio.testing",
    "trio_websocket",
)
OURS = ("harness", "properties", "tests", "benchmarks", "examples", "docs")
IMPORT = "import"
"""Takes the place of a test's name until the first test starts."""


@frozen
class Test:
    """A test that passed without a mutant. `lines` holds the text of the lines that it ran, by file."""

    name: str
    cpu: float
    wall: float
    lines: dict[str, list[str]]


class Copy:
    """A copy of the checkout, in `folder`. Bytecode is kept from one run to the next."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.folder, self.tree = folder, folder / "tree"
        self.current = folder / "current"
        """Holds the name of the test that is running."""
        for stale in self.tree.rglob("*.py"):
            stale.unlink()
        for name in OURS:
            if (root / name).exists():
                ignore = shutil.ignore_patterns("__pycache__")
                shutil.copytree(root / name, self.tree / name, ignore=ignore, dirs_exist_ok=True)
        for file in (*root.glob("*.toml"), *root.glob("*.md")):
            shutil.copy2(file, self.tree)
        for library in LIBRARIES:
            import_module(library)

    def write(self, path: str, source: str) -> None:
        file = self.tree / path
        file.write_text(source)
        # Python would trust the bytecode of a file of the same size that was written in the same second.
        for compiled in file.parent.glob(f"__pycache__/{file.stem}.*"):
            compiled.unlink()

    def survey(self, files: list[str], paths: list[str], keyword: str) -> list[Test]:
        """Run the test files without a mutant, and see which lines of `paths` each passing test runs."""
        found = self.folder / "survey.json"

        def work() -> None:
            coverage = Coverage(str(self.folder / "coverage"), data_suffix=True, branch=True, include=paths)
            coverage.start()
            _import(paths)  # Or the lines that run on import would belong to one test.
            timer = _Timer(coverage)
            code = self._pytest([*files, "-k", keyword, "--timeout=1200"], timer)
            coverage.stop()
            coverage.save()
            if code not in (
                pytest.ExitCode.OK,
                pytest.ExitCode.TESTS_FAILED,
                pytest.ExitCode.NO_TESTS_COLLECTED,
            ):
                raise RuntimeError(f"pytest ended with {code!r}")
            for path in paths:
                text = Path(path).read_text().split("\n")
                for line, names in coverage.get_data().contexts_by_lineno(str(self.tree / path)).items():
                    for name in timer.passed.keys() & names:
                        timer.passed[name].lines.setdefault(path, []).append(text[line - 1].strip())
            found.write_text(json.dumps([asdict(test) for test in timer.passed.values()]))

        if not _succeeds(self._fork(work)):
            raise RuntimeError(f"The tests could not be run. See {self.folder / 'output'}.")
        return [Test(**test) for test in json.loads(found.read_text())]

    def first_failure(self, tests: list[Test]) -> str | None:
        """Run the tests in this order, and name the first that fails, loops or hangs."""

        def work() -> None:
            _limit(cpu=30, wall=300)
            sys.exit(self._pytest([*_files(tests), "-x", "--tb=no"], _Chosen(self.current, tests)))

        self.current.write_text(IMPORT)
        return None if _succeeds(self._fork(work)) else self.current.read_text()

    @contextmanager
    def collected(self, tests: list[Test], paths: list[str]) -> Iterator["Collected"]:
        """Collect the tests once, in a process that forks for each run."""
        ours, theirs = Pipe()

        def work() -> None:
            ours.close()
            _import(paths)
            sys.exit(self._pytest([*_files(tests), "-x", "--tb=no"], _Server(self, theirs)))

        child = self._fork(work)
        theirs.close()
        try:
            with ours:
                yield Collected(self, ours)
        finally:
            _succeeds(child)

    def _pytest(self, arguments: list[str], plugin: object) -> int:
        options = ["-q", "--assert=plain", "-p", "no:cacheprovider", f"--basetemp={self.folder / 'tmp'}"]
        return pytest.main([*options, *arguments], [plugin])

    def _fork(self, work: Callable[[], None]) -> int:
        gc.freeze()  # Or the child's collections would copy all of our memory.
        if child := os.fork():
            return child
        code = 1
        try:
            self._enter()
            work()
            code = 0
        except SystemExit as stop:
            code = int(bool(stop.code))
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(code)

    def _enter(self) -> None:
        os.setsid()
        os.chdir(self.tree)
        output = os.open(self.folder / "output", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.environ["PYTHONPATH"] = str(self.tree)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        sys.dont_write_bytecode = False
        sys.path.insert(0, str(self.tree))
        for name in [name for name in sys.modules if name.partition(".")[0] in OURS]:
            del sys.modules[name]


class Collected:
    """Runs tests at a fraction of the cost of `Copy.first_failure`, for a mutant that can be swapped in."""

    def __init__(self, copy: Copy, server: Connection) -> None:
        self._copy, self._server = copy, server
        try:
            server.recv()
        except EOFError:
            raise RuntimeError(f"The tests do not load. See {copy.folder / 'output'}.") from None

    def first_failure(self, tests: list[Test], path: str, source: str) -> str | None:
        """`source` is what the file at `path` held before it was mutated."""
        self._copy.current.write_text(IMPORT)
        self._server.send(([asdict(test) | {"lines": {}} for test in tests], path, source))
        return None if self._server.recv() else self._copy.current.read_text()


def _files(tests: list[Test]) -> list[str]:
    return list(dict.fromkeys(test.name.partition("::")[0] for test in tests))


def _import(paths: list[str]) -> None:
    for path in paths:
        import_module(path.removesuffix(".py").removesuffix("/__init__").replace("/", "."))


def _succeeds(child: int) -> bool:
    try:
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)  # A test that was cut short leaves its processes.
    return os.waitpid(child, 0)[1] == 0


def _limit(*, cpu: float, wall: float) -> None:
    """Have the kernel end this process at either limit."""
    signal.setitimer(signal.ITIMER_PROF, cpu)
    signal.setitimer(signal.ITIMER_REAL, wall)


def _cpu() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


class _Timer:
    """A pytest plugin that times each test, and names it to coverage."""

    def __init__(self, coverage: Coverage) -> None:
        self.coverage, self.passed, self.spoiled = coverage, {}, set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        self.coverage.switch_context(item.nodeid)
        cpu, wall = _cpu(), time.monotonic()
        result = yield
        if item.nodeid not in self.spoiled:
            self.passed[item.nodeid] = Test(item.nodeid, _cpu() - cpu, time.monotonic() - wall, {})
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self.spoiled.add(report.nodeid)


class _Chosen:
    """A pytest plugin that runs the given tests in order, each within limits, and writes down which runs."""

    def __init__(self, current: Path, tests: list[Test]) -> None:
        self.current, self.tests = current, tests

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        by_name = {item.nodeid: item for item in session.items}
        session.items = [by_name[test.name] for test in self.tests if test.name in by_name]
        if simulator := sys.modules.get("harness.testing.simulator"):
            simulator.shrink = lambda plan, fails: plan  # Nobody reads the failure.

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.current.write_text(nodeid)
        test = next(test for test in self.tests if test.name == nodeid)
        _limit(cpu=3 + 3 * test.cpu, wall=30 + 5 * test.wall)


class _Server(_Chosen):
    """Forks for each request of `Collected`. The child returns to pytest, which then runs its tests."""

    def __init__(self, copy: Copy, client: Connection) -> None:
        super().__init__(copy.current, [])
        self.tree, self.client = copy.tree, client

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        if session.testsfailed:
            return
        gc.unfreeze()  # Frozen objects are not listed.
        functions = functions_in(self.tree)
        gc.freeze()
        self.client.send(True)
        while True:
            try:
                tests, path, source = self.client.recv()
            except EOFError:
                os._exit(0)
            if not (child := os.fork()):
                break
            self.client.send(_succeeds(child))
        os.setsid()
        self.client.close()
        swap(functions, self.tree / path, source)
        self.tests = [Test(**test) for test in tests]
        super().pytest_runtestloop(session)
