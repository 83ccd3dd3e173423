"""Diffs, and the kinds of call that "always" covers."""

import json

import pytest

from harness.cli.asking import kind_of, question
from harness.cli.diffs import diff_of
from harness.core.results import PendingCall
from tests.cli.show_kit import HOSTILE


def pending(tool, **arguments):
    return PendingCall("c1", tool, json.dumps(arguments), None)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("pytest", "pytest -q tests/test_a.py::test_b", True),
        ("git diff", "git diff src/a.py", True),
        ("make all", "make all", True),
        ("make all", "make clean", False),
        ("rm a", "rm b", False),
        ("git diff", "git push", False),
        ("git diff", "git diff --output=a", False),
        *(
            ("pytest", f"pytest{rest}", False)
            for rest in (
                "; rm a",
                "\nrm a",
                " && b",
                " $(b)",
                " > a",
                " /a",
                " a/../../b",
                " -p a",
                "x",
                "\n",
            )
        ),
    ],
)
def test_always_covers_only_the_same_command_or_the_same_check(first, second, same, tmp_path):
    kinds = {kind_of(pending("Bash", command=command), tmp_path) for command in (first, second)}
    assert (len(kinds) == 1) == same


@pytest.mark.parametrize("outside", [True, "true", "True", 1])
def test_always_for_a_check_does_not_let_it_leave_the_sandbox(outside, tmp_path):
    leaving = pending("Bash", command="pytest", outside=outside)
    assert kind_of(leaving, tmp_path) != kind_of(pending("Bash", command="pytest"), tmp_path)
    assert "outside the sandbox" in question(leaving, tmp_path)[1].plain


def test_always_for_a_file_covers_the_workspace_but_not_what_is_hidden_or_outside(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    paths = ["a.py", "src/b.py", ".git/hooks/pre-commit", "../c", "link/c", "~/c", "/c"]
    first, *rest = (kind_of(pending("Write", path=path, content=""), tmp_path) for path in paths)
    assert [kind == first for kind in rest] == [True, False, False, False, False, False]


def test_a_write_is_compared_with_the_file_that_it_would_replace(tmp_path):
    (tmp_path / "a").write_text("one\ntwo\n")
    arguments = json.dumps({"path": "a", "content": "one\n2\n"})
    assert diff_of("Write", arguments, tmp_path).lines == ["@@ -1,2 +1,2 @@", " one", "-two", "+2"]
    assert diff_of("Write", arguments).lines == ["+one", "+2"]


def test_a_diff_is_text_and_hides_no_argument():
    lines = question(pending("Edit", path=f"a\n{HOSTILE}", old="x", new=HOSTILE, all=True), None)
    assert all(line.plain.expandtabs().isprintable() for line in lines)
    assert lines[0].plain.endswith("(every match)")
    assert diff_of("Edit", '{"path": "a", "old": "x", "new": "y", "mode": 7}') is None
    assert diff_of("Edit", "{") is None
