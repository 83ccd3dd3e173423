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
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pytest
from attrs import asdict, frozen
from coverage import Coverage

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
            for path in paths:  # Or the lines that run on import would belong to one test.
                import_module(path.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
            coverage.start()
            timer = _Timer(coverage)
            code = self._pytest([*files, "-k", keyword], timer)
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

        if not self._fork(work):
            raise RuntimeError(f"The tests could not be run. See {self.folder / 'output'}.")
        return [Test(**test) for test in json.loads(found.read_text())]

    def first_failure(self, tests: list[Test]) -> str | None:
        """Run the tests in this order, and name the first that fails, loops or hangs."""
        current = self.folder / "current"
        current.write_text(IMPORT)

        def work() -> None:
            _limit(cpu=30, wall=300)
            files = dict.fromkeys(test.name.partition("::")[0] for test in tests)
            sys.exit(self._pytest([*files, "-x", "--tb=line"], _Chosen(tests, current)))

        return None if self._fork(work) else current.read_text()

    def _pytest(self, arguments: list[str], plugin: object) -> int:
        options = ["-q", "--assert=plain", "-p", "no:cacheprovider", f"--basetemp={self.folder / 'tmp'}"]
        return pytest.main([*options, *arguments], [plugin])

    def _fork(self, work: Callable[[], None]) -> bool:
        gc.freeze()  # Or the child's collections would copy all of our memory.
        if child := os.fork():
            try:
                os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child, signal.SIGKILL)  # A test that was cut short leaves its processes.
            return os.waitpid(child, 0)[1] == 0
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

    def __init__(self, tests: list[Test], current: Path) -> None:
        self.tests, self.current = {test.name: test for test in tests}, current

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        by_name = {item.nodeid: item for item in items}
        items[:] = [by_name[name] for name in self.tests if name in by_name]
        if simulator := sys.modules.get("harness.testing.simulator"):
            simulator.shrink = lambda plan, fails: plan  # Nobody reads the failure.

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.current.write_text(nodeid)
        test = self.tests[nodeid]
        _limit(cpu=3 + 3 * test.cpu, wall=30 + 5 * test.wall)
