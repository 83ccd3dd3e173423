"""What is read from a workspace before a session starts: skills and AGENTS.md."""

import os
from codecs import BOM_UTF8

import pytest

from harness.tools import skills
from harness.tools.skills import MAX_SKILLS, read_agents_md

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "---\nname: pdf\ndescription: Fill in forms, café too.\n---\nStep one.\n"


def add(workspace, folder, text, root=".agents", name="SKILL.md"):
    path = workspace / root / "skills" / folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def listed(workspace):
    return skills(workspace).spec.description.splitlines()[1:]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r"),
        "\n\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("name:", "Name:").replace("description:", "DESCRIPTION:"),
        "---\nname: 'pdf'\ndescription: >-\n  Fill in forms,\n  café too.\nmetadata:\n  version: 1.0\n---",
        "---\ndescription: |\n  Fill in forms,\n  café too.\n---\nText\n\n---\n\nname: other\n---\n",
    ],
)
def test_a_skill_loads_however_it_was_saved(tmp_path, text):
    add(tmp_path, "pdf", text)
    assert listed(tmp_path) == ["- pdf: Fill in forms, café too."]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "must open with front matter"),
        ("---\nname: bad\ndescription: Never closed.\n", "must open with front matter"),
        ("---\nname: bad\n---\n", "needs a description"),
        ("---\n- a list\n---\n", "needs a description"),
        ("---\ndescription: [a, b]\n---\n", "needs a description"),
        ("---\nname: ../up\ndescription: x\n---\n", "its name must be"),
        ("---\nname: bad\ndescription: 'It's bad'\n---\n", "line 3 is not valid YAML.*try quoting"),
        ("---\ndescription: \x1b[2J\n---\n", "control character"),
        ("---\nx:\n " + "[" * 1000 + "\n---\n", "nests too deep"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN + "x" * 2**20, "Larger than 1,048,576 bytes"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_bad_skill_is_named_with_the_reason_and_the_others_load(tmp_path, text, why):
    add(tmp_path, "bad", text)
    add(tmp_path, "pdf", CLEAN)
    with pytest.warns(UserWarning, match=f"skipped .*bad/SKILL.md.*{why}"):
        assert listed(tmp_path) == ["- pdf: Fill in forms, café too."]


@pytest.mark.parametrize("text", ["Use when: asked", "`pdf` fills forms", "[Beta] Forms", "Use:\n  always"])
def test_a_value_that_lacks_its_quotes_is_text(tmp_path, text):
    add(tmp_path, "x", f"---\nname: pdf\ndescription: {text}\nmetadata:\n  a: b\nhint: [a] [b]\n---\n")
    assert listed(tmp_path) == [f"- pdf: {' '.join(text.split())}"]


def test_both_directories_are_read_in_name_order_and_ours_wins(tmp_path):
    add(tmp_path, "pdf", CLEAN)
    add(tmp_path, "no", "---\nname: no\ndescription: 2024\n---\n", name="skill.md")
    add(tmp_path, "z", "---\nname: pdf\ndescription: Ours.\n---\n", root=".harness")
    with pytest.warns(UserWarning, match=r"\.agents.*has the same name"):
        assert listed(tmp_path) == ["- no: 2024", "- pdf: Ours."]


def test_one_directory_linked_to_the_other_and_stray_files_are_no_problem(tmp_path):
    add(tmp_path, "pdf", CLEAN)
    add(tmp_path, ".", "About these skills.", name="README.md")
    (tmp_path / ".harness").symlink_to(".agents")
    assert len(listed(tmp_path)) == 1


def test_the_catalogue_has_limits(tmp_path):
    for number in range(MAX_SKILLS + 1):
        add(tmp_path, f"s{number:03}", f"---\ndescription: {'x' * (1 if number else 2000)}\n---\n")
    with pytest.warns(UserWarning) as caught:
        lines = listed(tmp_path)
    assert (len(lines), lines[0]) == (MAX_SKILLS, "- s000: " + "x" * 1024)
    assert "cut the description" in str(caught[0].message) and "more than 500" in str(caught[1].message)


def test_a_yaml_tag_builds_nothing(tmp_path):
    add(tmp_path, "a", f"---\ndescription: x\ny: !!python/object/apply:os.mkdir ['{tmp_path}/made']\n---\n")
    assert listed(tmp_path) == ["- a: x"]
    assert not (tmp_path / "made").exists()


def agents_md(workspace):
    problems = []
    return read_agents_md(workspace, problems.append), " ".join(problems)


@pytest.mark.parametrize("name", ["AGENTS.md", "agents.md", "Agents.MD"])
def test_agents_md_reads_the_same_however_it_was_saved(tmp_path, name):
    assert agents_md(tmp_path) == ("", "")
    (tmp_path / name).write_bytes(BOM_UTF8 + "\r\n# Café\r\nUse tabs.\r\n\r\n".encode())
    assert agents_md(tmp_path) == ("# Café\nUse tabs.", "")


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (os.mkfifo, "Not a regular file"),
        (os.mkdir, "Is a directory"),
        (lambda path: path.symlink_to("gone.md"), "No such file"),
        (lambda path: path.symlink_to(".env"), "links to a file that is not Markdown"),
        (lambda path: path.write_text("Use tabs.", "utf-16-le"), "not UTF-8"),
    ],
)
def test_an_agents_md_that_cannot_be_used_is_named(tmp_path, make, why):
    (tmp_path / ".env").write_text("KEY=secret")
    make(tmp_path / "AGENTS.md")
    text, problem = agents_md(tmp_path)
    assert text == "" and "AGENTS.md" in problem and why in problem


def test_agents_md_may_link_to_other_markdown(tmp_path):
    (tmp_path / "CLAUDE.md").write_text("Use tabs.")
    (tmp_path / "AGENTS.md").symlink_to("CLAUDE.md")
    assert agents_md(tmp_path) == ("Use tabs.", "")
