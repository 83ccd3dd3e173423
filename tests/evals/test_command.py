import json
import re
import subprocess

import click
import pytest

import harness
from harness.cli.eval import eval_
from harness.cli.eval.configurations import configurations
from harness.testing import ProviderServer
from tests.cli.process import HARNESS, start, using, wait_for
from tests.evals.kit import agent, steps, task


def test_kill_9_repeats_no_trial_and_no_command(tasks, tmp_path):
    for name in "ab":
        task(tasks, name, instruction=f"Task {name}.", workspace__name=name)
    waits = f"echo 42 >>answer; until [ $(cat name) = a -o -e {tmp_path}/go ]; do sleep 0.02; done"
    with ProviderServer(steps(waits)) as server:
        arguments = [
            "eval",
            tasks,
            *using(server),
            "--vary",
            "preset=default,full",
            "--out",
            tmp_path / "out",
        ]
        with start(*arguments) as first:
            wait_for((tmp_path / "out/trials/full/b/1/workspace/answer").exists)
            first.kill()
        (tmp_path / "go").touch()
        second = subprocess.run([*HARNESS, *map(str, arguments), "--json"], capture_output=True, text=True)
    report = json.loads(second.stdout)
    assert second.returncode == 0 and "[2/4] trials have ended already" in second.stderr
    assert {name: (each["trials"], each["passed"]) for name, each in report["configurations"].items()} == {
        "default": (2, 2),
        "full": (2, 2),
    }
    assert len(server.requests) == 8 and report["differences"][0]["success"]["within_noise"]


def made(tmp_path, *arguments):
    flags = eval_.make_context("eval", ["tasks", *arguments]).params
    found = configurations(flags, flags["file"], flags["vary"])
    return {name: make(tmp_path).config for name, make in found.items()}


def test_a_table_wins_over_flags_and_those_over_the_top_of_the_file(tmp_path):
    (file := tmp_path / "c.toml").write_text(
        '\ufeffmodel = "openai/a"\r\nmax-turns = 3\r\nbase_url = "http://127.0.0.1:1"\r\n'
        "[set]\r\nkeep_turns = 7\r\n"
        "[configurations.Plain]\r\n"
        '[configurations."other one"]\r\nmodel = "ollama/b"\r\nset.max_turns = 5\r\n'
    )
    found = made(tmp_path, "--configs", str(file), "--max-turns", "4")
    assert {n: (c.model, c.settings.max_turns, c.settings.keep_turns) for n, c in found.items()} == {
        "Plain": ("openai/a", 4, 7),
        "other one": ("ollama/b", 5, 7),
    }
    servers = [each.resolve_model(each.model).destination[0] for each in found.values()]
    assert servers[0] == "http://127.0.0.1:1" != servers[1]


def test_each_combination_of_varied_values_is_a_configuration(tmp_path):
    found = made(tmp_path, "--vary", "model=ollama/a,ollama/b", "--vary", "recall=true,false")
    assert [(name, each.model, each.settings.recall) for name, each in found.items()][1:3] == [
        ("ollama/a recall=false", "ollama/a", False),
        ("ollama/b recall=true", "ollama/b", True),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[a]\nmodel = 'ollama/a'", r"as \[configurations.NAME\]"),
        ("[configurations.a]\nmodle = 'x'", "a: modle: there is no such option; is it model"),
        ("[configurations.a]\nmax-turns = -1", "a: max-turns"),
        ("[configurations.a]\nsandbox = 'off'", "whole evaluation"),
        ("[configurations.a", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, cause):
    (file := tmp_path / "c.toml").write_text(text)
    with pytest.raises(harness.ConfigError, match=cause):
        made(tmp_path, "--configs", str(file))


def test_an_option_that_no_trial_can_honour_is_refused(tmp_path):
    with pytest.raises(click.NoSuchOption):
        made(tmp_path, "--ask", "all")


def test_instructions_from_above_the_workspace_do_not_reach_a_trial(tmp_path):
    (workspace := tmp_path / "work").mkdir()
    (tmp_path / ".git").mkdir()
    (tmp_path / "AGENTS.md").write_text("From above.")
    (workspace / "AGENTS.md").write_text("From the task.")
    instructions = made(workspace, "-m", "ollama/a")["default"].instructions
    assert "From the task." in instructions and "From above." not in instructions


async def test_the_page_keeps_names_as_text_and_links_each_timeline(run, tasks, tmp_path):
    task(tasks, "<b>#1 & ü")
    await run({"../<script>": agent(steps("echo 42 >answer")), "other": agent(steps())})
    html = (tmp_path / "out/index.html").read_text()
    links = re.findall('href="(.*?)"', html)
    assert (
        "<script" not in html
        and "<b>" not in html
        and "within the noise" in html
        and html.count("<circle") == 2
    )
    assert len(links) == 2 and all("Write 42." in (tmp_path / "out" / link).read_text() for link in links)
