"""Names, keys, addresses, options and prices."""

import json
import subprocess
import sys

import pytest

from harness.errors import ConfigError
from harness.llm.catalogue import KEY_VARIABLES, Prices, default_model, model
from harness.llm.providers import DEFAULT_MODELS
from harness.records.content import Text
from harness.records.requests import ModelInfo, Reply
from harness.records.settings import Settings
from harness.records.usage import Usage
from harness.testing.server import ProviderServer
from tests.llm.kit import PRICES, Exchange, ask, client, request

PROVIDERS = {
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "responses"),
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "messages"),
    "openrouter": ("OPENROUTER_API_KEY", "OPENROUTER_BASE_URL", "chat"),
    "fireworks": ("FIREWORKS_API_KEY", "FIREWORKS_BASE_URL", "chat"),
    "gemini": ("GEMINI_API_KEY", "GEMINI_BASE_URL", "chat"),
    "ollama": ("OLLAMA_API_KEY", "OLLAMA_HOST", "chat"),
    "chat": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "chat"),
}


def test_naming_a_model_loads_neither_httpx_nor_the_price_list():
    code = "import sys; from harness.llm.catalogue import model; model('openai/m'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "harness.llm.catalogue" in loaded
    assert not {"httpx", "httpx2", "genai_prices", "pydantic"} & set(loaded)


def test_threads_may_send_their_first_requests_at_once_and_outlive_the_main_one():
    code = """import os, sys, threading, harness
model = harness.model("chat/m", base_url=sys.argv[1], api_key="k")
agent = harness.Agent(model, store=harness.MemoryStore())
def ask():
    threading.main_thread().join()
    os.write(1, agent.run_sync("Hello").text.encode())
for _ in range(4):
    threading.Thread(target=ask).start()"""
    with ProviderServer(lambda _: "Hi") as server:
        ran = subprocess.run([sys.executable, "-c", code, server.url], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("Hi" * 4, "")


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_the_key_and_the_address_come_from_the_usual_variables(provider, monkeypatch):
    key, url, wire = PROVIDERS[provider]
    async with ProviderServer(["Hi"], key="sk-1") as server:
        monkeypatch.setenv(key, " sk-1\r\n")
        monkeypatch.setenv(url, server.url + "/")
        reply = await model(f"{provider.upper()}/a/b", prices=PRICES).respond(request(), Exchange())
    assert reply.content[-1] == Text("Hi")
    assert (server.requests[0].wire, server.requests[0].body["model"]) == (wire, "a/b")
    assert key in KEY_VARIABLES


@pytest.mark.parametrize(
    ("name", "form"), [("anthropic/m", "http://{}"), ("fireworks/m", "http://{}/"), ("ollama/m", "{}")]
)
async def test_an_address_may_be_in_the_form_that_the_providers_sdk_takes(name, form):
    async with ProviderServer(["Hi"]) as server:
        named = model(name, base_url=form.format(server.url.split("/")[2]), prices=PRICES)
        assert isinstance(await named.respond(request(), Exchange()), Reply)


async def test_anthropic_takes_a_bearer_token(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "t")
    async with ProviderServer(["Hi"]) as server:
        await ask(server, "messages")
    assert server.requests[0].headers["authorization"] == "Bearer t"


@pytest.mark.parametrize("provider", sorted(PROVIDERS.keys() - {"ollama"}))
async def test_a_missing_key_is_final_and_names_its_variable(provider, monkeypatch):
    monkeypatch.delattr("harness.llm.transport.Transport.post")
    failure = await model(f"{provider}/m").respond(request(), Exchange())
    assert (failure.kind, failure.message) == (
        "final",
        f"{provider}/m needs a key: set {PROVIDERS[provider][0]}",
    )


def test_the_default_model_is_the_first_whose_key_is_set(monkeypatch):
    with pytest.raises(ConfigError, match="OPENAI_API_KEY, ANTHROPIC_API_KEY"):
        default_model()
    for provider in "gemini", "fireworks", "openrouter", "anthropic", "openai":
        monkeypatch.setenv(PROVIDERS[provider][0], "k")
        assert default_model().startswith(f"{provider}/")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(({"name": name}, "provider/name") for name in ("gpt-6", "acme/m", "openai/ ", "openai/a\nb", None)),
        *(({"base_url": url}, "http or https") for url in ("ftp://secret", "secret", "http://h:secret", 7)),
        ({"api_key": "secret\nx-evil: 1"}, "one line"),
        ({"headers": {"a b": "secret"}}, "header's name"),
        ({"headers": {"Content-Length": "1"}}, "cannot be set"),
        *(({"body": {name: []}}, f"cannot set '{name}'") for name in ("stream", "tools", "system")),
        ({"body": {"a": float("nan")}}, "JSON"),
        ({"prices": {"input": 1}}, "Prices"),
        ({"window": "8k"}, "an integer"),
    ],
)
def test_a_bad_argument_is_named_and_no_secret_is_quoted(options, words):
    with pytest.raises(ConfigError, match=words) as caught:
        model(**{"name": "openai/m", **options})
    assert "secret" not in str(caught.value)


def test_a_model_shows_no_secret():
    url = "https://me:secret@host/v1?key=secret"
    assert "secret" not in repr(model("chat/m", api_key="secret", base_url=url, body={"a": "secret"}))


async def test_a_sibling_keeps_the_key_only_for_the_same_provider(monkeypatch):
    async with ProviderServer(lambda _: "Hi") as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        first = client(server, "chat", api_key="k", body={"seed": 1})
        for name in "chat/other", "ollama/m":
            await first.sibling(name).respond(request(), Exchange())
    assert [each.headers.get("authorization") for each in server.requests] == ["Bearer k", None]
    assert "seed" not in server.requests[0].body


@pytest.mark.parametrize(
    ("name", "url", "fields"),
    [
        ("openai/m", None, {"reasoning": {"effort": "high"}, "max_output_tokens": 99}),
        ("anthropic/m", None, {"output_config": {"effort": "high"}, "max_tokens": 99}),
        ("openrouter/m", None, {"reasoning": {"effort": "high"}, "max_tokens": 99}),
        ("chat/m", None, {"reasoning_effort": "high", "max_completion_tokens": 99, "max_tokens": None}),
        ("chat/m", "http://localhost/v1", {"reasoning_effort": "high", "max_tokens": 99}),
    ],
)
def test_effort_and_the_output_limit_have_each_hosts_names(name, url, fields):
    asked = request(effort="high", max_output_tokens=99)
    body = json.loads(model(name, base_url=url).encoder().encode(asked, {}))
    assert {name: body.get(name) for name in fields} == fields


@pytest.mark.parametrize(
    ("names", "kind", "effort"),
    [
        ("haiku-4-5 haiku-5-5 opus-4-8 opus-5 sonnet-5", "disabled", None),
        ("sonnet-5-5", "between_tools", None),
        ("opus-5-5 opus-5-6 sonnet-5-6 fable-5 mythos-5-2", "adaptive", {"effort": "low"}),
    ],
)
def test_no_effort_is_the_least_thinking_that_a_claude_model_takes(names, kind, effort):
    for name in names.split():
        body = json.loads(model(f"anthropic/claude-{name}").encoder().encode(request(effort="none"), {}))
        assert (body["thinking"]["type"], body.get("output_config")) == (kind, effort), name


async def test_extra_headers_and_fields_are_merged_in():
    headers = {"X-Team": "a", "Anthropic-Version": "2023-06-01"}
    body = {"metadata": {"user_id": "u"}, "thinking": {"display": "summarized"}, "output_config": None}
    async with ProviderServer(["Hi"]) as server:
        await ask(server, "messages", request(effort="low"), headers=headers, body=body)
    sent = server.requests[0]
    assert (sent.headers["x-team"], sent.headers["anthropic-version"]) == ("a", "2023-06-01")
    assert sent.body["metadata"] == {"user_id": "u"}
    assert sent.body["thinking"] == {"type": "adaptive", "display": "summarized"}
    assert "output_config" not in sent.body


@pytest.mark.parametrize("name", DEFAULT_MODELS)
async def test_the_default_models_have_prices(name):
    assert (await model(name).describe(Settings())).priced


@pytest.mark.parametrize("prompt", [1000, 900_000], ids=["base tier", "long prompt"])
@pytest.mark.parametrize("name", ["openai/gpt-5.5", "anthropic/claude-sonnet-4-5"])
async def test_a_listed_models_cost_is_what_genai_prices_computes(name, prompt):
    import genai_prices

    usage = Usage(input=prompt, cached=5000, output=30, reasoning=20)
    async with ProviderServer([Reply((Text("Hi"),), usage=usage)]) as server:
        reply = await ask(server, name, prices=None)
    provider, model_id = name.split("/")
    theirs = genai_prices.Usage(input_tokens=usage.prompt, cache_read_tokens=5000, output_tokens=50)
    total = genai_prices.calc_price(theirs, model_id, provider_id=provider).total_price
    assert reply.cost == pytest.approx(float(total))


@pytest.mark.parametrize(
    "name", ["openai/unheard-of", "anthropic/unheard-of", "ollama/gpt-5.5", "chat/gpt-5.5"]
)
async def test_an_unknown_or_local_model_works_with_the_default_window_and_no_cost(name):
    async with ProviderServer(["Hi"]) as server:
        unknown = client(server, name, prices=None, window=None)
        reply = await unknown.respond(request(), Exchange())
    assert (reply.usage, reply.cost) == (server.usage, None)
    assert await unknown.describe(Settings()) == ModelInfo(window=128_000, priced=False)


async def test_the_users_window_wins_over_the_listed_one():
    assert (await model("openai/gpt-5.5").describe(Settings())).window > 128_000
    described = await model("openai/gpt-5.5", window=9000).describe(Settings())
    assert (described.window, described.priced) == (9000, True)


@pytest.mark.parametrize("price", [-1, "2", None, float("inf")])
def test_a_price_must_be_a_number(price):
    with pytest.raises(ConfigError, match="the price input"):
        Prices(input=price, output=1)
