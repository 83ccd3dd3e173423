"""Each ```python block of the manual runs as a script. A ```py block is a fragment."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
from attrs import fields

import harness
from docs import api
from harness.cli import COMMANDS, cli
from harness.core.lifecycle import TRANSITIONS
from harness.records.operations import LIFECYCLE

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for pattern in ("*.md", "docs/**/*.md", "examples/*.md")
    for page in sorted(ROOT.glob(pattern))
}


def blocks(language):
    return [
        pytest.param(block, id=f"{Path(page).stem}-{number}")
        for page, text in PAGES.items()
        if not page.startswith("docs/api/")
        for number, block in enumerate(re.findall(rf"^```{language}\n(.*?)^```$", text, re.M | re.S), 1)
    ]


def links(page):
    """Each relative link of a page, as a path and an anchor."""
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", PAGES[page]):
        yield ((ROOT / page).parent / path if path else ROOT / page).resolve(), anchor


@pytest.mark.parametrize("block", blocks("python"))
def test_an_example_runs(block, tmp_path):
    (tmp_path / "example.py").write_text(block)
    ran = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, timeout=120)
    assert ran.returncode == 0, ran.stderr.decode()


def test_every_example_with_a_script_asserts_what_the_model_was_told():
    scripted = [
        each for each in blocks("python") if re.search("ScriptedModel|ProviderServer", each.values[0])
    ]
    blind = [each.id for each in scripted if not re.search(r"(?s)(?=.*assert ).*\.requests", each.values[0])]
    assert scripted and blind == []


def test_the_tutorial_s_resume_example_fails_if_its_build_is_killed(tmp_path):
    (example,) = (each.values[0] for each in blocks("python") if "echo once" in each.values[0])
    killed = example.replace("echo once >> builds;", "echo once >> builds; kill -9 $$;")
    ran = subprocess.run([sys.executable, "-c", killed], cwd=tmp_path, capture_output=True, timeout=120)
    assert ran.stderr.decode().endswith("AssertionError\n")


@pytest.mark.parametrize("block", blocks("py"))
def test_a_fragment_names_only_what_is_public(block):
    used = [node for node in ast.walk(ast.parse(block)) if isinstance(node, ast.Attribute)]
    names = {node.attr for node in used if ast.unparse(node.value) == "harness"}
    assert names <= {*harness.__all__, *(module.removeprefix("harness.") for module in api.MODULES)}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_links_every_page_of_the_manual():
    assert set(ROOT.resolve().glob("docs/*.md")) <= {target for target, _ in links("README.md")}


def test_the_manual_has_every_setting_command_and_flag():
    commands = [cli.get_command(None, name) for name in COMMANDS]
    flags = [max(each.opts, key=len) for command in commands for each in command.params]
    wanted = {
        "docs/settings.md": [each.name for each in fields(harness.Settings)],
        "docs/cli.md": [
            *(f"harness {name}" for name in COMMANDS),
            *(each for each in flags if each[0] == "-"),
        ],
    }
    for page, names in wanted.items():
        assert [name for name in names if not re.search(rf"[`. ]{name}\b", PAGES[page])] == []


def test_the_diagrams_have_the_arrows_of_the_lifecycle_tables():
    diagrams = PAGES["docs/lifecycles.md"].split("stateDiagram")[1:]
    session, operation = (set(re.findall(r"(\w+) --> (\w+)", each)) for each in diagrams)
    assert session == {(old, new) for old, row in TRANSITIONS.items() for new in row.values()}
    assert operation == {(old, new) for old, row in LIFECYCLE.items() for new in row}


def test_the_api_reference_is_current():
    pytest.importorskip("temporalio", reason="the extra temporal is not installed")
    written = {page.name: page.read_text("utf-8") for page in api.DIRECTORY.glob("*.md")}
    assert written == api.pages(), "run `python -m docs.api`"


def test_every_public_name_has_a_docstring():
    pytest.importorskip("temporalio", reason="the extra temporal is not installed")
    assert api.undocumented() == []
