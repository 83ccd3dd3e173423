"""Finds a test that kills a mutant, as cheaply as it can.

A test kills a mutant only if it fails with the mutant and passes alone without it. A test outside
`properties` may depend on the real clock, so it must also fail a second time, alone.
"""

import json
from collections import Counter
from functools import partial
from hashlib import sha256

from attrs import asdict

from properties.mutation.running import IMPORT, Collected, Copy, Test
from properties.mutation.sample import Mutant
from properties.mutation.swapping import only_changes_a_body

FIRST_BATCH = 8
"""Most mutants die within this many tests, so the other test files need not be imported."""


def surveyed(copy: Copy, files: list[str], paths: list[str], keyword: str) -> list[Test]:
    """Return the passing tests of the files. Only a file that is new or has changed is run for this."""
    cache = copy.folder / "tests.json"
    known = json.loads(cache.read_text()) if cache.exists() else {}
    keys = {
        file: sha256(repr(((copy.tree / file).read_text(), paths, keyword)).encode()).hexdigest()
        for file in files
    }
    if stale := [file for file in files if keys[file] not in known]:
        tests = copy.survey(stale, paths, keyword)
        for file in stale:
            known[keys[file]] = [asdict(test) for test in tests if test.name.startswith(f"{file}::")]
        cache.write_text(json.dumps(known))
    return [Test(**test) for file in files for test in known[keys[file]]]


class Judge:
    """Tries the tests that ran a mutant's lines, for `seconds` of their usual CPU time."""

    def __init__(self, copy: Copy, collected: Collected, tests: list[Test], seconds: float) -> None:
        self.collected = collected
        self.copy, self.tests, self.seconds = copy, {test.name: test for test in tests}, seconds
        self.kills: Counter[tuple[str, str]] = Counter()
        """By mutated file and test."""
        self._controls: dict[tuple[str, bool], bool] = {}

    def verdict(self, mutant: Mutant) -> tuple[str, str]:
        """Return `killed` and the test, `survived` and how much was tried, or `gone` if the lines are."""
        source = (self.copy.tree / mutant.path).read_text()
        if (line := mutant.find(source)) is None:
            return "gone", ""
        mutated = mutant.apply(source, line)
        warm = only_changes_a_body(source, mutated)
        run = partial(self._failure, mutant.path, warm=warm)
        candidates, reached = self._candidates(mutant)
        spent = 0.0
        waiting = [test for test in candidates if (spent := spent + test.cpu) <= self.seconds]
        tried, size = len(waiting), FIRST_BATCH
        while waiting:
            batch, size = waiting[:size], len(waiting)
            name = run(mutated, batch)
            if name == IMPORT and warm:
                raise RuntimeError(f"The mutant could not be swapped in. See {self.copy.folder / 'output'}.")
            if name is None:
                del waiting[: len(batch)]
                continue
            suspects = batch if name == IMPORT else [self.tests[name]]
            again = name.startswith("properties/") or run(mutated, suspects)
            if again and (name == IMPORT or (name, warm) not in self._controls):
                self._controls[name, warm] = run(source, suspects) is None
            if again and self._controls[name, warm]:
                self.kills[mutant.path, name] += 1
                return "killed", name
            if name == IMPORT:
                raise RuntimeError(f"The tests do not load. See {self.copy.folder / 'output'}.")
            del waiting[: batch.index(suspects[0]) + 1]
        return (
            "survived",
            f"{tried} of the {len(candidates)} tests that run its {'lines' if reached else 'file'}",
        )

    def _candidates(self, mutant: Mutant) -> tuple[list[Test], bool]:
        """A line that no test ran may run on import or in a subprocess, so its file's tests are tried."""
        texts, tests = {line.strip() for line in mutant.before}, list(self.tests.values())
        near = [test for test in tests if mutant.path in test.lines]
        reaching = [test for test in near if texts.intersection(test.lines[mutant.path])]
        anywhere = Counter(name for _, name in self.kills.elements())

        def cost(test: Test) -> float:
            return (test.cpu + 0.02) / (1 + 10 * self.kills[mutant.path, test.name] + 3 * anywhere[test.name])

        return sorted(reaching or near or tests, key=cost), bool(reaching)

    def _failure(self, path: str, mutated: str, tests: list[Test], *, warm: bool) -> str | None:
        source = (self.copy.tree / path).read_text()
        self.copy.write(path, mutated)
        try:
            return (
                self.collected.first_failure(tests, path, source) if warm else self.copy.first_failure(tests)
            )
        finally:
            self.copy.write(path, source)
