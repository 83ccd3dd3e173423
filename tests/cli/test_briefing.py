"""What the command's model is told, and which sessions the command refuses."""

import datetime
import json

import attrs
import pytest

import harness
from harness.records.text import count_tokens
from harness.testing import ProviderServer, ScriptedModel, call
from harness.tools.registry import BUILT_IN
from tests.cli.process import using
from tests.cli.show_kit import command


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "repo/.git").mkdir(parents=True)
    (here := tmp_path / "repo/pkg").mkdir()
    monkeypatch.chdir(here)
    return here


def skill(directory, name, description, more=""):
    (directory / name).mkdir(parents=True)
    (directory / name / "SKILL.md").write_text(f"---\ndescription: {description}\n{more}\n---\nSteps.")


def first_request():
    with ProviderServer(["Fine."]) as server:
        assert command("run", "Go", *using(server))[0] == 0
    return server.requests[0].request


def test_the_fixed_prompt_has_the_place_and_date_and_stays_under_1500_tokens(here):
    skill(here / ".agents/skills", "a", "A.")
    request = first_request()
    assert f"The workspace is {here}, in the repository {here.parent}." in request.instructions
    assert datetime.date.today().isoformat()[:7] in request.instructions
    assert {spec.name for spec in request.tools} == set(BUILT_IN)
    sent = request.instructions + json.dumps([attrs.asdict(spec) for spec in request.tools])
    assert count_tokens(sent) * 4 / 3 < 1500  # Tokenizers take more than 3 bytes of such text to a token.


def test_agents_md_comes_from_the_user_and_from_the_root_down(here, private_home):
    (private_home / "config").mkdir()
    for directory, text in [(private_home / "config", "Mine"), (here.parent, "Root"), (here, "Deep")]:
        (directory / "AGENTS.md").write_text(f"{text} rule.")
    (here.parent.parent / "AGENTS.md").write_text("Outside rule.")
    rules = [line for line in first_request().instructions.splitlines() if line.endswith(" rule.")]
    assert rules == ["Mine rule.", "Root rule.", "Deep rule."]


def test_the_nearest_skill_wins_and_a_disabled_one_is_not_offered(here, private_home):
    skill(private_home / "config/skills", "own", "Mine.")
    skill(private_home / "config/skills", "deploy", "Shadowed.")
    skill(here.parent / ".agents/skills", "deploy", "Risky.", "disable-model-invocation: True # ask")
    skill(here.parent / ".agents/skills", "lint", "Far.")
    skill(here / ".harness/skills", "lint", "Near.", "disable-model-invocation: false")
    [spec] = [each for each in first_request().tools if each.name == "SkillUse"]
    assert spec.description.splitlines()[1:] == ["- lint: Near.", "- own: Mine."]


def test_a_changed_agents_md_is_told_once_and_leaves_the_prefix_alone(here):
    with ProviderServer(["Fine."] * 5) as server:
        for text in ("Tabs.", "Spaces.", "Spaces.", "Tabs.", ""):
            (here / "AGENTS.md").write_text(text)
            command("run", "Go", "--session", "s", *using(server))
        (here / "AGENTS.md").write_text("No turn is spent on this.")
        assert command("resume", "s")[0] == 0
    for before, after in zip(server.requests, list(server.requests)[1:], strict=False):
        assert after.blocks[: len(before.blocks)] == before.blocks
    notes = [item.text for item in server.requests[-1].request.items if "AGENTS.md" in item.text]
    assert [word in note for word, note in zip(["Spaces.", "Tabs.", "None"], notes, strict=True)] == [
        True
    ] * 3
    assert len(server.requests) == 5


def test_a_session_of_another_project_is_refused_unless_a_workspace_is_named(here, tmp_path, monkeypatch):
    (other := tmp_path / "other").mkdir()
    with ProviderServer(["Fine."] * 3) as server:
        command("run", "Go", "--session", "work", *using(server))
        monkeypatch.chdir(here.parent)
        assert command("run", "Go", "--session", "work")[0] == 0
        monkeypatch.chdir(other)
        code, _, err = command("run", "Go", "--session", "work")
        assert (code, str(here) in err, str(other) in err, len(server.requests)) == (2, True, True, 2)
        assert command("run", "Go", "--session", "work", "-C", here)[0] == 0


@pytest.mark.parametrize("words", [["resume", "s"], ["resume", "s", "Go"], ["run", "Go", "--session", "s"]])
def test_a_programs_session_is_refused_and_its_log_is_untouched(here, words):
    model = ScriptedModel([call("Bash", command="touch ran")])
    harness.Agent(model, tools=[harness.tools.bash(needs_approval=True)]).run_sync("Go", session="s")
    before = (log := harness.FileStore().path / "s.jsonl").read_bytes()
    with ProviderServer([]) as server:
        code, _, err = command(*words, *using(server))
    assert (code, "a program made this session" in err, log.read_bytes()) == (2, True, before)
