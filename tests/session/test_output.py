import dataclasses

import attrs
import pytest

import harness
from tests.session.rig import work


@attrs.frozen
class Verdict:
    score: int = attrs.field(validator=attrs.validators.le(10))
    notes: list[str] = attrs.Factory(list)


@dataclasses.dataclass
class City:
    name: str


@dataclasses.dataclass
class Tree:
    kids: list["Tree"]


@pytest.mark.parametrize(
    ("wanted", "said", "output"),
    [
        (Verdict, '{"score": 7, "notes": ["ok"]}', Verdict(7, ["ok"])),
        (City, 'Here:\n```json\n{"name": "Oslo"}\n```', City("Oslo")),
        (City, '1. Here:\n   ```json\n   {"name": "Oslo"}```', City("Oslo")),
        (City, '{"name": "\\n```a b```"}', City("\n```a b```")),
        ({"items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "number"}}}, "[1.5]", [1.5]),
        (City, '```json\n{"name": "```"}', City("```")),
        (City, '```json\n{"name": "Oslo"}\n```\nAnything else?', City("Oslo")),
        ({"pattern": r"^(?<major>\d+)[(?<a>]\k<major>$"}, '"1(1"', "1(1"),
        (Tree, '{"kids": [{"kids": []}]}', Tree([Tree([])])),
        (list[City], '[{"name": "Oslo"}]', [City("Oslo")]),
        ({"type": "object", "required": ["a"]}, '{"a": null}', {"a": None}),
    ],
)
async def test_the_answer_is_the_type_that_was_asked_for(rig, autojump_clock, wanted, said, output):
    agent = rig.agent(["Not JSON, and no answer yet.", work(1)], said, output=wanted)
    assert (await agent.run("Go", session="s")).output == output
    assert (await agent.run(session="s")).output == output
    assert len(rig.model.requests) == 2


@pytest.mark.parametrize(
    ("said", "told"),
    [
        ("Seven.", "it is not JSON"),
        ('```json\n{"score": 2}\n```\nOr:\n```json\n{"score": 3}', "it is not JSON"),
        ('```json\n{"score": 2', "it is not JSON"),
        ("{}", "required field missing @ $.score"),
        ('{"score": "seven"}', "$.score"),
        ('{"score": 11}', "must be <= 10"),
        ('{"score": 1, "notes": "abc"}', "expected an array"),
        ('{"score": 1, "notes": [null]}', "$.notes[0]"),
        ('{"score": 1, "extra": 2}', "extra"),
        ('{"notes": [null]}', "$.score; expected a string"),
        ('{"score": NaN}', "NaN is not JSON"),
        ('{"score": 1e999}', "must be finite"),
        pytest.param("[" * 20_000 + "]" * 20_000, "was not accepted", id="deep"),
    ],
)
async def test_the_model_is_told_what_was_wrong(rig, autojump_clock, said, told):
    result = await rig.agent(said, '{"score": 1}', output=Verdict).run("Go")
    assert told in rig.seen()[-1]
    assert result.output == Verdict(1)


async def test_a_long_value_does_not_crowd_out_what_was_wrong_with_it(rig, autojump_clock):
    await rig.agent(f'"{"word " * 500}"', '"word"', output={"maxLength": 280}).run("Go")
    assert "is too long @ $" in rig.seen()[-1] and len(rig.seen()[-1]) < 700


async def test_retries_are_bounded(rig, autojump_clock):
    with pytest.raises(harness.ModelError, match="does not fit the output type"):
        await rig.agent(output=Verdict, settings={"output_retries": 2}).run("Go", session="s")
    assert len(rig.model.requests) == 3
    assert await rig.breaches() == []


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ({"type": "nothing"}, "not a JSON Schema"),
        ({"default": {1, 2}}, "not a JSON Schema"),
        ({"properties": {"a": {"$ref": "#/$defs/typo"}}}, "typo"),
        ({"items": {"$ref": "other.json"}}, "other.json"),
        (range, "express"),
    ],
)
def test_a_type_that_cannot_be_checked_is_refused_at_once(rig, wanted, cause):
    with pytest.raises(harness.ConfigError, match=cause):
        rig.agent(output=wanted)
