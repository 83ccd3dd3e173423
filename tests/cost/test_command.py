import json
import os
import random
import subprocess

import pytest

from harness import ConfigError, InputError
from harness.cost import lines, quotes, readers
from tests.cli.process import HARNESS
from tests.cost.logs import OPUS, Claude, Codex, Pi, counts, invoke, surveyed

SECRET = "hunter2"


def secretive(program):
    log = program()
    log.user(f"{SECRET} é")
    log.reply(5000, 0, 50, f"mcp__{SECRET}")
    log.result(SECRET)
    log.line(SECRET)
    if program is Codex:
        log.user(SECRET, model=SECRET)
        log.reply(5100, 0, 50, SECRET, {SECRET: SECRET})
    else:
        log.reply(5100, 0, 50, SECRET, model=f"{OPUS}-{SECRET}")
        log.reply(5200, 0, 50, model=SECRET)
    return log


def test_no_text_of_a_log_reaches_the_output_or_an_error(tmp_path):
    for program in (Claude, Codex, Pi):
        path = secretive(program).save(tmp_path / f"{program.__name__}.jsonl")
        path.write_text(
            f'{path.read_text()}{{"type": "user", "timestamp": "{SECRET}"}}\n{SECRET}\n{{"{SECRET}'
        )
    (other := tmp_path / "other.jsonl").write_text(f'{{"type": "{SECRET}"}}\n{SECRET}\n')
    done = subprocess.run([*HARNESS, "cost", tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert (
        "Skipped: 3 unknown records, 6 damaged records, 3 torn last lines, 1 unrecognised file" in done.stdout
    )
    assert done.stdout.count("(estimate)") == 2
    with pytest.raises(InputError, match=r"other\.jsonl is not a log") as refused:
        invoke(other)
    assert SECRET not in done.stdout + invoke(tmp_path, "--json").output + str(refused.value)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("program", [Claude, Codex, Pi])
def test_no_value_in_any_field_ends_the_command_or_is_shown(tmp_path, program):
    rng, odd = (
        random.Random(0),
        [None, SECRET, "", -1, 0, 1e300, 10**14, float("nan"), True, [], [SECRET], {}],
    )
    for number in range(90):
        log = secretive(program)
        log.records = json.loads(json.dumps(log.records))
        for holder, key in rng.sample(list(places(log.records)), 4):
            holder[key] = rng.choice(odd)
        log.save(tmp_path / f"{number}.jsonl")
        output = invoke(tmp_path / f"{number}.jsonl", "--json", "--replay", int(number % 15 == 0)).output
        json.loads(output, parse_constant=pytest.fail)
        assert SECRET not in output


@pytest.mark.parametrize(
    "change",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n\r\n"),
        lambda data: data.replace(b"\n", b"", 3).rstrip(),
        lambda data: data.replace("é".encode(), b"\xe9\\ud83d"),
        lambda data: data + bytes(100),
    ],
    ids=["bom", "crlf and blank lines", "missing newlines", "broken characters", "zeros after a crash"],
)
def test_a_log_as_it_is_really_saved_reads_like_a_clean_one(tmp_path, change):
    path = secretive(Claude).save(tmp_path / "log.jsonl")
    clean = surveyed(path)
    path.write_bytes(change(path.read_bytes()))
    assert surveyed(path) == clean


def test_a_line_that_is_too_long_or_too_deep_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE", 200_000)
    path = secretive(Pi).save(tmp_path / "log.jsonl")
    path.write_text(f'{{"a": "{"x" * 500_000}"}}\n{"[" * 150_000}\n{path.read_text()}')
    found = surveyed(path)
    assert (counts(found["recorded"])[0], found["skipped"]["damaged_records"]) == (3, 2)


def test_a_log_past_the_limit_is_named_and_the_others_are_still_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "MAX_REQUESTS", 2)
    secretive(Pi).save(tmp_path / "large.jsonl")
    secretive(Codex).save(tmp_path / "small.jsonl")
    ran = invoke(tmp_path, "--replay", 0)
    assert (ran.exit_code, ran.stdout[:13]) == (1, "1 log (Codex)")
    assert "large.jsonl has over" in ran.stderr


def test_the_index_of_quotes_forgets_its_oldest_strings(monkeypatch):
    monkeypatch.setattr(quotes, "MAX_STRINGS", 10)
    index, holder = quotes.Quotes(), quotes.Holder(object(), "r")
    for number in range(100):
        index.add(holder, f"some_name_{number}")
    assert [list(index.quoted_by(None, f"some_name_{number}")) for number in (0, 99)] == [[], [(holder,)]]


def test_wrong_arguments_are_named(tmp_path):
    with pytest.raises(InputError, match="no file, directory or stored session named absent"):
        invoke("absent/log.jsonl")
    with pytest.raises(InputError, match=r"found no \.jsonl log"):
        invoke(tmp_path)
    with pytest.raises(ConfigError, match="not in the price list"):
        invoke(tmp_path, "-m", "ollama/gpt-oss-120b")


def test_help_does_not_load_the_work():
    done = subprocess.run(
        [*HARNESS, "--help"], capture_output=True, text=True, env=os.environ | {"PYTHONVERBOSE": "1"}
    )
    assert "  cost " in done.stdout
    assert "import 'harness.cli'" in done.stderr
    assert "harness.cost" not in done.stderr
