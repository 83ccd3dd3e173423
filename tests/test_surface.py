"""Everything that `surface.txt` pins can still be used as the manual shows."""

import ast
import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from harness.cli import cli


def expand(line):
    if not (found := re.search(r"\{(.*?)\}", line)):
        return [line]
    return [each for choice in found[1].split(",") for each in expand(line.replace(found[0], choice, 1))]


def resolve(name):
    """Attributes come before submodules: `harness.tools.bash` is the function."""
    parent, _, last = name.rpartition(".")
    return (parent and getattr(resolve(parent), last, None)) or import_module(name)


def check_call(function, listed):
    """It takes the required arguments alone, and all of them, by position where pinned so and by name."""
    arguments = ast.parse(f"def f({listed.replace('=', '=0')}): ...").body[0].args
    positional, keywords = ([each.arg for each in part] for part in (arguments.args, arguments.kwonlyargs))
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    signature = signature.replace(parameters=parameters)
    assert [each.name for each in parameters[: len(positional)]] == positional
    signature.bind(*positional, **dict.fromkeys(keywords))
    optional = re.findall(r"(\w+)=", listed)
    required = [[name for name in part if name not in optional] for part in (positional, keywords)]
    signature.bind(*required[0], **dict.fromkeys(required[1]))


def check(line):
    if line.startswith("harness "):
        _, name, *flags = line.split()
        assert set(flags) <= {flag for each in cli.get_command(None, name).params for flag in each.opts}
    elif line.endswith(")"):
        name, _, listed = line[:-1].partition("(")
        check_call(resolve(name), listed)
    else:
        name, _, attributes = line.partition(": ")
        assert [each for each in attributes.split() if not hasattr(resolve(name), each)] == []


LINES = Path(__file__).with_name("surface.txt").read_text().splitlines()


@pytest.mark.parametrize("line", [line for line in LINES if line and not line.startswith("#")])
def test_a_pinned_use_still_works(line):
    if "temporal" in line:
        pytest.importorskip("temporalio", reason="the extra temporal is not installed")
    for each in expand(line):
        check(each)


@pytest.mark.parametrize(
    "line",
    [
        "harness: Gone",
        "harness.fork(parent, store, *, turn)",
        "harness.fork(store, parent=, *, turn)",
        "harness.fork(store, parent, *, turn, gone=)",
        "harness ls --gone",
    ],
)
def test_a_use_that_does_not_work_is_noticed(line):
    with pytest.raises((AssertionError, TypeError)):
        check(line)


def test_importing_loads_no_library_that_only_some_need():
    script = "import sys; from harness import Agent, tool; from harness.tools import *; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    heavy = {"PIL", "click", "genai_prices", "hypothesis", "jsonschema", "mcp", "psycopg", "rich", "yaml"}
    assert not loaded & heavy


def test_names_load_on_first_use_and_no_submodule_hides_one():
    script = """
import gc, sys, harness
assert "trio" not in sys.modules and "Agent" in dir(harness) and not hasattr(harness, "gone")
import harness.tools.bash, harness.tools.mcp.server, harness.primitives.timer
assert all(map(callable, [harness.tools.bash, harness.tools.mcp, harness.primitives.timer]))
for package in harness, harness.tools, harness.primitives:
    assert all(getattr(package, name) for name in package.__all__)
assert gc.isenabled()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
