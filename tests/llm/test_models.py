"""What particular models and hosts require of a request, and the server's rules that enforce it."""

import json

import pytest
import trio
from attrs import evolve

from harness.llm.catalogue import model
from harness.llm.schemas import explicit
from harness.records.content import Image, Opaque, Text
from harness.records.requests import AssistantItem, Reply, ResultItem, ToolSpec
from harness.records.settings import Settings
from harness.testing import call
from harness.testing.server import HttpError, ProviderServer, flatten, progress, refusal, thinking
from tests.llm.kit import LONG, Exchange, answered, ask, client, request, user, weather
from tests.llm.sessions import serving


def body_of(name, asked=None, **options):
    return json.loads(model(name, **options).encoder().encode(asked or request(), {}))


async def test_gpt_6_2_reads_its_instructions_from_the_cache():
    asked = request(instructions=LONG)
    async with ProviderServer(lambda _: "Hi") as server:
        second = await ask(server, "responses", answered(asked, await ask(server, "responses", asked)))
    assert (second.usage.input, server.requests[1].request.instructions) == (0, LONG)
    assert second.usage.cached > len(LONG) // 4


@pytest.mark.parametrize(("name", "last"), [("gpt-6.2-sol", "Rules"), ("gpt-6.1-sol", "Hi")])
def test_the_server_puts_the_instructions_field_where_the_model_does(name, last):
    body = {"model": name, "instructions": "Rules", "input": "Hi"}
    assert (flatten("responses", body)[-1].text, refusal("responses", body)) == (last, None)


@pytest.mark.parametrize(("name", "bound"), [("openai/gpt-6.2-sol", True), ("openai/gpt-5.5", False)])
async def test_reasoning_is_bound_to_its_prefix_from_gpt_6_2(name, bound):
    async with ProviderServer([[thinking("Hm"), weather()], "Wet", "Wet"]) as server:
        first = await ask(server, name)
        for asked in request(), request(instructions="Edited"):
            await ask(server, name, answered(asked, first))
    assert first.content[0].signed == bound
    assert [each.unread for each in server.requests] == [0, 0, bound]


async def test_the_least_effort_is_one_that_the_model_takes(wire):
    async with ProviderServer(["Hi"]) as server:
        assert isinstance(await ask(server, wire, request(effort="none")), Reply)


@pytest.mark.parametrize(
    ("name", "limit"),
    [("sonnet-5-5", 128_000), ("opus-4-6", 128_000), ("haiku-4-5-20251001", 64_000), ("opus-4-1", 32_000)],
)
def test_the_output_limit_is_the_models_own(name, limit):
    body = body_of(f"anthropic/claude-{name}")
    assert (body["max_tokens"], refusal("messages", body)) == (limit, None)
    assert "max_tokens" in refusal("messages", {**body, "max_tokens": 128_001}).message


async def test_claudes_notes_between_calls_are_shown_and_its_reasoning_is_not():
    exchange = Exchange()
    async with ProviderServer([[thinking("Secret"), progress("Checking Oslo"), weather()], "Wet"]) as server:
        first = await ask(server, "messages", exchange=exchange)
        assert isinstance(await ask(server, "messages", answered(request(), first)), Reply)
    assert "".join(exchange.shown) == "Checking Oslo\n\n"


@pytest.mark.parametrize("chosen", [{"display": "summarized"}, {"type": "between_tools"}])
async def test_the_users_own_choice_of_thinking_is_not_mixed_with_updates(chosen):
    async with ProviderServer(["Hi"]) as server:
        assert isinstance(await ask(server, "messages", body={"thinking": chosen}), Reply)
    assert "anthropic-beta" not in server.requests[0].headers


async def test_a_gateway_that_refuses_the_beta_is_asked_without_it():
    refused = HttpError(400, "Unexpected value(s) for the `anthropic-beta` header")
    async with ProviderServer([refused, "Hi"]) as server:
        assert isinstance(await ask(server, "messages"), Reply)
    assert ["thinking" in each.body for each in server.requests] == [True, False]


async def test_a_host_that_wants_a_reply_after_results_is_learned_once(clock):
    script = [[call("work", say="slow", seconds=100), call("work", say="quick")], "Waiting", "Done"]
    refused = ["length of 9", "Unexpected role"]
    async with (
        serving("chat/mistral-small", script, refused=refused) as rig,
        rig.agent(grace=200).open("s") as session,
    ):
        await session.send("Go")
        await trio.sleep(10)
        await session.send("And this")
        assert (await session.wait()).text == "Done"
    assert len(rig.server.refusals) == 2
    assert "And this" in [item.text for item in rig.last]


@pytest.mark.parametrize("after", [(), (user("Also"),), (AssistantItem((Text("Ok"),)), user("More"))])
def test_mistral_is_sent_a_valid_history_from_the_start(after):
    image = Image("0" * 64, "image/png", 1, 1)
    asked = request(
        user("Hi"), AssistantItem((weather(wire_id="toolu_1"),)), ResultItem("toolu_1", (image,)), *after
    )
    for url, valid in ("https://api.mistral.ai/v1", True), ("http://localhost/v1", False):
        body = model("chat/mistral-large", base_url=url).encoder().encode(asked, {image.sha256: b""})
        assert (refusal("chat", json.loads(body)) is None) == valid


async def test_gpt_6_with_tools_on_chat_completions_points_to_responses():
    async with ProviderServer([]) as server:
        assert "prefix openai/" in (await ask(server, "chat/gpt-6.2-sol")).message
    assert "use openai/gpt-6.2-sol" in model("chat/gpt-6.2-sol").encoder().objection(request())
    assert model("chat/gpt-6.2-sol").encoder().objection(request(tools=())) is None


async def test_an_array_gets_items_at_any_depth(wire):
    array = {"type": "array"}
    schema = {"type": "object", "properties": {"items": {"anyOf": [array]}}, "$defs": {"A": {"items": array}}}
    async with ProviderServer(["Hi"]) as server:
        assert isinstance(await ask(server, wire, request(tools=(ToolSpec("f", "", schema),))), Reply)
    bare = {"type": "function", "name": "f", "parameters": schema}
    assert "missing items" in refusal("responses", {"model": "m", "input": "Hi", "tools": [bare]}).message


def test_values_in_a_schema_are_not_taken_for_schemas():
    schema = {"type": "object", "properties": {"type": {"const": {"type": "array"}}}}
    assert explicit(schema) == schema


async def test_too_many_tools_are_refused_by_name_before_any_request():
    asked = request(tools=tuple(ToolSpec(f"tool{n}", "", {"type": "object"}) for n in range(129)))
    async with ProviderServer(["Hi"]) as server:
        failure = await ask(server, "chat", asked)
        assert (failure.kind, "tool128" in failure.message, len(server.requests)) == ("final", True, 0)
        assert isinstance(await ask(server, "chat", evolve(asked, tools=asked.tools[:128])), Reply)
    assert refusal("chat", body_of("chat/m", asked)).code == "array_above_max_length"


@pytest.mark.parametrize("thought", ['<think>```json\n{"a": 1}\n```</think>\n\n', "\n<think></think>"])
async def test_reasoning_in_tags_is_not_the_answer_and_goes_back_as_it_came(wire, thought):
    exchange, text = Exchange(), thought + '{"a": "</think>"}'
    async with ProviderServer([text, "Ok"]) as server, client(server, wire).connect() as connection:
        first = await connection.respond(request(), exchange)
        await connection.respond(answered(request(), first), Exchange())
    assert AssistantItem(first.content).text == "".join(exchange.shown) == '{"a": "</think>"}'
    assert server.requests[1].request.items[1].text == text


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Draft\n</think>\n\nFinal", "Final"),
        ("<think>Never closed", ""),
        *((text, text) for text in ("<", "<thin", "Use <think>a</think> b", "```\n</think>\n```\nSee?")),
    ],
)
async def test_only_leading_tags_mark_reasoning(text, answer):
    async with ProviderServer([text]) as server:
        reply = await ask(server, "chat")
    assert AssistantItem(reply.content).text == answer
    assert isinstance(reply.content[0], Opaque) == (text != answer)


async def test_a_routed_model_that_is_not_listed_has_its_makers_prices():
    info = await model("openrouter/openai/gpt-6.2-sol").describe(Settings())
    assert info.priced and info.window > 500_000
