import io
import json
from base64 import b64encode
from pathlib import Path

import PIL.Image
import pytest
import trio

import harness
from harness.cli import importing
from harness.protocols import Image
from harness.testing import ProviderServer, ScriptedModel, audit
from tests.cli.import_logs import GoLog, bash, ran, random_log
from tests.cli.show_kit import command

FIXTURES = Path(__file__).parents[3] / "shared/data/unreal-agent"


@pytest.fixture
def bring(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(log):
        Path("log.jsonl").write_bytes(log if isinstance(log, bytes) else log.text().encode())
        return command("import", "log.jsonl")

    return run


def resumed(session="go-1", store=None):
    """The request that a new message makes, once the log has passed its audit before and after."""
    store, model = store or harness.FileStore(), ScriptedModel(lambda request: "Yes.")
    assert trio.run(audit, store, session).breaches == ()
    harness.Agent(model, tools=[harness.tools.bash()], store=store).run_sync("Next.", session=session)
    assert trio.run(audit, store, session).breaches == ()
    return model.requests[-1]


def texts(request):
    return [item.text for item in request.items]


def simple():
    log = GoLog()
    log.say({"Mode": "settings", "Parameters": {"Model": "gpt-6-astra"}}, "control")
    log.say("Build it, s'il vous plaît.")
    log.answer("Building.", [bash("a", "make"), bash("b", "make test")])
    log.status("a")
    log.status("b")
    log.status("b", "completed", ran("1 failed", "oops", 2))
    log.answer("Waiting.")
    log.status("a", "completed", ran("built"))
    log.answer("Done.")
    return log


def test_the_model_reads_the_same_conversation(bring):
    assert bring(simple()) == (0, "go-1\n", "")
    assert texts(resumed()) == [
        "Build it, s'il vous plaît.",
        "Building.",
        "Call c1 is still running. Its result will come in a later message.",
        "1 failed\nStderr:\noops\nExit code: 2",
        "Waiting.",
        '<tool_output call="c1" tool="Bash" status="completed">\nbuilt\n</tool_output>',
        "Done.",
        "Next.",
    ]


def test_ids_times_and_usage_are_kept(bring):
    bring(simple())
    events = [json.loads(line) for line in command("show", "go-1", "--json")[1].splitlines()]
    assert events[0]["at"] == 1772355600.123
    assert [event["id"] for event in events if event["type"] == "input"] == ["in-0", "in-1"]
    usage = next(event["bill"]["usage"] for event in events if event["type"] == "model_response")
    assert usage == {"input": 50, "cached": 30, "cache_write": 20, "output": 6, "reasoning": 4}


@pytest.mark.parametrize("wire", ["openai", "anthropic", "chat"])
def test_the_command_resumes_it_and_runs_nothing_that_was_unfinished(bring, wire):
    log = GoLog()
    log.say({"Mode": "settings", "Parameters": {"Model": "gpt-6-astra"}}, "control")
    log.say("Go.")
    log.answer("", [bash(call, "touch ran") for call in "abcd"])
    for call in "abc":
        log.status(call)
    log.checkpoint("b", "awaiting", {"Phase": "process", "OutPath": "/logs/out"})
    log.checkpoint("c", "completed", ran("it ended"))
    assert bring(log)[2].count("had not finished") == 3

    with ProviderServer(["Noted."]) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_MODEL", f"{wire}/any")
        assert command("resume", "go-1", "--base-url", server.url)[:2] == (0, "Noted.\n")
    request = server.requests[-1].request
    assert ["Outcome unknown" in text for text in texts(request)[-4:]] == [True, True, False, True]
    assert "/logs/out" in texts(request)[-3] and texts(request)[-2] == "it ended"
    assert "Bash" in [tool.name for tool in request.tools]
    assert not Path("ran").exists()
    assert command("check", "go-1")[0] == 0


def test_each_kind_of_result_is_worded(bring):
    PIL.Image.new("RGB", (8, 6)).save(png := io.BytesIO(), "PNG")
    log = GoLog()
    log.say("Go.")
    log.answer("", [(call, "Tool", "{}") for call in "abcdefg"])
    log.status("a", "completed", {"Result": {"Content": b64encode(png.getvalue()).decode()}}, "view_image")
    log.status("b", "completed", {"Content": b64encode("café".encode()).decode()}, "skill_use")
    log.status("c", "completed", {"Value": [1]}, "value")
    log.status("d", "failed", {"TerminalError": "no shell"})
    log.status("e", error="invalid arguments")
    log.status("f", "completed", ran(""))
    log.status("g", "completed", ran("x" * 100_000))
    bring(log)
    picture, *others, _ = resumed().items[2:]
    assert [(part.width, part.height) for part in picture.content if isinstance(part, Image)] == [(8, 6)]
    expected = ["café", "[1]", "Error: no shell", "Error: invalid arguments", "(no output)", "x" * 100_000]
    assert [item.text for item in others] == expected


def test_a_compaction_keeps_the_turns_that_its_summary_left_out(bring):
    log = GoLog()
    for n in range(1, 7):
        log.say(f"question {n}")
        log.answer(f"answer {n}", tokens=n * 9000)
    log.turn("compaction")
    log.respond("Four were answered.")
    bring(log)
    summary, *kept = texts(resumed())
    assert "Four were answered." in summary
    assert kept == ["answer 4", "question 5", "answer 5", "question 6", "answer 6", "Next."]


def test_any_legal_log_passes_the_audit():
    for seed in range(40):
        store = harness.MemoryStore()
        trio.run(importing._import, importing._Lines(io.BytesIO(random_log(seed).text().encode())), store)
        assert texts(resumed(store=store))[-1] == "Next.", seed


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b" \n\n"),
        lambda data: data.rstrip(),
        lambda data: data + b'{"type":"item","da',
    ],
)
def test_a_file_that_was_saved_again_or_torn_reads_like_a_clean_one(bring, saved):
    data = saved(simple().text().encode())
    code, _, err = bring(data)
    assert (code, "cut short" in err) == (0, data.endswith(b'"da'))
    assert texts(resumed())[-2:] == ["Done.", "Next."]


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        (b'"Version": 2', b'"Version": 1', "line 1: it is a log of version 1"),
        (b'"go-1"', b'"../up"', "line 1: '../up' is not a session id"),
        (b'"session"', b'"other"', "line 1: it is not the header"),
        (b'"Sequence": 4', b'"Sequence": 5', "line 5: item 5 stands where item 4 should"),
        (b'"Waiting."', b"7", "line 10: a bad Message: Expected `str`"),
        (b'"Waiting."', b'"Waiting.', "line 10: it is not one JSON value"),
        (b'"Waiting."', b'"\xff"', "line 10: it is not UTF-8"),
        (b'"Waiting."', b"[" * 100_000, "line 10: it nests too deeply"),
        (b'"Waiting."', b" " * 300_000, "line 10: it is longer than"),
        (b'"TurnID": "t2"', b'"TurnID": "t1"', "line 10: it answers turn 't1'"),
        (b'["op-b"]', b'["op-a"]', "line 7: two calls wait for operation 'op-a'"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_nothing_is_stored(bring, monkeypatch, old, new, why):
    monkeypatch.setattr(importing, "MAX_LINE", 200_000)
    code, out, err = bring(simple().text().encode().replace(old, new))
    assert (code, out, err.count("\n")) == (2, "", 1) and why in err
    assert command("ls")[1] == ""


def test_a_session_of_the_same_id_is_left_alone(bring):
    bring(simple())
    code, _, err = bring(GoLog())
    assert code == 1 and "already exists" in err
    assert "Done." in texts(resumed())


@pytest.mark.skipif(not FIXTURES.is_dir(), reason="needs Unreal Agent's own fixtures")
@pytest.mark.parametrize("name", ["golden-session", "golden-fork", "soft-stop-session"])
def test_unreal_agents_own_fixtures(name):
    assert command("import", FIXTURES / f"{name}.session.jsonl")[:2] == (0, f"{name}\n")
    assert any("Outcome unknown" in text for text in texts(resumed(name))) == name.startswith("golden")
