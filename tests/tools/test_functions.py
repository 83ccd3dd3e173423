import datetime
import enum
import functools
import inspect
import threading
from typing import Annotated, Literal

import attrs
import pytest
import trio

import harness
from harness.protocols import ToolCall
from harness.testing import ScriptedModel, call


class Unit(enum.Enum):
    CELSIUS = "C"


@attrs.frozen
class Place:
    city: str


def forecast(
    place: Place,
    days: Annotated[int, "How far ahead"] = 1,
    unit: Unit = Unit.CELSIUS,
    detail: Literal["low", "high"] | None = None,
    since: datetime.date | None = None,
    tags: list[str] = [],  # noqa: B006
) -> str:
    """Look up the weather.

    Args:
        place: Where.
    """
    return repr((place, days, unit, detail, since, tags))


async def result_of(function, step, **options):
    model = ScriptedModel([step, "Done."])
    await harness.Agent(model, tools=[function], store=harness.MemoryStore()).run("Go", **options)
    return model.requests[-1].items[-1]


def test_the_schema_comes_from_hints_and_the_docstring():
    spec = harness.tool(forecast).spec
    properties = spec.parameters["properties"]
    assert (spec.name, spec.description) == ("forecast", "Look up the weather.")
    assert spec.parameters["required"] == ["place"]
    assert properties["place"]["description"] == "Where."
    assert properties["days"] == {"type": "integer", "default": 1, "description": "How far ahead"}


async def test_arguments_arrive_as_their_types():
    item = await result_of(forecast, call("forecast", place={"city": "Oslo"}, unit="C", since="2026-01-02"))
    assert item.text == repr((Place("Oslo"), 1, Unit.CELSIUS, None, datetime.date(2026, 1, 2), []))


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ("{}", "$.place"),
        ('{"place": {"city": null}}', "$.place.city"),
        ('{"place": {"city": "a"}, "days": "two"}', "$.days"),
        ('{"place": {"city": "a"}, "days": 1.5}', "$.days"),
        ('{"place": {"city": "a"}, "days": true}', "$.days"),
        ('{"place": {"city": "a"}, "detail": "mid"}', "$.detail"),
        ('{"place": {"city": "a"}, "tags": "abc"}', "expected an array"),
        ('{"place": {"city": "a"}, "colour": 1}', "colour"),
        ('{"place": {"city": "a', "JSON"),
        ("[]", "object"),
    ],
)
async def test_bad_arguments_run_nothing_and_the_model_is_told_where(arguments, told):
    item = await result_of(forecast, ToolCall("forecast", arguments))
    assert item.failed
    assert item.text.startswith("Not run")
    assert told in item.text


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (KeyError("x"), "KeyError: 'x'"),
        (harness.ToolError("Ask again."), "Ask again."),
        (SystemExit(3), "exit"),
    ],
)
async def test_an_exception_is_a_failed_result(error, told):
    def fail() -> None:
        raise error

    item = await result_of(fail, call("fail"))
    assert item.failed
    assert told in item.text


@pytest.mark.parametrize(
    ("value", "text"),
    [(None, "(no output)"), (" ", "(no output)"), (Place("Oslo"), '{"city":"Oslo"}'), (0, "0")],
)
async def test_a_value_becomes_text(value, text):
    async def give():
        return value

    assert (await result_of(give, call("give"))).text == text


async def test_sync_functions_run_side_by_side_off_the_event_loop():
    barrier = threading.Barrier(50, timeout=20)

    def meet() -> str:
        barrier.wait()
        return "met"

    assert (await result_of(meet, [call("meet")] * 50)).text == "met"


async def test_a_sync_function_that_outlives_its_timeout_has_an_unknown_outcome():
    release = threading.Event()
    item = await result_of(harness.tool(lambda: release.wait(20), name="hang", timeout=0.05), call("hang"))
    release.set()
    assert "Outcome unknown" in item.text


async def test_an_async_function_is_cancelled_at_its_timeout(autojump_clock):
    item = await result_of(harness.tool(trio.sleep, timeout=5), call("sleep", seconds=60))
    assert (item.failed, round(trio.current_time())) == (True, 5)


async def test_the_context_holds_the_callers_deps_and_is_not_in_the_schema():
    def whoami(context: harness.ToolContext) -> str:
        return f"{context.deps} in {context.session_id}"

    assert harness.tool(whoami).spec.parameters["properties"] == {}
    assert (await result_of(whoami, call("whoami"), deps="Ada", session="s")).text == "Ada in s"


async def test_methods_and_partials_are_tools_and_a_tool_is_still_a_function():
    class Shop:
        def price(self, item: str, secret: str) -> str:
            return f"{item} {secret}"

    bound = harness.tool(functools.partial(Shop().price, secret="hidden"))
    assert list(bound.spec.parameters["properties"]) == ["item"]
    assert (await result_of(bound, call("price", item="tea"))).text == bound("tea") == "tea hidden"


def starred(*words: str): ...
def opaque(lock: threading.Thread): ...
def unreadable(value: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "cause"),
    [(starred, "words"), (opaque, "cannot express"), (unreadable, "Missing"), (lambda: 0, "give name=")],
)
def test_a_function_that_cannot_be_described_is_refused_at_once(function, cause):
    with pytest.raises(harness.ConfigError, match=cause):
        harness.tool(function)


def generator():
    yield 1


async def async_generator():
    yield 1


@pytest.mark.parametrize("function", [generator, async_generator])
def test_a_generator_is_refused_at_once(function):
    with pytest.raises(harness.ConfigError, match="generator"):
        harness.tool(function)


def traced(function):
    """Chooses its wrapper as OpenTelemetry's decorator does."""

    async def awaiting(*args, **kwargs):
        return f"traced {await function(*args, **kwargs)}"

    def calling(*args, **kwargs):
        return f"traced {function(*args, **kwargs)}"

    return functools.wraps(function)(awaiting if inspect.iscoroutinefunction(function) else calling)


class Proxy:
    """Poses as what it wraps, as the decorators made with wrapt do."""

    def __init__(self, function):
        self.__wrapped__ = function

    def __getattr__(self, name):
        return getattr(self.__wrapped__, name)

    async def __call__(self, *args, **kwargs):
        return f"traced {await self.__wrapped__(*args, **kwargs)}"


async def pay(euros: int) -> str:
    return f"paid {euros}"


async def pay_from(euros: int, account: str) -> str:
    return f"paid {euros}"


guarded = harness.tool(name="pay", needs_approval=True)


class Till:
    word = "paid"

    @traced
    @guarded
    def above(self, euros: int) -> "Till":
        return f"{self.word} {euros}"

    @guarded
    @traced
    async def below(self, euros: int) -> str:
        return f"{self.word} {euros}"

    @guarded
    @classmethod
    def of_class(cls, euros: int) -> str:
        return f"traced {cls.word} {euros}"


@pytest.mark.parametrize(
    "function",
    [
        traced(guarded(pay)),
        guarded(traced(pay)),
        Proxy(guarded(pay)),
        harness.tool(traced(guarded(pay)), timeout=5),
        functools.partial(traced(guarded(pay_from)), account="a"),
        traced(guarded(functools.partial(pay_from, account="a"))),
        Till().above,
        Till().below,
        Till.of_class,
    ],
    ids=range(9),
)
async def test_options_survive_decorators_and_binding_and_the_decorator_runs(function):
    model = ScriptedModel([call("pay", euros=5), "Done."])
    async with harness.Agent(model, tools=[function], store=harness.MemoryStore()).open() as session:
        await session.send("Go")
        (pending,) = (await session.wait()).approvals
        await session.approve(pending.id)
    assert list(model.requests[0].tools[0].parameters["properties"]) == ["euros"]
    assert model.requests[-1].items[-1].text == "traced paid 5"


def test_a_method_without_its_object_is_refused():
    with pytest.raises(harness.ConfigError, match="is a method"):
        harness.Agent(ScriptedModel([]), tools=[Till.below])


async def test_hints_that_the_model_never_sees_may_exist_only_for_a_type_checker():
    def whoami(times: "int", context: "harness.ToolContext[Missing]") -> "Missing":  # noqa: F821
        return context.deps * times

    assert (await result_of(whoami, call("whoami", times=2), deps="Ada")).text == "AdaAda"


@pytest.mark.parametrize(
    "listed",
    [
        "Args:\n    city (str): Where,\n        exactly.",
        "Parameters\n----------\ncity : str\n    Where,\n    exactly.",
        ":param city: Where,\n    exactly.\n:type city: str",
    ],
)
def test_all_of_a_docstring_reaches_the_model_once(listed):
    def look(city: str): ...

    look.__doc__ = f"Look.\n\n{listed}\n\nNever look twice.\n\nReturns:\n    The view."
    spec = harness.tool(look).spec
    assert spec.description == "Look.\n\nNever look twice.\n\nReturns:\n    The view."
    assert spec.parameters["properties"]["city"]["description"].split() == ["Where,", "exactly."]


async def test_an_exception_s_secrets_reach_neither_the_model_nor_the_logged_traceback(caplog):
    def connect() -> None:
        raise RuntimeError("cannot reach postgresql://app:" + "hunter" + "2@db")

    item = await result_of(connect, call("connect"))
    assert item.text == "RuntimeError: cannot reach postgresql://app:[masked]@db"
    assert "in connect" in caplog.text and "hunter2" not in caplog.text


async def test_a_name_in_the_wrong_case_means_the_tool_and_still_waits_for_approval():
    agent = harness.Agent(
        ScriptedModel([call("PAY", euros=5)]), tools=[guarded(pay)], store=harness.MemoryStore()
    )
    assert [each.tool for each in (await agent.run("Go")).approvals] == ["pay"]


async def test_a_name_that_could_mean_two_tools_is_refused():
    model = ScriptedModel([call("PAY", euros=5), "Done."])
    await harness.Agent(model, tools=[pay, harness.tool(pay, name="Pay")], store=harness.MemoryStore()).run(
        "Go"
    )
    assert "There is no tool" in model.requests[-1].items[-1].text
