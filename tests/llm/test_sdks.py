"""Checks against the official SDKs: they must parse the server's replies, and our requests must fit their
types.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cache

import pytest
from attrs import evolve

from harness.records.content import Image, Text
from harness.records.requests import Reply, ResultItem, UserItem
from harness.testing.server import Broken, HttpError, ProviderServer, thinking
from tests.llm.kit import WEATHER, Exchange, answered, ask, request, user, weather

openai = pytest.importorskip("openai")
anthropic = pytest.importorskip("anthropic")
pydantic = pytest.importorskip("pydantic")

TURN = [thinking("Hm, rain?"), "Looking.", weather("Oslo"), weather("Rome")]
HELLO = [{"role": "user", "content": "Hi"}]
FUNCTION = {"name": "weather", "parameters": WEATHER.parameters}


def sdk(server, wire):
    """It checks every reply and event against its own types."""
    options = {"api_key": "k", "max_retries": 0, "_strict_response_validation": True}
    if wire == "messages":
        return anthropic.Anthropic(base_url=server.url.removesuffix("/v1"), **options)
    return openai.OpenAI(base_url=server.url, **options)


def create(client, wire, **options):
    if wire == "responses":
        return client.responses.create(model="m", input=HELLO, **options)
    resource = client.messages if wire == "messages" else client.chat.completions
    return resource.create(model="m", messages=HELLO, max_tokens=99, **options)


def test_the_openai_sdk_holds_a_conversation_over_responses():
    with ProviderServer([TURN, "Wet."], key="k") as server, sdk(server, "responses") as client:
        options = {"model": "m", "store": False, "tools": [{"type": "function", **FUNCTION}]}
        with client.responses.stream(input=HELLO, **options) as stream:
            shown = [event.delta for event in stream if event.type == "response.output_text.delta"]
            first = stream.get_final_response()
        calls = first.output[2:]
        results = [{"type": "function_call_output", "call_id": c.call_id, "output": "Rain"} for c in calls]
        second = client.responses.create(input=[*HELLO, *first.output, *results], **options)
    assert "".join(shown) == first.output_text == "Looking."
    assert [json.loads(call.arguments)["city"] for call in calls] == ["Oslo", "Rome"]
    assert second.output_text == "Wet."
    assert first.usage.total_tokens + second.usage.total_tokens == server.usage.total


def test_the_anthropic_sdk_holds_a_conversation_over_messages():
    with ProviderServer([TURN, "Wet."], key="k") as server, sdk(server, "messages") as client:
        tools = [{"name": "weather", "input_schema": WEATHER.parameters}]
        options = {"model": "m", "max_tokens": 99, "tools": tools}
        with client.messages.stream(messages=HELLO, **options) as stream:
            shown, first = "".join(stream.text_stream), stream.get_final_message()
        calls = first.content[2:]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Rain"} for call in calls]
        later = [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
        second = client.messages.create(messages=HELLO + later, **options)
    assert (first.content[0].thinking, shown, first.stop_reason) == ("Hm, rain?", "Looking.", "tool_use")
    assert [call.input["city"] for call in calls] == ["Oslo", "Rome"]
    assert second.content[0].text == "Wet."
    assert first.usage.input_tokens + second.usage.input_tokens == server.usage.input


def test_the_openai_sdk_holds_a_conversation_over_chat():
    with ProviderServer([TURN, "Wet.", "Yes."], key="k") as server, sdk(server, "chat") as client:
        options = {"model": "m", "tools": [{"type": "function", "function": FUNCTION}]}
        with client.chat.completions.stream(messages=HELLO, **options) as stream:
            first = stream.get_final_completion().choices[0].message
        results = [{"role": "tool", "tool_call_id": call.id, "content": "Rain"} for call in first.tool_calls]
        second = client.chat.completions.create(messages=[*HELLO, first, *results], **options)
        later = [second.choices[0].message.model_dump(), *HELLO]
        client.chat.completions.create(messages=[*HELLO, *later], **options)
    assert first.content == "Looking."
    assert [json.loads(call.function.arguments)["city"] for call in first.tool_calls] == ["Oslo", "Rome"]
    assert second.choices[0].message.content == "Wet."


def test_the_sdks_read_cut_replies_refusals_and_errors(wire):
    errors = anthropic if wire == "messages" else openai
    script = [
        Reply((Text("Half"),), "length"),
        Reply((Text("No."),), "refusal"),
        HttpError(429, "Slow down", headers={"retry-after": "7"}),
        Broken("Some", "error"),
    ]
    with ProviderServer(script) as server, sdk(server, wire) as client:
        for sign in ("max_output_tokens|max_tokens|length", "refusal"):
            events = " ".join(event.to_json(exclude_none=True) for event in create(client, wire, stream=True))
            assert any(f'"{word}"' in events for word in sign.split("|"))
        with pytest.raises(errors.RateLimitError, match="Slow down") as caught:
            create(client, wire)
        assert caught.value.response.headers["retry-after"] == "7"
        if wire == "responses":
            assert list(create(client, wire, stream=True))[-1].message == "Overloaded"
        else:
            with pytest.raises(errors.APIError, match="Overloaded"):
                list(create(client, wire, stream=True))


@cache
def request_type(wire, stream):
    from anthropic.types.beta import message_create_params as messages
    from openai.types.chat import completion_create_params as chat
    from openai.types.responses import response_create_params as responses

    module, stem = {
        "responses": (responses, "Response"),
        "messages": (messages, "Message"),
        "chat": (chat, "Completion"),
    }[wire]
    params = getattr(module, f"{stem}CreateParams{'' if stream else 'Non'}Streaming")
    return pydantic.TypeAdapter(params | None, config={"arbitrary_types_allowed": True})


def plain(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, Mapping):
        return {name: plain(inner) for name, inner in value.items()}
    return [plain(inner) for inner in value] if isinstance(value, list | Iterator) else value


def fits(wire, body):
    """Validation drops a field that the types lack, so the body must come out as it went in."""
    try:
        return plain(request_type(wire, "stream" in body).validate_python(body)) == body
    except pydantic.ValidationError:
        return False


async def test_our_requests_fit_the_types_of_the_sdks(wire):
    # Reasoning on Chat Completions is an extension that OpenAI's types lack.
    turn = TURN[wire == "chat" :]
    image = Image("0" * 64, "image/png", 1, 1)
    exchange = Exchange(blobs={image.sha256: b"png"})
    asked = request(UserItem((Text("Hi"), image)), effort="high", max_output_tokens=999, cache_ttl="1h")
    async with ProviderServer([turn, "Wet.", "Dry.", "In short."], min_cached=1) as server:
        asked = answered(asked, await ask(server, wire, asked, exchange))
        failed = ResultItem(asked.items[-1].wire_id, (Text("Oops"), image), failed=True)
        asked = evolve(asked, items=(*asked.items[:-1], failed, user("Also")))
        asked = answered(asked, await ask(server, wire, asked, exchange))
        for purpose in ("regular", "summary", "refresh")[: 2 if wire == "chat" else 3]:
            assert isinstance(await ask(server, wire, evolve(asked, purpose=purpose), exchange), Reply)
    for received in server.requests:
        assert fits(wire, received.body), received.body
    body, history = server.requests[-1].body, "input" if wire == "responses" else "messages"
    assert not fits(wire, {**body, "invented": 1})
    assert not fits(wire, {**body, history: [{**body[history][0], "role": "nobody"}]})
