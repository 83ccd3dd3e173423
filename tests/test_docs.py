"""Each ```python block of the README and the docs runs as a script. A ```py block is a fragment."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
from attrs import fields

import harness
from harness.cli import COMMANDS, cli

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text() for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(language):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page, text in PAGES.items()
        for number, block in enumerate(re.findall(rf"^```{language}\n(.*?)^```$", text, re.M | re.S), 1)
    ]


@pytest.mark.parametrize("block", blocks("python"))
def test_an_example_runs(block, tmp_path):
    (tmp_path / "example.py").write_text(block)
    ran = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, timeout=120)
    assert ran.returncode == 0, ran.stderr.decode()


@pytest.mark.parametrize("block", blocks("py"))
def test_a_fragment_names_only_what_is_public(block):
    used = [node for node in ast.walk(ast.parse(block)) if isinstance(node, ast.Attribute)]
    names = {node.attr for node in used if ast.unparse(node.value) == "harness"}
    assert names <= {*harness.__all__, "aio", "temporal", "testing"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_reference_has_every_name_setting_command_and_flag():
    commands = [cli.get_command(None, name) for name in COMMANDS]
    flags = [max(each.opts, key=len) for command in commands for each in command.params]
    wanted = [*harness.__all__, *(each.name for each in fields(harness.Settings))]
    wanted += [*(f"harness {name}" for name in COMMANDS), *(flag for flag in flags if flag.startswith("--"))]
    text = PAGES[ROOT / "docs" / "reference.md"] + PAGES[ROOT / "docs" / "cli.md"]
    assert [name for name in wanted if not re.search(rf"[`. ]{name}\b", text)] == []
