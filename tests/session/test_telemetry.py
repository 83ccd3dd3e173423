"""Spans, as the real OpenTelemetry SDK records them."""

import asyncio
import json
import subprocess
import sys

import pytest
import trio
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import harness
from harness import aio
from harness.protocols import Failure, Reply, Text
from harness.testing import ScriptedModel, Simulator, call
from harness.testing.simulator import random_plan


@pytest.fixture
def spans(monkeypatch, caplog):
    """Returns the finished spans. The global provider can be set only once, so it is patched."""
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    yield exporter.get_finished_spans
    assert not [each.message for each in caplog.get_records("call") if each.name.startswith("opentelemetry")]


def span(name):
    return trace.get_tracer("test").start_as_current_span(name)


def paths(spans):
    by_id = {each.context.span_id: each for each in spans}

    def path(each):
        return f"{path(by_id[each.parent.span_id])} > {each.name}" if each.parent else each.name

    return sorted(map(path, spans))


def named(spans, name):
    return [each for each in spans if each.name == name]


def errors(spans):
    failed = [each for each in spans if each.status.status_code is trace.StatusCode.ERROR]
    return [(each.name, each.attributes["error.type"]) for each in failed]


def agent_of(script, **more):
    return harness.Agent(ScriptedModel(script, name="acme/m"), store=harness.MemoryStore(), **more)


async def look(what: str) -> str:
    with span("query"):
        return f"found {what}"


def look_sync(what: str) -> str:
    with span("query"):
        return f"found {what}"


async def test_requests_calls_and_subagents_nest_under_the_caller(spans, autojump_clock):
    helper = agent_of([call("look", what="x"), "Found."], tools=[look]).as_tool("helper", "Helps.")
    with span("caller"):
        await agent_of([call("helper", task="Look."), "Done."], tools=[helper], name="boss").run("Hi")
    boss = "caller > invoke_agent boss"
    child = f"{boss} > execute_tool helper > invoke_agent helper"
    assert paths(spans()) == [
        "caller",
        boss,
        *[f"{boss} > chat m"] * 2,
        f"{boss} > execute_tool helper",
        child,
        *[f"{child} > chat m"] * 2,
        f"{child} > execute_tool look",
        f"{child} > execute_tool look > query",
    ]
    assert errors(spans()) == []
    used = [each.attributes["gen_ai.usage.input_tokens"] for each in named(spans(), "chat m")]
    assert named(spans(), "invoke_agent boss")[0].attributes["gen_ai.usage.input_tokens"] == sum(used)


async def test_a_request_has_the_conventional_attributes_and_a_run_only_its_own_usage(spans):
    reply = Reply((Text("Hello."),), "end", harness.Usage(1, 20, 300, 4, 50), 0.5)
    agent = agent_of([reply, reply])
    for _ in range(2):
        await agent.run("Hi", session="s")
    chat, run = spans()[-2:]
    expected = {
        "gen_ai.conversation.id": "s",
        "gen_ai.provider.name": "acme",
        "gen_ai.request.model": "m",
        "gen_ai.usage.input_tokens": 321,
        "gen_ai.usage.cache_read.input_tokens": 20,
        "gen_ai.usage.cache_creation.input_tokens": 300,
        "gen_ai.usage.output_tokens": 54,
        "gen_ai.usage.reasoning.output_tokens": 50,
        "harness.cost": 0.5,
    }
    for each, operation in ((chat, "chat"), (run, "invoke_agent")):
        assert dict(each.attributes).items() >= (expected | {"gen_ai.operation.name": operation}).items()
    assert (chat.kind, chat.attributes["gen_ai.response.finish_reasons"]) == (
        trace.SpanKind.CLIENT,
        ("stop",),
    )


async def test_each_message_to_a_host_joins_the_trace_of_its_sender(spans, autojump_clock):
    async def slow() -> str:
        await trio.sleep(10)
        return "slept"

    agent = agent_of([call("slow"), "Soon.", "Done."], tools=[slow])
    with span("startup"):
        async with harness.Host(harness.MemoryStore(), lambda _: agent) as host:
            for name in ("one", "two"):
                with trace.get_tracer("test").start_as_current_span(name, Context()):
                    await host.send("s", name)
                await trio.sleep(1)
            await host.wait("s")
    assert [path for path in paths(spans()) if "invoke_agent >" in path] == [
        "one > invoke_agent > chat m",
        "one > invoke_agent > execute_tool slow",
        *["two > invoke_agent > chat m"] * 2,
    ]
    first, second = named(spans(), "invoke_agent")
    assert (first.attributes["harness.status"], second.attributes["harness.status"]) == ("continued", "done")
    assert second.links[0].context.span_id == first.context.span_id


async def test_an_approved_call_joins_the_trace_of_its_approval(spans):
    agent = agent_of([call("look", what="x"), "Done."], tools=[harness.tool(look, needs_approval=True)])
    async with harness.Host(harness.MemoryStore(), lambda _: agent) as host:
        with span("ask"):
            await host.send("s", "Hi")
        waiting = (await host.wait("s")).approvals[0]
        with span("approve"):
            await host.approve("s", waiting.id)
        await host.wait("s")
    assert "approve > invoke_agent > execute_tool look > query" in paths(spans())


@pytest.mark.parametrize("function", [look, look_sync])
def test_under_asyncio_a_tool_nests_under_its_call(spans, function):
    agent = agent_of([call(function.__name__, what="x"), "Done."] * 2, tools=[function])

    async def main():
        with span("run"):
            await aio.run(agent, "Hi")
        async with aio.Host(harness.MemoryStore(), lambda _: agent) as host:
            with span("send"):
                await host.send("s", "Hi")
            await host.wait("s")

    asyncio.run(main())
    below = f"invoke_agent > execute_tool {function.__name__} > query"
    assert [path for path in paths(spans()) if "query" in path] == [f"run > {below}", f"send > {below}"]


async def test_failures_set_the_error_type_and_hold_no_content(spans, autojump_clock):
    async def broken(what: str) -> str:
        raise harness.ToolError("SECRET")

    busy = Failure("retryable", "SECRET", rate_limited=True)
    calls = ["SECRET", call("broken", what="SECRET"), call("missing"), call("look", what="SECRET")]
    other = ScriptedModel([calls, Failure("final", "SECRET")], name="other")
    script = [busy] * 3 + [Failure("final", "SECRET")]
    agent = agent_of(script, fallbacks=[other], tools=[broken, look], instructions="SECRET")
    with pytest.raises(harness.ModelError):
        await agent.run("SECRET")
    assert sorted(errors(spans())) == [
        ("chat m", "rate_limited"),
        ("chat m", "rejected"),
        ("chat other", "rejected"),
        ("execute_tool broken", "failed"),
        ("execute_tool missing", "refused"),
        ("invoke_agent", "failed"),
    ]
    assert [event.name for event in spans()[0].events] == ["harness.retry"] * 2
    assert dict(spans()[-1].events[0].attributes) == {"model": "other", "cause": "outage"}
    assert "SECRET" not in "".join(each.to_json() for each in spans())


async def test_content_is_recorded_on_request(spans):
    settings = harness.Settings(trace_content=True)
    await agent_of([call("look", what="x"), "Done."], tools=[look], settings=settings).run("Hi")
    tool, chat, run = (dict(each.attributes) for each in spans()[-3:])
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"what": "x"}
    assert tool["gen_ai.tool.call.result"] == "found x"
    asked, called, told = (each["parts"][0] for each in json.loads(chat["gen_ai.input.messages"]))
    assert asked == {"type": "text", "content": "Hi"}
    assert told == {"type": "tool_call_response", "id": called["id"], "response": "found x"}
    for each in (chat, run):
        assert json.loads(each["gen_ai.output.messages"]) == [
            {"role": "assistant", "parts": [{"type": "text", "content": "Done."}], "finish_reason": "stop"}
        ]


async def test_a_cancelled_run_ends_every_span(spans, autojump_clock):
    async def hang() -> str:
        await trio.sleep_forever()

    for script in (lambda request: hang(), [call("hang")]):
        with trio.move_on_after(5):
            await agent_of(script, tools=[hang]).run("Hi")
    assert errors(spans()) == [("chat m", "interrupted"), ("execute_tool hang", "canceled")]
    assert [each.attributes["harness.status"] for each in named(spans(), "invoke_agent")] == ["stopped"] * 2


def test_tracing_changes_nothing_through_crashes_stops_and_forks(spans):
    for number in range(25):
        assert not Simulator().run(random_plan(number)).breaches
    assert {each.name.split()[0] for each in spans()} == {"invoke_agent", "chat", "execute_tool"}


@pytest.mark.parametrize(
    ("first", "unwanted"), [("", "opentelemetry"), ("import opentelemetry.trace", "harness.telemetry.spans")]
)
def test_a_run_loads_nothing_for_tracing_unless_a_provider_is_set(first, unwanted):
    script = f"""{first}
import sys, harness
from harness.testing.scripted import ScriptedModel
harness.Agent(ScriptedModel(["Hello."]), store=harness.MemoryStore()).run_sync("Hi")
print(*sys.modules)"""
    assert unwanted not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
