import json
import re

import pytest

from harness.records import log
from harness.records.content import Text
from tests.cli.show_kit import HOSTILE, command, opening, reply, result, save, save_eventful


def headings(out):
    return re.findall(r"^\d\d:\d\d:\d\d  (.*?)(?:  |$)", out, re.M)


def test_a_session_reads_in_the_order_that_it_happened():
    save_eventful("s")
    code, out, _ = command("show", "s")
    assert code == 0
    assert headings(out) == [
        *("setup", "user", "turn 1", "c2 failed after 4.0 s", "request", "crash", "turn 2"),
        *("c1 completed after 12.0 s", "summary", "compaction", "turn 3", "closed"),
    ]
    assert "request  never answered" in out
    assert out.endswith("done: 3 turns in 18.0 s, 4,000 tokens in (3,600 cached), 80 out, $1.0000\n")


def test_a_turns_number_is_the_one_that_fork_takes():
    save_eventful("s")
    command("fork", "s", "--turn", 2, "--session", "copy")
    out = command("show", "copy")[1]
    assert [name for name in headings(out) if name.startswith("turn")] == ["turn 1", "turn 2"]
    assert "Waiting." in out and "Done." not in out


def test_long_results_keep_their_ends_unless_all_is_asked_for():
    save_eventful("s")
    short, full = command("show", "s")[1], command("show", "s", "--full")[1]
    assert re.findall(r"case (\d+)", short) == [*"012345", "94", "95", "96", "97", "98", "99"]
    assert "[88 more lines" in short
    assert len(re.findall(r"case \d+", full)) == 100
    assert "Be brief." in full and "Be brief." not in short


def test_no_text_can_steer_the_terminal_or_pass_for_a_heading():
    save_eventful("s", f"{HOSTILE}\n12:00:00  forged\u202812:00:00  forged", tool=HOSTILE)
    out = command("show", "s", "--full")[1]
    assert out.replace("\n", "").isprintable()
    assert r"\x1b]0;title\x07" in out
    assert "forged" not in headings(out)


def test_an_open_session_names_what_is_unfinished():
    save("s", (0, *opening(Text("Go.")), log.Turn(1)), (1, *reply(1, "Yes.", c1="sleep 9")))
    assert "\nrunning: c1 Bash sleep 9\nopen: 1 turn " in command("show", "s")[1]


def test_json_has_every_record_on_a_line_of_its_own():
    save_eventful("s", HOSTILE)
    events = [json.loads(line) for line in command("show", "s", "--json")[1].splitlines()]
    assert [event["seq"] for event in events] == list(range(1, 27))
    assert events[2]["payload"]["content"][0]["text"] == f"Build it. {HOSTILE}"


def test_atif_is_one_trajectory():
    save_eventful("s")
    trajectory = json.loads(command("show", "s", "--atif")[1])
    assert (trajectory["session_id"], trajectory["final_metrics"]["total_cost_usd"]) == ("s", 1)


@pytest.mark.parametrize("form", [[], ["--json"], ["--html"], ["--atif"]])
def test_what_precedes_damage_is_shown(private_home, form):
    save_eventful("s")
    (path,) = private_home.rglob("*.jsonl")
    path.write_bytes(path.read_bytes().replace(b"Waiting.", b"Changed."))
    code, out, err = command("show", "s", *form)
    assert (code, "Starting." in out, "Changed." in out) == (1, True, False)
    assert "line 7" in err and err.count("\n") == 1


def test_a_record_that_makes_no_sense_is_named():
    save("s", (0, *opening(Text("Go."))), (1, *result("c9", "?")))
    code, _, err = command("show", "s")
    assert code == 1 and "record 4 of session s does not follow" in err


@pytest.mark.parametrize(
    ("arguments", "code", "why"),
    [
        (["gone"], 1, "no session gone"),
        (["../x"], 2, "not a session id"),
        (["s", "--json", "--html"], 2, "only one"),
    ],
)
def test_refusals_are_one_line(arguments, code, why):
    got, out, err = command("show", *arguments)
    assert (got, out, err.count("\n")) == (code, "", 1) and why in err
