import io
import json
import socket
from unittest.mock import patch

import pytest
import trio

import harness
from harness.testing import ProviderServer, ScriptedModel, call
from harness.testing.server import HttpError
from tests.cli.process import lines, using
from tests.cli.show_kit import HOSTILE, command


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def seen(server):
    return [item.text for item in server.requests[-1].request.items if item.text]


def one_line(err):
    (line,) = err.splitlines()
    return line


@pytest.mark.parametrize("provider", ["openai", "anthropic", "chat"])
def test_the_answer_goes_to_standard_output_and_progress_to_standard_error(provider, workspace):
    (workspace / "secret.txt").write_text("marmalade")
    with ProviderServer([call("Bash", command="cat secret.txt"), "It is marmalade."]) as server:
        code, out, err = command("run", "What is it?", *using(server, provider))
    assert (code, out) == (0, "It is marmalade.\n")
    assert "> c1 Bash cat secret.txt\n< c1 completed: marmalade\ndone: " in err


def test_five_real_commands_that_end_within_the_window_cost_two_requests():
    meet = "touch {0}; until [ $(ls | wc -l) = 5 ]; do sleep 0.01; done; echo {0}"
    with ProviderServer([[call("Bash", command=meet.format(n)) for n in range(5)], "Done."]) as server:
        assert command("run", "Go", "--grace", 30, *using(server))[0] == 0
    assert (len(server.requests), seen(server)[1:]) == (2, list("01234"))


def test_json_opens_with_the_session_and_closes_with_the_result():
    with ProviderServer(["Hello there."]) as server:
        first, *events, last = lines(command("run", "Hi", "--json", "--session", "s", *using(server))[1])
    assert first == {"type": "session", "session_id": "s"}
    assert [each["seq"] for each in events if each["seq"]] == list(range(1, 7))
    assert "".join(each["text"] for each in events if each["type"] == "text_delta") == "Hello there."
    assert (last["type"], last["status"], last["text"], last["cost"]) == (
        "result",
        "done",
        "Hello there.",
        None,
    )
    assert harness.Usage(**last["usage"]) == server.usage


def test_a_prompt_on_standard_input_reads_clean_however_it_was_saved():
    with ProviderServer(["Fine."]) as server, patch("harness.cli.piped.sys") as system:
        system.stdin = io.TextIOWrapper(io.BytesIO("\ufeffOne\r\nTwo".encode()))
        command("run", *using(server))
    assert seen(server) == ["One\nTwo"]


def test_flex_is_remembered_until_it_is_turned_off_and_is_for_openai():
    with ProviderServer(["Ok."] * 3) as server:
        command("run", "One", "--session", "s", "--flex", *using(server))
        command("resume", "s", "Two", "--body", '{"top_p": 0.5}')
        command("resume", "s", "Three", "--no-flex")
        assert "--flex is for openai/" in command("run", "Four", "--flex", *using(server, "anthropic"))[2]
    assert [each.body.get("service_tier") for each in server.requests] == ["flex", "flex", None]


def test_resume_takes_what_is_not_given_from_the_log(workspace, monkeypatch, tmp_path_factory):
    (workspace / "AGENTS.md").write_text("Be brief.")
    options = ["--effort", "low", "--body", '{"top_p": 0.5}']
    with ProviderServer(["One.", call("Bash", command="pwd"), "Two."]) as server:
        command("run", "First", "--session", "s", "--tools", "bash", *options, *using(server))
        (workspace / "AGENTS.md").write_text("Be long.")
        monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
        assert command("resume", "s", "Second")[:2] == (0, "Two.\n")
    first, last = server.requests[0], server.requests[-1]
    assert last.blocks[: len(first.blocks)] == first.blocks
    assert last.body["top_p"] == 0.5
    assert "Be brief." in last.request.instructions
    assert (last.body["reasoning"]["effort"], seen(server)[-1]) == ("low", str(workspace))


def test_a_repeated_input_id_prints_its_answer_and_asks_nothing():
    with ProviderServer(["One.", "Two."]) as server:
        said = [command("run", "Go", "--session", "s", "--input-id", n, *using(server))[1] for n in (1, 2, 1)]
    assert (said, len(server.requests)) == (["One.\n", "Two.\n", "One.\n"], 2)


def test_a_budget_exits_with_3_and_can_be_raised():
    with ProviderServer([call("Bash", command="true"), "Done."]) as server:
        code, _, err = command("run", "Go", "--session", "s", "--max-turns", 1, *using(server))
        assert (code, "harness resume s" in err) == (3, True)
        assert command("resume", "s")[0] == 3
        assert command("resume", "s", "--max-turns", 5)[:2] == (0, "Done.\n")


def test_approvals_exit_with_4_and_are_decided_by_later_commands(workspace):
    with ProviderServer([[call("Bash", command=f"touch {n}") for n in "ab"], "Noted.", "Done."]) as server:
        code, _, err = command("run", "Go", "--session", "s", "--ask", "bash", *using(server))
        assert (code, '? c2 Bash {"command": "touch b"}' in err) == (4, True)
        assert "several calls wait" in one_line(command("approve", "s")[2])
        assert command("approve", "s", "c1", "--deny", "--reason", "Too risky.")[0] == 4
        assert command("approve", "s")[:2] == (0, "Done.\n")
    assert [path.name for path in workspace.iterdir()] == ["b"]
    assert "Too risky." in seen(server)[1]


def test_a_programs_session_is_approved_by_the_command_and_resumed_by_the_program():
    @harness.tool(needs_approval=True)
    def launch() -> str:
        return "launched"

    model = ScriptedModel([call("launch"), "Done."])
    agent = harness.Agent(model, tools=[launch])
    agent.run_sync("Go", session="s")
    assert "lacks this session's tools launch" in one_line(command("resume", "s")[2])
    assert command("approve", "s")[0] == 0
    assert agent.run_sync(session="s").status == "done"
    assert model.requests[-1].items[-1].text == "launched"


def test_an_answer_is_checked_against_a_schema(workspace):
    (workspace / "schema.json").write_text('\ufeff{"type": "object",\r\n"required": ["n"]}\r\n')
    with ProviderServer(["{}", '```json\n{"n": 1}\n```']) as server:
        code, out, _ = command("run", "Go", "--output-schema", "schema.json", *using(server))
    assert (code, json.loads(out)) == (0, {"n": 1})
    assert "'n' is a required property" in seen(server)[-1]


def test_commands_get_the_environment_less_keys_and_no_file_holds_one(monkeypatch, private_home):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "HARNESS_WORKER_TOKEN"):
        monkeypatch.setenv(name, "sk-very-secret")
    monkeypatch.setenv("PLAIN", "visible")
    with ProviderServer([call("Bash", command="env | grep -E 'PLAIN|secret'"), "Done."]) as server:
        command("run", "Go", *using(server))
    assert seen(server)[-1] == "PLAIN=visible"
    assert not any(b"sk-very" in path.read_bytes() for path in private_home.rglob("*") if path.is_file())


def test_tool_output_cannot_steer_the_terminal(workspace):
    (workspace / "trap").write_text(HOSTILE)
    with ProviderServer([[call("Bash", command="cat trap"), call("\x1b[2J", x=HOSTILE)], "Done."]) as server:
        err = command("run", "Go", *using(server))[2]
    assert "c2 refused" in err
    assert not set(err) & set("\x1b\x07\x9b\r\u202e\x00")


def test_an_unreachable_server_is_one_line_and_the_message_is_kept():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        options = ["-m", "openai/x", "--base-url", url, "--set", "max_attempts=1"]
        code, _, err = command("run", "Keep me", "--session", "s", *options)
    assert (code, "127.0.0.1" in one_line(err), "harness resume s" in err) == (1, True, True)
    with ProviderServer(["Here."]) as server:
        assert command("resume", "s", "--base-url", server.url)[1] == "Here.\n"
    assert seen(server) == ["Keep me"]


def test_a_failure_still_ends_the_json_with_a_result():
    with ProviderServer([HttpError(401, "Bad key.")]) as server:
        code, out, _ = command("run", "Go", "--json", *using(server))
    assert (code, lines(out)[-1]["status"]) == (1, "failed")
    assert "Bad key." in lines(out)[-1]["reason"]


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["run", "Go"], 2, "OPENAI_API_KEY"),
        (["run", "Go", "-m", "anthropic/claude"], 1, "ANTHROPIC_API_KEY"),
        (["run", "Go", "-m", "gpt"], 2, "provider/"),
        (["run", " ", "-m", "openai/x"], 2, "blank"),
        (["run", "Go", "-m", "openai/x", "--session", "../up"], 2, "not a session id"),
        (["run", "Go", "-m", "openai/x", "--tools", "Bsah"], 2, "no tool 'Bsah'"),
        (["run", "Go", "-m", "openai/x", "--ask", "Bsah"], 2, "--ask names"),
        (["run", "Go", "-m", "openai/x", "--set", "grace=soon"], 2, "grace must be"),
        (["run", "Go", "-m", "openai/x", "--set", "colour=red"], 2, "NAME=VALUE"),
        (["run", "Go", "-m", "openai/x", "--image", "none.png"], 2, "none.png"),
        (["run", "Go", "-m", "openai/x", "--body", "[1]"], 2, "not a JSON object"),
        (["run", "Go", "-m", "openai/x", "--worker", ""], 2, "ws://HOST:PORT"),
        (["run", "Go", "-C", "nowhere"], 2, "nowhere"),
        (["resume", "nobody"], 1, "nobody"),
        (["stop", "nobody"], 1, "nobody"),
        (["rm", "nobody"], 1, "nobody"),
        (["fork", "nobody", "--turn", 1], 1, "nobody"),
    ],
)
def test_an_expected_failure_is_one_line_that_names_the_cause(arguments, code, cause):
    got, out, err = command(*arguments)
    assert (got, out) == (code, "")
    assert cause in one_line(err)


def test_fork_ls_and_rm():
    with ProviderServer(["One.", "Two.", "Other."]) as server:
        command("run", "First", "--session", "s", *using(server))
        command("resume", "s", "Second")
        assert command("fork", "s", "--turn", 1, "--session", "copy")[:2] == (0, "copy\n")
        assert command("rm", "s")[0] == 0
        assert command("resume", "copy", "Instead")[1] == "Other.\n"
    assert seen(server) == ["First", "One.", "Instead"]
    (row,) = lines(command("ls", "--json")[1])
    assert (row["session_id"], row["status"], row["prompt"]) == ("copy", "done", "First")
    assert command("ls")[1].split()[:2] == ["copy", "done"]


def test_a_base_url_that_was_not_kept_is_asked_for_and_not_replaced_by_the_providers(private_home):
    with ProviderServer(["One.", "Two."]) as server:
        url = server.url.replace("://", "://me:hunter2@")
        assert command("run", "Go", "--session", "s", "-m", "openai/x", "--base-url", url)[0] == 0
        code, _, err = command("resume", "s", "More")
        assert (code, "--base-url" in one_line(err)) == (2, True)
        assert command("resume", "s", "More", "--base-url", url)[:2] == (0, "Two.\n")
    assert b"hunter2" not in (private_home / "sessions/s.jsonl").read_bytes()


@pytest.mark.parametrize(("size", "cause"), [(1, "not UTF-8"), (16 * 2**20 + 1, "larger than")])
def test_json_ends_with_a_result_when_standard_input_is_refused(size, cause):
    with patch("harness.cli.piped.sys") as system:
        system.stdin = io.TextIOWrapper(io.BytesIO(b"\xff" * size))
        code, out, _ = command("run", "--json", "-m", "openai/x")
    assert (code, cause in lines(out)[-1]["reason"]) == (2, True)


def test_a_current_folder_that_was_deleted_is_named(workspace):
    workspace.rmdir()
    code, _, err = command("run", "Go", "-m", "openai/x")
    assert (code, "deleted" in one_line(err)) == (2, True)


def test_rm_keeps_a_fork_of_a_subagent_whatever_its_id(private_home):
    helper = harness.Agent(ScriptedModel(["Helped."])).as_tool("helper", "Helps.")
    harness.Agent(ScriptedModel([call("helper", task="Help."), "Done."]), tools=[helper]).run_sync(
        "Go", session="p"
    )
    (child,) = {row["session_id"] for row in lines(command("ls", "--json", "--subagents")[1])} - {"p"}
    assert command("fork", child, "--turn", 1, "--session", "p:mine")[0] == 0
    assert command("rm", "p")[0] == 0
    assert [row["session_id"] for row in lines(command("ls", "--json", "--subagents")[1])] == ["p:mine"]


def test_rm_goes_on_past_a_session_that_it_cannot_delete():
    harness.Agent(ScriptedModel(["Hi."])).run_sync("Hi", session="s")
    code, _, err = command("rm", "nobody", "s")
    assert (code, "nobody" in one_line(err), command("ls")[1]) == (1, True, "")


def test_a_logged_base_url_does_not_pass_to_another_provider():
    with ProviderServer(["One.", "Two."]) as server:
        command("run", "Go", "--session", "s", *using(server))
        code, _, err = command("resume", "s", "More", "-m", "anthropic/other")
    assert (code, "ANTHROPIC_API_KEY" in err, len(server.requests)) == (1, True, 1)


def test_the_model_option_wins_over_a_change_in_mid_session():
    async def switch(agent):
        async with agent.open("s") as session:
            await session.configure(model="openai/other")

    with ProviderServer(["Fine."]) as server:
        trio.run(switch, harness.Agent(harness.model("openai/scripted", base_url=server.url)))
        command("resume", "s", "Go", "--take-over", *using(server))
    assert server.requests[-1].body["model"] == "scripted"


def test_a_new_skill_leaves_a_resumed_prefix_alone(workspace):
    def write_skill(name):
        (folder := workspace / ".agents/skills" / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: About {name}.\n---\nSteps.")

    with ProviderServer(["One.", "Two."]) as server:
        write_skill("baking")
        command("run", "First", "--session", "s", *using(server))
        write_skill("brewing")
        command("resume", "s", "Second")
    first, last = (each.body["tools"] for each in server.requests)
    assert "baking" in json.dumps(first)
    assert last == first


def test_a_file_is_attached_to_the_prompt(workspace):
    (workspace / "notes.txt").write_bytes(b"\xef\xbb\xbfOne\r\nTwo")
    with ProviderServer(["Two lines."]) as server:
        assert command("run", "Count.", "--file", "notes.txt", *using(server))[0] == 0
    assert seen(server) == ['Count.\n\n<document name="notes.txt">\nOne\nTwo\n</document>']
