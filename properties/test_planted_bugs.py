"""What the page on planted bugs claims. `python -m properties.mutants` runs the bugs themselves."""

import re
from pathlib import Path

import click
import pytest

from harness.core.machine import Machine
from properties import mutants
from properties.bugs import BUGS, Bug

ROOT = Path(__file__).parents[1]
FOUND, _, LEFT_OUT = (
    (ROOT / "docs/properties/planted-bugs.md").read_text().partition("## Known faults that no plan")
)


def test_each_listed_fault_was_caught_by_a_random_plan():
    listed = set(re.findall(r"`((?:[a-z]+_){3,}[a-z]+)`", FOUND))
    past = {name for name, bug in BUGS.items() if bug.wrapper.__module__.endswith("past_faults")}
    assert past <= listed <= BUGS.keys()
    assert {mutants.witnesses()[name][0].rstrip("0123456789") for name in listed} == {"random plan "}


def test_each_listed_test_exists():
    assert (listed := re.findall(r"`(\S+\.py)::(\w+)`", LEFT_OUT))
    assert [name for file, name in listed if f"def {name}(" not in (ROOT / "tests" / file).read_text()] == []


def test_a_harmless_patch_survives_and_an_outdated_one_is_no_catch(monkeypatch):
    monkeypatch.setitem(BUGS, "harmless", Bug("progress", Machine, "step", lambda step, *args: step(*args)))
    monkeypatch.setitem(BUGS, "outdated", Bug("progress", Machine, "step", lambda step, *args: step.gone))
    assert mutants.search("harmless", random=True, several=False, most=2) is None
    with pytest.raises(click.ClickException, match="no longer fits"):
        mutants.search("outdated", random=True, several=False, most=2)
