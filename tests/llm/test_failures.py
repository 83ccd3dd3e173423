"""Whatever the server does, one attempt ends in a `Reply` or in a `Failure` of the right kind."""

import json
import time
from email.utils import formatdate

import pytest
import trio

from harness.llm import failures
from harness.llm.catalogue import model
from harness.records.content import PDF, Document, Text
from harness.records.requests import Reply, UserItem
from harness.records.settings import Settings
from harness.testing.server import Broken, HttpError, ProviderServer, Raw, Slow
from tests.llm.kit import MODELS, Exchange, ask, client, request, user


async def outcome(wire, step, exchange=None, **options):
    async with ProviderServer([step]) as server:
        return await ask(server, wire, exchange=exchange, **options)


async def test_statuses_are_classed(wire):
    kinds = dict.fromkeys([408, 409, 429, 500, 503, 529], "retryable") | {413: "overflow"}
    kinds |= dict.fromkeys([307, 400, 401, 402, 403, 404, 422], "final")
    async with ProviderServer(map(HttpError, kinds)) as server:
        got = {status: await ask(server, wire) for status in kinds}
    assert {status: failure.kind for status, failure in got.items()} == kinds
    assert got[503].message == f"{MODELS[wire]}: HTTP 503: The script calls for this error."
    assert not any(failure.billable for failure in got.values())


@pytest.mark.parametrize("code", ["insufficient_quota", "enforced_spend_limit_reached"])
async def test_spent_credit_is_final(wire, code):
    headers = {"retry-after": "1", "x-should-retry": "true"}
    assert (await outcome(wire, HttpError(429, "Pay up", code, headers))).kind == "final"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Mon, 01 Jan 2001 00:00:00 GMT"}, 0),
        *(({"retry-after": value}, None) for value in ("soon", "-1", "nan", "inf")),
    ],
)
def test_retry_after(headers, seconds):
    assert failures.from_status(429, headers, b"").retry_after == seconds


def test_retry_after_may_be_a_date():
    headers = {"retry-after": formatdate(time.time() + 86_400, usegmt=True)}
    assert failures.from_status(429, headers, b"").retry_after == pytest.approx(86_400, abs=600)


def test_the_server_may_say_whether_to_retry():
    assert failures.from_status(400, {"x-should-retry": "true"}, b"").kind == "retryable"
    assert failures.from_status(500, {"x-should-retry": "false"}, b"").kind == "final"


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, {"message": "prompt is too long: 208310 tokens > 200000 maximum"}, "overflow"),
        (400, {"message": "input length and `max_tokens` exceed context limit: 9 + 9 > 10"}, "overflow"),
        (400, {"code": 400, "type": "exceed_context_size_error"}, "overflow"),
        (400, {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}, "overflow"),
        (429, {"message": "The prompt is too long for your tokens per minute"}, "retryable"),
        (400, {"message": "The block is bound to a different conversation"}, "reasoning"),
        (400, {"message": "Function call is missing a thought_signature"}, "reasoning"),
        (404, {"message": "Item with id 'rs_1' not found"}, "reasoning"),
        (400, {"message": "adaptive thinking is not supported on this model"}, "final"),
    ],
)
def test_errors_are_classed_by_their_words_in_any_envelope(status, error, kind):
    for body in error, {"error": error}, [{"error": error}]:
        assert failures.from_status(status, {}, json.dumps(body).encode()).kind == kind


@pytest.mark.parametrize(
    "words",
    [
        "The input (9 tokens) is longer than the model's context length (8 tokens).",
        "Input length (9 tokens) exceeds the maximum allowed length (8 tokens).",
        "The decoder prompt (length 9) is longer than the maximum model length of 8.",
        "You passed 9 input tokens. However, the model's context length is only 8 tokens",
        "tokens to keep from the initial prompt is greater than the context length",
        "input (9 tokens) is larger than the max context size (8 tokens)",
        "The input token count (9) exceeds the maximum number of tokens allowed (8)",
        "Please reduce the length of the messages or completion.",
        "prompt token count of 9 exceeds the limit of 8",
        "invalid params, context window exceeds limit",
        "Your request exceeded model token limit: 8",
        "Prompt too long",
    ],
)
def test_each_hosts_words_for_an_overflow(words):
    assert failures.from_status(400, {}, json.dumps({"error": words}).encode()).kind == "overflow"


@pytest.mark.parametrize(
    ("name", "body", "kind"),
    [
        ("messages", {}, "final"),
        ("messages", {"max_tokens": 4000}, "overflow"),
        ("chat", {}, "overflow"),
        ("chat", {"max_completion_tokens": 40_000}, "final"),
    ],
)
async def test_an_overflow_is_final_if_the_output_limit_that_was_sent_fills_the_window(name, body, kind):
    error = HttpError(400, "This model's maximum context length is 32768 tokens.")
    assert (await outcome(name, error, body=body)).kind == kind


async def test_a_request_past_the_window_is_an_overflow(wire):
    async with ProviderServer([], window=1000) as server:
        assert (await ask(server, wire, request(user("word " * 1000)))).kind == "overflow"


@pytest.mark.parametrize(("code", "kind"), [("server_error", "retryable"), ("invalid_prompt", "final")])
async def test_a_response_may_fail_inside_http_200(code, kind):
    event = {"type": "response.failed", "response": {"error": {"code": code, "message": "Sorry"}}}
    failure = await outcome("responses", Raw(b"data: %b\n\n" % json.dumps(event).encode()))
    assert (failure.kind, failure.message) == (kind, f"{MODELS['responses']}: Sorry")


@pytest.mark.parametrize(
    ("how", "words"), [("cut", "before it was complete"), ("reset", "broke"), ("error", "Overloaded")]
)
async def test_a_stream_without_its_ending_is_a_failed_attempt(wire, how, words):
    exchange = Exchange()
    failure = await outcome(wire, Broken("Some text", how), exchange)
    assert (failure.kind, failure.billable, "".join(exchange.shown)) == ("retryable", True, "Some text")
    assert words in failure.message


@pytest.mark.parametrize(
    ("how", "seconds", "words"),
    [("silence", 600, "sent nothing for 600 s"), ("keep_alives", 1800, "sent only keep-alives for 1800 s")],
)
async def test_a_stream_that_makes_no_progress_has_a_deadline(wire, how, seconds, words, clock):
    failure = await outcome(wire, Broken("Some", how, every=500))
    assert (failure.kind, trio.current_time()) == ("retryable", seconds)
    assert words in failure.message


async def test_a_model_may_think_in_silence_for_minutes(wire, clock):
    assert isinstance(await outcome(wire, Slow("Done", 590)), Reply)


async def test_a_server_that_never_answers_has_a_deadline(clock):
    async with ProviderServer(lambda _: trio.sleep_forever()) as server:
        failure = await ask(server, "chat", exchange=Exchange(Settings(silence_timeout=9)))
    assert (failure.kind, failure.billable, trio.current_time()) == ("retryable", False, 9)


@pytest.mark.filterwarnings("error")
async def test_cancelling_works_at_once_and_the_connection_serves_again(wire, clock):
    async with (
        ProviderServer([Broken("Some", "silence"), "Ok"]) as server,
        client(server, wire).connect() as to,
    ):
        with trio.move_on_after(3):
            await to.respond(request(), Exchange())
        assert trio.current_time() == 3
        assert (await to.respond(request(), Exchange())).content[-1] == Text("Ok")


async def test_a_socket_is_used_again_and_closed_when_idle(wire, clock):
    async with ProviderServer(lambda _: "Ok") as server, client(server, wire).connect() as to:
        for pause in 0, 1, 60:
            await trio.sleep(pause)
            await to.respond(request(), Exchange())
    assert server.connections == 2


@pytest.mark.parametrize(
    "data", [b"{", b"[]", b"null", b"[" * 100_000, b'{"type":[],"choices":7}', b"\xff"], ids=len
)
async def test_a_malformed_event_is_a_failed_attempt(wire, data):
    assert (await outcome(wire, Raw(b"data: %b\n\n" % data))).kind == "retryable"


async def test_a_web_page_points_to_the_base_url(wire):
    failure = await outcome(wire, Raw(b"<html>", headers={"content-type": "text/html"}))
    assert failure.kind == "final"
    assert "base URL" in failure.message


async def test_an_error_is_one_short_line_without_the_key():
    page = Raw(b"Bad key sk-123456789\x1b[31m\r\n" + b"x" * 1_000_000, status=502)
    failure = await outcome("chat", page, api_key="sk-123456789")
    assert failure.message.startswith("chat/tiny: HTTP 502: Bad key [hidden] [31m xxx")
    assert len(failure.message) < 600


async def test_an_unreachable_server_is_named():
    with trio.socket.socket() as deaf:
        await deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        unreachable = model("chat/m", base_url=f"http://me:secret@{address}/v1")
        failure = await unreachable.respond(request(), Exchange())
    assert failure.kind == "retryable"
    assert failure.message.startswith(f"chat/m: cannot reach http://{address}: ")
    assert failure.unreachable


@pytest.mark.parametrize(
    ("error", "seconds"),
    [
        ({"message": "Quota", "details": [{"@type": "QuotaFailure"}, {"retryDelay": "37s"}]}, 37),
        ({"message": "Rate limit reached. Please try again in 28.5s. See the docs."}, 28.5),
        ({"message": "Please try again in 1m2.5s"}, 62.5),
        ({"message": "Please try again in 250ms."}, 0.25),
        ({"message": "Please retry after 20 seconds."}, 20),
        ({"message": "Please try again in a while"}, None),
    ],
)
def test_a_wait_may_be_named_in_the_body(error, seconds):
    assert failures.from_status(429, {}, json.dumps([{"error": error}]).encode()).retry_after == seconds
    assert failures.from_event({"error": error}).retry_after == seconds


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"code": "billing_hard_limit_reached"}, "final"),
        (429, {"type": "exceeded_current_quota_error"}, "final"),
        (429, {"code": "1113"}, "final"),
        (429, {"code": 1113}, "final"),
        (429, {"code": "1309"}, "final"),
        (429, {"code": "1302"}, "retryable"),
        (400, {"code": "1261"}, "overflow"),
        (429, {"code": 429, "message": "Your prepayment credits are depleted."}, "final"),
        (429, {"code": 429, "message": "Your project has exceeded its monthly spending cap."}, "final"),
        (400, {"message": "the input token count is 40000 but model only supports up to 32768"}, "overflow"),
        (400, {"message": "Request payload size exceeds the limit: 20971520 bytes."}, "overflow"),
        (400, {"message": "Range of input length should be [1, 129024]"}, "overflow"),
        (400, {"message": "Input tokens exceed the configured limit of 272000 tokens."}, "overflow"),
        (400, {"message": "the model is loaded with context length of only 4096 tokens"}, "overflow"),
        (422, {"message": "`inputs` tokens + `max_new_tokens` must be <= 4096."}, "overflow"),
        (400, {"message": "Unable to process input image. Please retry"}, "images"),
        (400, {"message": "Provided image is not valid."}, "images"),
        (500, {"message": "model does not support multimodal requests"}, "images"),
        (400, {"message": "model does not support multimodal requests"}, "images"),
        (400, {"code": "tool_use_failed", "type": "invalid_request_error"}, "retryable"),
    ],
)
def test_a_code_means_the_same_in_a_status_and_in_a_stream(status, error, kind):
    assert failures.from_status(status, {}, json.dumps({"error": error}).encode()).kind == kind
    assert failures.from_event({"error": error}).kind == kind


async def test_a_refused_file_is_repairable_only_if_the_request_holds_a_document():
    document = Document(sha256="0" * 64, media_type=PDF, name="a.pdf", size=4, tokens=9)
    asked, exchange = request(UserItem((Text("Read"), document))), Exchange(blobs={"0" * 64: b"%PDF"})
    async with ProviderServer([HttpError(400, "Invalid 'file_data'")] * 2) as server:
        assert (await ask(server, "responses", asked, exchange)).kind == "images"
        assert (await ask(server, "responses")).kind == "final"
