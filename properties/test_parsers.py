"""The fuzz targets on a few seeded inputs, and what fuzzing has found. Nothing here needs atheris."""

from random import Random

import pytest

from harness.errors import LogError
from harness.llm import failures
from harness.llm.inline_reasoning import ReasoningFilter
from harness.llm.sse import EventReader
from harness.logs import letters
from harness.primitives.process.output import clean
from harness.stores import decode_commit
from harness.tools.skill_files import read_skill
from properties.fuzz.draw import Draw
from properties.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_holds(name):
    for seed in range(40):
        TARGETS[name](Draw(Random(seed).randbytes(400)))


@pytest.mark.parametrize(
    "commit",
    [
        b'{"seq":1,"at":1.5,"records":[]}',
        b'{"seq":1,"at":1%b,"records":[{"type":"closed","reason":"done"}]}' % (b"0" * 400),
    ],
)
def test_a_commit_without_records_or_with_a_vast_number_is_damage(commit):
    with pytest.raises(LogError):
        decode_commit(commit, "here")


def test_an_event_is_the_same_when_its_crlf_is_cut_in_two():
    reader = EventReader()
    cut = reader.feed(b"data:a\r") + reader.feed(b"\ndata:b\r\n\r\n")
    assert cut == EventReader().feed(b"data:a\r\ndata:b\r\n\r\n") == [b"a\nb"]


@pytest.mark.parametrize(("before", "after"), [(b"\x1b", b""), (b"", b"\r"), (b"", b"\b"), (b"\x1b]", b"\a")])
def test_output_that_is_left_out_as_binary_is_always_noted(before, after):
    assert clean(b"a" + before + b"\0" * 70 + after + b"z") == "a[binary data]z"


def test_reasoning_stays_hidden_after_any_amount_of_white_space():
    hiding = ReasoningFilter()
    assert "".join(map(hiding.feed, [" " * 200, "<th", "ink>hm</think>Hi"])).strip() == "Hi"


@pytest.mark.parametrize("unit", ["\N{LATIN SMALL LETTER LONG S}", "m\N{LATIN SMALL LETTER DOTLESS I}lli"])
def test_a_wait_in_letters_that_only_resemble_a_unit_is_still_a_rate_limit(unit):
    assert failures.from_status(429, {}, f"Try again in 5{unit}.".encode()).rate_limited


@pytest.mark.parametrize(
    "message",
    [
        b"[" * 100_000,
        b'{"type":"news","feed":"f","number":1,"seq":1,"events":[{"after":1,"kind":"","text":"","at":1%b}]}'
        % (b"0" * 400),
    ],
    ids=["deep", "vast"],
)
def test_a_letter_that_is_deep_or_vast_is_dropped(message):
    assert letters.read(message) is None


@pytest.mark.parametrize("code", ["00110000", "FFFFFFFF"])
def test_a_skill_with_an_escape_beyond_unicode_is_refused_with_the_reason(code, tmp_path):
    (path := tmp_path / "SKILL.md").write_text(f'---\ndescription: "\\U{code}"\n---\n')
    with pytest.raises(ValueError, match="no character"):
        read_skill(path)
