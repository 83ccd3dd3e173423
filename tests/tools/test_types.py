"""Each kind of type, as an argument, a result and an answer."""

import dataclasses
import datetime
import enum
import json
import subprocess
import sys
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import annotated_types as at
import attrs
import jsonschema
import msgspec
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field
from typing_extensions import TypeAliasType

import harness
from harness.output import Output
from harness.schema.shape import subschemas
from harness.testing import call
from tests.tools.test_functions import result_of

T = TypeVar("T")
Json = TypeAliasType("Json", int | list[int])


class Line(BaseModel):
    sku: str = Field(pattern="^[A-Z]+$", description="The product.")
    count: int = Field(1, gt=0)


@dataclasses.dataclass
class Cat:
    lives: Annotated[int, at.Le(9)]
    kind: Literal["cat"] = "cat"


@dataclasses.dataclass
class Dog:
    lives: int
    kind: Literal["dog"] = "dog"


@attrs.frozen
class Crate:
    lines: list[Line] = attrs.field(validator=attrs.validators.max_len(1))


class Label(TypedDict):
    text: Annotated[str, Field(max_length=3)]
    pet: NotRequired[Cat | Dog]


@pydantic.dataclasses.dataclass
class Parcel:
    kilos: float = Field(le=30)


class Move(msgspec.Struct, tag=True, rename="camel"):
    step_count: Annotated[int, msgspec.Meta(ge=1)]


class Wait(msgspec.Struct, tag=True):
    line: Line


class Truck(BaseModel, arbitrary_types_allowed=True):
    crate: Crate
    pet: Dog | None = None


@dataclasses.dataclass
class Page(Generic[T]):
    items: list[T]


class Point(NamedTuple):
    x: int
    y: int = 0


@dataclasses.dataclass
class Bounded:
    size: int = Field(3, lt=5)


class Yes(BaseModel):
    kind: Literal["yes"]


class No(BaseModel):
    kind: Literal["no"]
    span: tuple[int, str] = (0, "")


class Vote(BaseModel):
    choice: Yes | No = Field(discriminator="kind")
    votes: list["Vote"] = []


LINE, TEA = {"sku": "TEA", "count": 1}, Line(sku="TEA")
NOON = datetime.datetime(2026, 1, 2, 12, tzinfo=datetime.UTC)
CASES = [
    (Annotated[float, Field(gt=0, le=500)], 5.0, 5.0, -99999),
    (Annotated[int | None, Field(ge=1)], None, None, 0),
    (Annotated[float, at.MultipleOf(0.5)], 1.5, 1.5, 0.7),
    (list[Annotated[str, at.Len(1, 2)]], ["ab"], ["ab"], ["abc"]),
    (Annotated[str, msgspec.Meta(pattern="^a")], "ab", "ab", "ba"),
    (Annotated[str, Field(pattern="^a", max_length=2)], "ab", "ab", "abc"),
    (Annotated[int, AfterValidator(abs), Field(le=3)], 2, 2, 4),
    (pydantic.conlist(Cat, max_length=1), [], [], [{"lives": 1}] * 2),
    (Annotated[list[Crate], AfterValidator(list)], [{"lines": []}], [Crate([])], [{"lines": [{}]}]),
    (Annotated[str, AfterValidator(str.strip), Field(pattern="^a")], "a", "a", "b"),
    (pydantic.PositiveInt, 1, 1, 0),
    (Line, LINE, TEA, {"sku": "tea"}),
    (dict[str, Line], {"a": LINE}, {"a": TEA}, {"a": {"sku": "A", "count": 0}}),
    (Cat | Dog, {"lives": 10, "kind": "dog"}, Dog(10), {"lives": 10, "kind": "cat"}),
    (Crate, {"lines": [LINE]}, Crate([TEA]), {"lines": [LINE, LINE]}),
    (
        Label,
        {"text": "a", "pet": {"lives": 1, "kind": "cat"}},
        {"text": "a", "pet": Cat(1)},
        {"text": "long"},
    ),
    (Parcel, {"kilos": 1.0}, Parcel(1), {"kilos": 31}),
    (Move | Wait, {"type": "Move", "stepCount": 1}, Move(1), {"type": "Move", "stepCount": 0}),
    (Move | Wait, {"type": "Wait", "line": LINE}, Wait(TEA), {"type": "Run"}),
    (Truck, {"crate": {"lines": []}, "pet": None}, Truck(crate=Crate([])), {"crate": {"lines": [LINE] * 2}}),
    (Page[Line], {"items": [LINE]}, Page([TEA]), {"items": [1]}),
    (Bounded, {"size": 4}, Bounded(4), {"size": 5}),
    (Vote, {"choice": {"kind": "yes"}, "votes": []}, Vote(choice=Yes(kind="yes")), {"choice": {"kind": "x"}}),
    (Annotated[Yes | No, Field(discriminator="kind")], {"kind": "yes"}, Yes(kind="yes"), {"kind": "x"}),
    (tuple[int, str], [1, "a"], (1, "a"), [1]),
    (list, [1], [1], {}),
    (Json, [1], [1], [[1]]),
    (datetime.datetime, "2026-01-02T12:00:00Z", NOON, 5),
]


def taking(hint, **options):
    def take(value):
        return value

    take.__annotations__ = {"value": hint}
    return harness.tool(take, **options)


@pytest.mark.parametrize(("hint", "good", "parsed", "bad"), CASES)
async def test_the_schema_and_the_parser_agree_and_a_value_comes_back_as_it_went(hint, good, parsed, bad):
    tool, output = taking(hint), Output.of(hint)
    assert output.parse(json.dumps(good)) == parsed
    assert output.problem(json.dumps(bad))
    for schema, fits, misfit in [
        (output.schema, good, bad),
        (tool.spec.parameters, {"value": good}, {"value": bad}),
    ]:
        jsonschema.validate(fits, schema)
        assert not jsonschema.Draft202012Validator(schema).is_valid(misfit)
        assert all("items" in each for each in subschemas(schema) if each.get("type") == "array")
    with pytest.raises(harness.ToolError, match=r"\$\.value"):
        tool.translate({"value": bad})
    if not isinstance(good, str | None):
        assert json.loads((await result_of(tool, call("take", value=good))).text) == good


@pytest.mark.parametrize(
    ("hint", "bad", "stated"),
    [
        (Annotated[datetime.date, at.Ge(datetime.date(2026, 1, 1))], "2025-12-31", ">= 2026-01-01"),
        (Annotated[Decimal, Field(le=500)], "500.01", "<= 500"),
        (Annotated[str, at.Not(str.isupper)], "A", "a check"),
        (Annotated[str, at.Predicate(str.isupper)], "a", "isupper"),
        (Annotated[datetime.datetime, at.Timezone(...)], "2026-01-02T12:00:00", "time zone"),
        (Annotated[datetime.datetime, msgspec.Meta(tz=False)], "2026-01-02T12:00:00Z", "no time zone"),
    ],
)
def test_a_constraint_with_no_keyword_is_enforced_and_stated_in_words(hint, bad, stated):
    output = Output.of(hint)
    assert stated in output.schema["description"]
    assert stated in output.problem(json.dumps(bad))


class Unknown(at.BaseMetadata): ...


class Ignoring(BaseModel):
    size: Annotated[int, msgspec.Meta(gt=0)]


@dataclasses.dataclass
class Twin:
    items: list[int]


@pytest.mark.parametrize(
    ("hint", "cause"),
    [
        (Annotated[int, Unknown()], "cannot be enforced"),
        (Annotated[int, Field(max_length=3)], "does not suit"),
        (list[Ignoring], "would ignore"),
        (Page[int] | Twin, "Literal tag"),
        (Annotated[int, Field(validation_alias=pydantic.AliasPath("a", 0))], "only in a pydantic model"),
    ],
)
def test_what_cannot_be_enforced_is_refused_when_the_tool_is_made(hint, cause):
    with pytest.raises(harness.ConfigError, match=cause):
        taking(hint)


@pytest.mark.parametrize(
    ("hint", "given", "parsed"),
    [
        (int, "30", 30),
        (bool | None, "false", False),
        (int | str, "30", "30"),
        (float | int, 1, 1),
        (list[int], '[1, "2"]', [1, 2]),
        (Line, json.dumps(LINE), TEA),
        (Annotated[list[str], pydantic.BeforeValidator(lambda text: text.split())], "a b", ["a", "b"]),
        (Point, [1], Point(1)),
        (Point, {"x": 1, "y": None}, Point(1)),
        (dict[int, Any], {"1": "2"}, {1: "2"}),
    ],
)
def test_input_with_one_meaning_is_accepted(hint, given, parsed):
    value = Output.of(hint).parse(json.dumps(given))
    assert (value, type(value)) == (parsed, type(parsed))


@pytest.mark.parametrize(
    ("hint", "given"),
    [
        (int, "1,000"),
        (int, True),
        (bool, 1),
        (str, 1.10),
        (float, "NaN"),
        (Decimal, "NaN"),
        (Literal[1], True),
        (pydantic.StrictInt | None, "1"),
        (Cat | Dog, {"lives": 1}),
        (dict[int, int], {"1": 1, "1.0": 2}),
    ],
)
def test_ambiguous_input_is_refused(hint, given):
    assert Output.of(hint).problem(json.dumps(given))


NO_TAGS = Field(default_factory=list)


class Refund(BaseModel):
    euros: float = Field(alias="amount", exclude=True)
    to: Annotated[str, AfterValidator(str.lower)] = "card"


async def test_a_predicate_sees_the_values_that_the_function_gets_and_never_invalid_ones():
    seen = []

    @harness.tool(needs_approval=lambda arguments: bool(seen.append(arguments)))
    def pay(refund: Refund, times: int = Field(2, gt=0, alias="n"), tags: list[str] = NO_TAGS):
        return [refund.euros, refund.to, times, tags]

    item = await result_of(pay, call("pay", refund={"amount": "80", "to": "CASH"}))
    assert item.text == '[80.0,"cash",2,[]]'
    for arguments in ({"refund": {"amount": "nan"}}, {"refund": {"amount": 1}, "n": 0}):
        with pytest.raises(harness.ToolError):
            pay.translate(arguments)
    assert seen == [{"refund": {"amount": 80, "euros": 80, "to": "cash"}, "n": 2, "times": 2, "tags": []}]


class Account(BaseModel):
    name: str
    hashed: str = Field("hunter2", exclude=True)
    key: pydantic.SecretStr = pydantic.SecretStr("hunter2")


async def test_a_result_leaves_out_what_pydantic_excludes_at_any_depth():
    item = await result_of(harness.tool(lambda: {"a": Page([Account(name="Ada")])}, name="f"), call("f"))
    assert json.loads(item.text) == {"a": {"items": [{"name": "Ada", "key": "**********"}]}}


class Opaque:
    def __repr__(self):
        return "hunter2"


@pytest.mark.parametrize("value", [Opaque(), {"a": [Opaque()]}, Account, iter([1])])
async def test_a_result_with_no_json_form_is_an_error_that_says_the_function_ran(value):
    item = await result_of(harness.tool(lambda: value, name="f"), call("f"))
    assert item.failed and "ran" in item.text and "no JSON form" in item.text and "hunter2" not in item.text


@dataclasses.dataclass
class Described:
    """A thing.

    Attributes:
        a: First.
    """

    a: int
    b: int
    """Second."""
    c: Annotated[int, "Third."]
    d: int = Field(description="Fourth.")


def test_the_descriptions_of_fields_are_in_the_schema():
    texts = [each["description"] for each in Output.of(Described).schema["properties"].values()]
    assert texts == ["First.", "Second.", "Third.", "Fourth."]


def test_two_classes_with_one_name_keep_their_own_schemas():
    one, other = (pydantic.create_model("Item", size=(kind, ...)) for kind in (int, str))
    schema = Output.of(
        tuple[Page[one], pydantic.RootModel[list[one]], pydantic.RootModel[list[other]]]
    ).schema
    jsonschema.validate([{"items": []}, [{"size": 1}], [{"size": "a"}]], schema)


def test_pydantic_is_not_imported_for_a_program_that_does_not_use_it():
    program = (
        "import sys, harness\n"
        "def f(a: list[int]): ...\n"
        "harness.tool(f).translate({'a': [1]})\n"
        "assert not {'pydantic', 'annotated_types'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Colour(enum.Enum):
    RED = "red"

    @classmethod
    def _missing_(cls, value):
        return cls.RED if value == "RED" else None


def test_an_enum_takes_every_value_that_its_class_does():
    assert Output.of(list[Access]).parse("[0, 3]") == [Access(0), Access.READ | Access.WRITE]
    assert "1 (READ), 2 (WRITE)" in Output.of(Access).schema["description"]
    assert Output.of(Colour).parse('"RED"') is Colour.RED
    assert Output.of(Access).problem("4") and Output.of(Access).problem("true")
    assert "expected one of ['red']" in Output.of(Colour).problem('"blue"')


def test_bounds_without_a_keyword_are_stated_inside_a_pydantic_model():
    day = datetime.date(2030, 1, 2)

    class Booking(BaseModel):
        start: datetime.date = Field(gt=day, description="The first night.")
        end: datetime.date | None = Field(None, le=day)
        paid: Annotated[datetime.date, AfterValidator(lambda value: value), at.Lt(day)]
        born: pydantic.PastDate
        at_: pydantic.AwareDatetime
        euros: Decimal = Field(gt=0, decimal_places=2)

    schema = Output.of(Booking).schema
    told = {name: json.dumps(each) for name, each in schema["properties"].items()}
    assert "The first night. It must be > 2030-01-02." in told["start"]
    assert "It must be <= 2030-01-02." in told["end"]
    assert "It must be < 2030-01-02." in told["paid"]
    assert "in the past" in told["born"] and "must have a time zone" in told["at_"]
    assert "It must be > 0. It must have at most 2 decimal places." in told["euros"]
    assert "x-harness" not in json.dumps(schema)


@pytest.mark.parametrize("hint", [Line, Annotated[int, Field(gt=0)]])
def test_an_old_pydantic_is_refused_by_name(hint, monkeypatch):
    monkeypatch.setattr(pydantic, "VERSION", "2.11.9")
    with pytest.raises(harness.ConfigError, match=r"pydantic 2\.11\.9 is installed.* 2\.12 or later"):
        Output.of(hint)


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="pydantic.v1 does not support this Python")
def test_pydantic_v1_is_refused_by_name():
    from pydantic import v1

    class Old(v1.BaseModel):
        count: int

    def by_default(count: int = v1.Field(gt=0)): ...

    with pytest.raises(harness.ConfigError, match=r"Old is from pydantic\.v1"):
        Output.of(Old)
    with pytest.raises(harness.ConfigError, match=r"count: FieldInfo is from pydantic\.v1"):
        harness.tool(by_default)


def test_a_list_of_output_types_is_refused_with_the_way_to_write_it():
    with pytest.raises(harness.ConfigError, match=r"A \| B"):
        Output.of([Cat, Dog])
