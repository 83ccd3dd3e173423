"""The quirks of particular hosts, as literal streams."""

import json

import pytest

from harness.llm.catalogue import model
from harness.records.content import Text, ToolCall
from harness.records.requests import AssistantItem, Reply, ResultItem
from harness.records.usage import Usage
from harness.testing.server import ProviderServer, Raw
from tests.llm.kit import answered, ask, request, user, weather

OSLO, ROME = weather("Oslo").arguments, weather("Rome").arguments


def stream(*events):
    return Raw([b"data: %b\n\n" % json.dumps(event).encode() for event in events])


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def fragment(arguments="", name=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


async def read(*events, name="chat", asked=None):
    async with ProviderServer([stream(*events)]) as server:
        return await ask(server, name, asked)


async def replay(*events, name="chat"):
    async with ProviderServer([stream(*events), "Ok"]) as server:
        second = await ask(server, name, answered(request(), await ask(server, name)))
    assert isinstance(second, Reply)
    return server.requests[1].body["messages"][2]


@pytest.mark.parametrize("index", [{"index": 0}, {}], ids=["all 0", "none"])
@pytest.mark.parametrize("ids", ["ab", "aa"])
async def test_parallel_calls_need_no_index_of_their_own(index, ids):
    events = []
    for id_, arguments in zip(ids, (OSLO, ROME), strict=True):
        events += fragment("", "weather", id=id_, **index), fragment(arguments[:5], **index)
        events.append(fragment(arguments[5:], **index))
    reply = await read(*events, chunk("stop"))
    assert reply.content == (weather("Oslo", ids[0]), weather("Rome", ids[1]))


async def test_interleaved_calls_are_kept_apart_by_index():
    starts = fragment("", "weather", id="a", index=0), fragment("", "weather", id="b", index=1)
    reply = await read(*starts, fragment(ROME, index=1), fragment(OSLO, index=0), chunk("tool_calls"))
    assert reply.content == (weather("Oslo", "a"), weather("Rome", "b"))


async def test_an_id_and_name_on_every_fragment_are_one_call():
    pieces = (fragment(piece, "weather", id="a", index=0) for piece in ('{"a":', '{"b":1}', "}"))
    assert (await read(*pieces, chunk("stop"))).content == (ToolCall("weather", '{"a":{"b":1}}', "a"),)


async def test_arguments_may_be_an_object_or_absent():
    reply = await read(fragment({"a": 1}, "f", id="a"), fragment(None, "g", id="b"), chunk("stop"))
    assert [call.arguments for call in reply.content] == ['{"a": 1}', "{}"]


async def test_geminis_signature_may_come_alone_and_is_echoed():
    extra = {"google": {"thought_signature": "s"}}
    message = await replay(fragment(OSLO, "weather", id="a"), fragment(extra_content=extra), chunk("stop"))
    assert [call["extra_content"] for call in message["tool_calls"]] == [extra]


@pytest.mark.parametrize("name", ["reasoning_content", "reasoning"])
async def test_reasoning_is_replayed_under_the_name_that_it_came_with(name):
    message = await replay(chunk(**{name: "H"}), chunk(**{name: "m"}), chunk("stop", content="Hi"))
    assert message == {"role": "assistant", "content": "Hi", name: "Hm"}


async def test_openrouters_reasoning_details_are_merged_and_replayed():
    text = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    hidden = {"type": "reasoning.encrypted", "data": "x"}
    details = [{**text, "text": "H"}, {**text, "text": "m"}, {**text, "signature": "s"}, hidden]
    events = [chunk(reasoning="Hm", reasoning_details=[each]) for each in details]
    message = await replay(*events, chunk("stop", content="Hi"), name="openrouter/anthropic/claude")
    assert message["reasoning_details"] == [{**text, "text": "Hm", "signature": "s"}, hidden]
    assert "reasoning" not in message


@pytest.mark.parametrize(
    ("host", "stand_in"),
    [("generativelanguage.googleapis.com", b"thought_signature"), ("api.deepseek.com", b"reasoning_content")],
)
def test_hosts_that_insist_on_reasoning_get_a_stand_in(host, stand_in):
    asked = request(user("Hi"), AssistantItem((weather(wire_id="a"),)), ResultItem("a", (Text("Rain"),)))
    assert stand_in in model("chat/m", base_url=f"https://{host}/v1").encoder().encode(asked, {})
    assert stand_in not in model("chat/m").encoder().encode(asked, {})


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_cache_hit_tokens": 60}, Usage(40, 60, 0, 10)),
        ({"prompt_tokens_details": None}, Usage(100, 0, 0, 10)),
        ({"total_tokens": 117}, Usage(100, 0, 0, 10, 7)),
        ({"completion_tokens": "many"}, Usage(100)),
    ],
    ids=["DeepSeek", "vLLM", "Gemini", "nonsense"],
)
async def test_chat_usage(usage, expected):
    counts = {"prompt_tokens": 100, "completion_tokens": 10, **usage}
    assert (await read(chunk("stop", content="Hi"), {"choices": [], "usage": counts})).usage == expected


async def test_a_reply_without_usage_has_no_cost():
    assert await read(chunk("stop", content="Hi")) == Reply((Text("Hi"),), usage=None, cost=None)


async def test_done_without_a_finish_reason_is_a_failed_attempt():
    async with ProviderServer([Raw([*stream(chunk(content="Hi")).body, b"data: [DONE]\n\n"])]) as server:
        assert (await ask(server, "chat")).kind == "retryable"


async def test_llama_cpp_calls_a_cut_response_complete():
    call = {"type": "function_call", "call_id": "a", "name": "weather", "arguments": OSLO}
    done = {"type": "response.completed", "response": {"output": [call], "usage": {"output_tokens": 20}}}
    for limit, stop in (20, "length"), (21, "end"):
        reply = await read(done, name="responses", asked=request(max_output_tokens=limit))
        assert (reply.content, reply.stop) == ((weather("Oslo", "a"),), stop)


async def test_redacted_thinking_is_kept_and_unknown_kinds_are_passed_over():
    blocks = [{"type": "redacted_thinking", "data": "x"}, {"type": "new"}, {"type": "text", "text": "Hi"}]
    reply = await read(
        {"type": "new_event"},
        *({"type": "content_block_start", "index": n, "content_block": b} for n, b in enumerate(blocks)),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
        name="messages",
    )
    assert (reply.content[0].data, reply.content[0].signed) == (blocks[0], True)
    assert reply.content[1:] == (Text("Hi"),)


@pytest.mark.parametrize(
    "reason",
    ["MALFORMED_FUNCTION_CALL", "function_call_filter: MALFORMED_FUNCTION_CALL", "network_error", "new"],
)
async def test_an_unknown_finish_reason_is_a_failed_attempt(reason):
    failure = await read(fragment(OSLO, "weather", id="a"), chunk(reason))
    assert (failure.kind, failure.billable, reason in failure.message) == ("retryable", True, True)


async def test_a_reply_that_broke_its_schema_is_a_failed_attempt():
    ending = {"type": "message_delta", "delta": {"stop_reason": "schema_enforcement_failed"}}
    assert (await read(ending, {"type": "message_stop"}, name="messages")).kind == "retryable"


@pytest.mark.parametrize(("arguments", "stop"), [(OSLO, "end"), (OSLO[:-3], "length")])
async def test_a_closing_count_stands_in_for_a_finish_reason(arguments, stop):
    counted = {"choices": [], "usage": {"prompt_tokens": 20, "completion_tokens": 5}}
    body = stream(fragment(arguments, "weather", id="a"), counted).body
    async with ProviderServer([Raw([*body, b"data: [DONE]\n\n"]), Raw(body)]) as server:
        assert (await ask(server, "chat")).stop == stop
        assert (await ask(server, "chat")).kind == "retryable"


@pytest.mark.parametrize(
    ("usage", "dollars"),
    [
        ({"cost": 0.5}, 0.5),
        ({"cost": 0}, 0),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 5 * 10**9}, 0.5),
        *(({"cost": odd}, 0.0002) for odd in ("0.5", -1, None, float("nan"))),
    ],
)
async def test_a_reported_cost_wins_over_our_prices(usage, dollars):
    reply = await read(chunk("stop", content="Hi"), {"usage": {"prompt_tokens": 100, **usage}})
    assert reply.cost == pytest.approx(dollars)


FLAGGED = {"hate": {"filtered": False}, "violence": {"filtered": True}}
FILTERED = {"incomplete_details": {"reason": "content_filter"}}
REFUSING = {"type": "message", "content": [{"type": "refusal", "refusal": "I cannot"}]}
DECLINED = {"stop_reason": "refusal", "stop_details": {"explanation": "Against policy"}}


@pytest.mark.parametrize(
    ("name", "events", "words"),
    [
        ("chat", [chunk("stop", refusal="I cannot")], "I cannot"),
        (
            "chat",
            [{"choices": [{"finish_reason": "content_filter", "content_filter_results": FLAGGED}]}],
            "(violence)",
        ),
        ("responses", [{"type": "response.incomplete", "response": FILTERED}], "content filter"),
        ("responses", [{"type": "response.completed", "response": {"output": [REFUSING]}}], "I cannot"),
        (
            "messages",
            [{"type": "message_delta", "delta": DECLINED}, {"type": "message_stop"}],
            "Against policy",
        ),
    ],
)
async def test_a_refusal_carries_the_providers_explanation(name, events, words):
    reply = await read(*events, name=name)
    assert (reply.stop, reply.content, words in reply.refusal) == ("refusal", (), True)


def whole_message(*blocks):
    return {"type": "message_start", "message": {"content": blocks, "stop_reason": "end_turn"}}


USE = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Oslo"}}


async def test_a_message_may_come_whole_in_its_first_event_with_its_text_split_by_citations():
    texts = [{"type": "text", "text": text} for text in ("It", " ", "rains.")]
    reply = await read(whole_message(*texts, USE), {"type": "message_stop"}, name="messages")
    assert reply.content == (Text("It rains."), ToolCall("weather", '{"city": "Oslo"}', "a"))


async def test_two_messages_in_one_stream_are_a_failed_attempt():
    events = whole_message(USE), whole_message({**USE, "id": "b"}), {"type": "message_stop"}
    async with ProviderServer([stream(*events)]) as server:
        assert (await ask(server, "messages")).kind == "retryable"
