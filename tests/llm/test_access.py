"""Clouds, key functions, headers from the environment, and certificates."""

import ssl
import sys
import threading

import pytest
import trio

from harness.errors import ConfigError
from harness.llm import transport
from harness.llm.catalogue import KEY_VARIABLES, model
from harness.llm.endpoint import Access, resolve_endpoint
from harness.llm.providers import PROVIDERS
from harness.records.requests import Reply
from harness.records.settings import Settings
from harness.testing.server import HttpError, ProviderServer
from tests.llm.kit import PRICES, Exchange, ask, client, request

CLOUD_VARIABLES = {
    "AWS_REGION": "eu-west-1",
    "AZURE_OPENAI_ENDPOINT": "https://acme.openai.azure.com/",
    "ANTHROPIC_FOUNDRY_RESOURCE": "acme",
}


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    for name in (*CLOUD_VARIABLES, *KEY_VARIABLES, "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("gemini/gemini-3.8-flash", "generativelanguage.googleapis.com/v1beta/openai/chat/completions"),
        ("azure/my-deployment", "acme.openai.azure.com/openai/v1/responses"),
        ("azure/claude-sonnet-5-5", "acme.services.ai.azure.com/anthropic/v1/messages"),
        ("bedrock/anthropic.claude-sonnet-5-5", "bedrock-mantle.eu-west-1.api.aws/anthropic/v1/messages"),
        (
            "bedrock/eu.anthropic.claude-opus-5-5",
            "bedrock-runtime.eu-west-1.amazonaws.com/anthropic/v1/messages",
        ),
        ("bedrock/openai.gpt-6.2-sol", "bedrock-mantle.eu-west-1.api.aws/openai/v1/responses"),
        ("bedrock/openai.gpt-oss-120b", "bedrock-mantle.eu-west-1.api.aws/v1/chat/completions"),
    ],
)
def test_a_clouds_address_and_protocol_follow_the_model(name, url, monkeypatch):
    for variable, value in CLOUD_VARIABLES.items():
        monkeypatch.setenv(variable, value)
    prefix, _, model_id = name.partition("/")
    endpoint = resolve_endpoint(PROVIDERS[prefix].serving(model_id), Access(None, None, {}))
    assert endpoint.url == f"https://{url}"
    assert endpoint.missing.removeprefix("a key: set ") in KEY_VARIABLES


@pytest.mark.parametrize(
    ("name", "variable"), [("azure/m", "AZURE_OPENAI_ENDPOINT"), ("bedrock/m", "AWS_REGION")]
)
async def test_a_cloud_without_an_address_names_the_variable(name, variable, monkeypatch):
    monkeypatch.delattr("harness.llm.transport.Transport.post")
    failure = await model(name, api_key="k").respond(request(), Exchange())
    assert (failure.kind, failure.message) == ("final", f"{name} needs an address: set {variable}")


@pytest.mark.parametrize(
    ("name", "variable", "header"),
    [
        ("azure/gpt-6.2-sol", "AZURE_OPENAI_API_KEY", "authorization"),
        ("azure/claude-sonnet-5-5", "ANTHROPIC_FOUNDRY_API_KEY", "api-key"),
        ("bedrock/anthropic.claude-sonnet-5-5", "AWS_BEARER_TOKEN_BEDROCK", "authorization"),
        ("bedrock/openai.gpt-6.2-sol", "AWS_BEARER_TOKEN_BEDROCK", "authorization"),
        ("gemini/gemini-3.8-flash", "GEMINI_API_KEY", "authorization"),
    ],
)
async def test_a_cloud_takes_its_own_key_and_has_prices(name, variable, header, monkeypatch):
    monkeypatch.setenv(variable, "sk-1")
    async with ProviderServer(["Hi"], key="sk-1") as server:
        reply = await ask(server, name, prices=None)
    assert reply.cost > 0
    assert server.requests[0].headers[header].endswith("sk-1")


async def test_a_sibling_on_another_protocol_keeps_the_address_and_the_key_function():
    async with ProviderServer(lambda _: "Hi", key="t") as server:
        first = model("azure/gpt-6.2-sol", base_url=server.url.removesuffix("/v1"), api_key=lambda: "t")
        for each in first, first.sibling("azure/claude-sonnet-5-5"):
            await each.respond(request(), Exchange())
    assert [(each.path, each.headers["authorization"]) for each in server.requests] == [
        ("/openai/v1/responses", "Bearer t"),
        ("/anthropic/v1/messages", "Bearer t"),
    ]


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_key_function_is_asked_again_once_after_a_401(wire, is_async):
    tokens, threads = iter(["stale-token", "fresh-token", "wrong-token", "worse-token"]), set()

    def token():
        threads.add(threading.current_thread())
        return next(tokens)

    async def awaited():
        return token()

    async with ProviderServer(["Hi"], key="fresh-token") as server:
        assert isinstance(await ask(server, wire, api_key=awaited if is_async else token), Reply)
        failure = await ask(server, wire, api_key=awaited if is_async else token)
    assert (failure.kind, len(server.requests)) == ("final", 4)
    assert (threading.current_thread() in threads) == is_async


async def test_a_key_functions_token_is_checked_and_kept_out_of_errors():
    async with ProviderServer([HttpError(403, "No access for tok-12345678")]) as server:
        assert "[hidden]" in (await ask(server, "chat", api_key=lambda: "tok-12345678")).message
        with pytest.raises(ConfigError, match="key function's result"):
            await ask(server, "chat", api_key=lambda: None)


async def test_a_key_function_that_hangs_is_a_failed_attempt(autojump_clock):
    stuck = model("chat/m", base_url="http://127.0.0.1:1", api_key=trio.sleep_forever, prices=PRICES)
    failure = await stuck.respond(request(), Exchange(Settings(silence_timeout=9)))
    assert (failure.kind, trio.current_time()) == ("retryable", 9)


async def test_openais_key_goes_to_a_chat_server_only_if_openai_base_url_names_it(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    async with ProviderServer(lambda _: "Hi") as server:
        await ask(server, "chat")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        await ask(server, "chat")
    names = "authorization", "openai-organization", "openai-project"
    sent = [[each.headers.get(name) for name in names] for each in server.requests]
    assert sent == [[None] * 3, ["Bearer sk-secret", "org-1", "proj-1"]]


async def test_anthropics_custom_headers_are_sent_and_betas_add_up(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: a:b\r\n\nAnthropic-Beta: mine\nX-Own: no")
    async with ProviderServer(["Hi"]) as server:
        await ask(server, "messages", headers={"x-own": "yes"})
    headers = server.requests[0].headers
    assert (headers["x-team"], headers["x-own"]) == ("a:b", "yes")
    assert headers["anthropic-beta"] == "mine,thinking-display-updates-2026-08-18"


@pytest.mark.parametrize("place", ["variable", "system"])
async def test_a_companys_authority_is_trusted_and_an_unknown_one_is_unreachable(
    nursery, tmp_path, monkeypatch, place
):
    if (place, sys.platform) == ("system", "darwin"):
        pytest.skip("The keychain has no stand-in")
    trustme = pytest.importorskip("trustme")
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def refuse(stream):
        try:
            await stream.receive_some()
            await stream.send_all(b"HTTP/1.1 403 No\r\ncontent-length: 0\r\n\r\n")
            await stream.receive_some()
        except trio.BrokenResourceError:
            pass

    listeners = await trio.open_ssl_over_tcp_listeners(0, context, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, refuse, listeners)
    server = ProviderServer([])
    server.url = f"https://127.0.0.1:{listeners[0].transport_listener.socket.getsockname()[1]}/v1"
    assert (await client(server, "chat").respond(request(), Exchange())).unreachable
    if place == "variable":
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    else:
        for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(
            ssl.SSLContext, "set_default_verify_paths", lambda each: authority.configure_trust(each)
        )
        monkeypatch.setattr(transport, "_load_authorities", transport._load_authorities.__wrapped__)
    answered = await client(server, "chat").respond(request(), Exchange())
    assert ("HTTP 403" in answered.message, answered.unreachable) == (True, False)
