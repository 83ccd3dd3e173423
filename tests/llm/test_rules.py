"""The strict server must refuse bad histories, or its acceptance of ours would show nothing."""

import copy
import json

import httpx
import pytest
import trio

from harness.llm.catalogue import model
from harness.records.content import Text
from harness.records.requests import AssistantItem, Failure, ResultItem
from harness.testing.server import ProviderServer, refusal, thinking
from tests.llm.kit import MODELS, answered, ask, request, user, weather

A, B = weather("Oslo", "a"), weather("Rome", "b")


def body_of(wire, *items):
    """The encoders check nothing, so they can write a bad history."""
    return json.loads(model(MODELS[wire]).encoder().encode(request(*items), {}))


def reply(*parts):
    return AssistantItem(parts)


def result(wire_id):
    return ResultItem(wire_id, (Text("Rain"),))


def test_a_sound_history_is_accepted(wire):
    items = [user("Hi"), reply(Text("Ok"), A, B), result("a"), result("b"), user("More")]
    assert refusal(wire, body_of(wire, *items)) is None


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([reply(A, B), result("a")], "without results"),
        ([reply(A), user("Wait"), result("a")], "without results"),
        ([reply(A), result("a"), result("a")], "single result"),
        ([reply(A), result("a"), result("b")], "no previous message"),
        ([reply(A), result("a"), reply(A), result("a")], "must be unique"),
        ([reply(weather(wire_id="x." * 40)), result("x." * 40)], "does not match"),
        ([reply(Text(" "), A), result("a")], "non-whitespace"),
        ([reply(Text("Done"))], "must end with a user"),
    ],
)
def test_a_bad_history_is_refused(wire, items, words):
    assert words in refusal(wire, body_of(wire, user("Hi"), *items)).message


def test_a_request_past_the_window_is_refused(wire):
    body = body_of(wire, user("word " * 800))
    assert refusal(wire, body, window=1100) is None
    assert refusal(wire, body, window=1000).code == "context_length_exceeded"


@pytest.mark.parametrize("body", [[], {}, {"model": "m", "input": [1], "messages": [1]}])
def test_a_body_of_the_wrong_shape_is_refused(wire, body):
    assert refusal(wire, body).status == 400


async def replayed(wire):
    async with ProviderServer([[thinking("Hm"), A], "Wet"]) as server:
        await ask(server, wire, answered(request(), await ask(server, wire)))
    assert not server.refusals
    return copy.deepcopy(server.requests[-1].body)


async def test_messages_binds_thinking_to_its_prefix():
    body = await replayed("messages")
    body["system"][0]["text"] = "Be long."
    assert "bound to a different conversation" in refusal("messages", body).message
    assert refusal("messages", body, signatures=False) is None


async def test_responses_wants_reasoning_whole_and_with_its_items():
    body = await replayed("responses")
    body["input"][2]["encrypted_content"] = "partial"
    assert refusal("responses", body).code == "invalid_encrypted_content"
    del body["input"][2]
    assert "without its required 'reasoning' item" in refusal("responses", body).message


async def test_a_refused_request_uses_no_step_and_costs_nothing(wire):
    async with ProviderServer(["One"], key="right") as server:
        assert "HTTP 401" in (await ask(server, wire, api_key="wrong")).message
        assert server.usage.total == 0
        assert (await ask(server, wire, api_key="right")).content[-1] == Text("One")
        assert "no more replies" in (await ask(server, wire, api_key="right")).message
    assert [each.status for each in server.refusals] == [401]


async def test_a_script_function_sees_the_request_in_neutral_form(wire):
    seen = []

    async def script(asked):
        seen.append(asked)
        return "Ok"

    asked = request(user("Hi"), reply(Text("Ok"), A), result("a"), user("So?"), effort="low")
    async with ProviderServer(script) as server:
        await ask(server, wire, asked)
    for name in ("instructions", "tools", "items", "effort", "purpose"):
        assert getattr(seen[0], name) == getattr(asked, name)


async def test_a_scripted_failure_reaches_the_client_as_its_kind(wire):
    script = [Failure(kind, "No") for kind in ("retryable", "final", "overflow", "reasoning")]
    script.append(Failure("retryable", "No", retry_after=2.5))
    async with ProviderServer(script) as server:
        got = [await ask(server, wire) for _ in script]
    assert [(each.kind, each.retry_after) for each in got] == [(s.kind, s.retry_after) for s in script]


def test_an_exception_in_a_threaded_script_is_raised_on_leaving():
    with (
        pytest.raises(ZeroDivisionError),
        ProviderServer(lambda _: 1 / 0) as server,
        pytest.raises(httpx.TransportError),
    ):
        httpx.post(f"{server.url}/responses", json={"model": "m", "input": "Hi"}, verify=False)


async def test_an_exception_in_a_script_is_raised_though_the_block_ends_at_once(nursery):
    asked = trio.Event()

    def script(_):
        asked.set()
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        async with ProviderServer(script) as server:
            nursery.start_soon(ask, server, "chat")
            await asked.wait()


def test_other_paths_and_broken_json_are_errors():
    with ProviderServer([]) as server, httpx.Client(verify=False) as http:
        assert http.get(f"{server.url}/models").status_code == 404
        assert http.post(f"{server.url}/responses", content=b"{").status_code == 400
