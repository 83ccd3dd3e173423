"""The cache fields in requests, and how the strict server bills them."""

import pytest
from attrs import evolve

from harness.llm.catalogue import model
from harness.records.content import Text
from harness.records.requests import AssistantItem, Refresh
from harness.records.settings import Settings
from harness.testing.server import ProviderServer, thinking
from tests.llm.kit import LONG, MODELS, PRICES, answered, ask, client, request, user, weather

ROUTED = "openrouter/anthropic/claude-sonnet-5.5"
BIG = request(user(LONG))


def server_of_calls():
    return ProviderServer(lambda _: [thinking("Hm"), "Looking", weather("Oslo"), weather("Rome")])


@pytest.mark.parametrize("name", [*MODELS, ROUTED])
async def test_each_request_reads_all_of_the_one_before(name):
    asked, prompts = BIG, [0]
    async with server_of_calls() as server:
        for _ in range(4):
            reply = await ask(server, name, asked)
            assert reply.usage.cached == prompts[-1]
            asked, prompts = answered(asked, reply), [*prompts, reply.usage.prompt]
        summary = evolve(asked, items=(*asked.items, user("Sum up")), purpose="summary")
        assert (await ask(server, name, summary)).usage.cached == prompts[-1]


async def test_a_turn_of_more_blocks_than_a_marker_looks_back_is_still_a_hit():
    async with server_of_calls() as server:
        first = await ask(server, "messages", BIG)
        asked = answered(BIG, first)
        asked = evolve(asked, items=(*asked.items, *(user(f"Late {n}") for n in range(30))))
        assert (await ask(server, "messages", asked)).usage.cached == first.usage.prompt
        # OpenRouter's one automatic marker shows that the server does keep to that limit.
        await ask(server, ROUTED, BIG)
        assert (await ask(server, ROUTED, asked)).usage.cached == 0


async def test_sessions_share_the_cached_instructions_on_messages():
    async with server_of_calls() as server:
        await ask(server, "messages", request(user("One"), instructions=LONG))
        usage = (await ask(server, "messages", request(user("Two"), instructions=LONG))).usage
    assert usage.cached > len(LONG) // 4 > 10 > usage.cache_write


@pytest.mark.parametrize(
    ("name", "ttl", "lifetime"),
    [
        ("responses", "5m", 1800),
        ("messages", "5m", 300),
        ("messages", "1h", 3600),
        (ROUTED, "5m", 300),
        (ROUTED, "1h", 3600),
        ("chat", "5m", 300),
    ],
)
async def test_an_entry_lives_from_its_last_use(name, ttl, lifetime, mock_clock):
    hits = []
    async with server_of_calls() as server:
        for age in 0, lifetime - 1, lifetime - 1, lifetime + 1:
            server.age_cache(age)
            hits.append((await ask(server, name, evolve(BIG, cache_ttl=ttl))).usage.cached > 0)
    assert hits == [False, True, True, False]


@pytest.mark.parametrize("name", ["messages", ROUTED])
@pytest.mark.parametrize(("ttl", "price"), [("5m", 2.5), ("1h", 4)])
async def test_a_write_is_priced_by_its_lifetime(name, ttl, price):
    async with ProviderServer([[]]) as server:
        reply = await ask(server, name, evolve(BIG, cache_ttl=ttl))
    assert reply.cost == pytest.approx(reply.usage.prompt * price / 1e6)


async def test_a_short_or_changed_prefix_is_not_cached(wire):
    async with server_of_calls() as server:
        for asked in request(), request(), BIG, evolve(BIG, tools=()), evolve(BIG, effort="high"):
            assert (await ask(server, wire, asked)).usage.cached == 0


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("openai/gpt-5.5", ["prompt_cache_key"]),
        ("responses", []),
        (ROUTED, ["session_id"]),
        ("fireworks/m", ["x-session-affinity"]),
        ("ollama/m", []),
        ("chat", []),
        ("messages", []),
    ],
)
async def test_the_cache_key_goes_where_the_host_wants_it(name, places):
    async with server_of_calls() as server:
        await ask(server, name)
    sent = {**server.requests[0].headers, **server.requests[0].body}
    assert [place for place, value in sent.items() if value == "key-1"] == places


@pytest.mark.parametrize("wire", ["responses", "messages"])
async def test_a_refresh_keeps_the_entry_and_produces_nothing(wire, mock_clock):
    async with server_of_calls() as server:
        offer = (await client(server, wire).describe(Settings(cache_ttl=BIG.cache_ttl))).refresh
        first = await ask(server, wire, BIG)
        server.age_cache(offer.lifetime - 1)
        refresh = await ask(server, wire, evolve(BIG, purpose="refresh"))
        server.age_cache(offer.lifetime - 1)
        last = await ask(server, wire, answered(BIG, first))
    assert refresh.content == ()
    assert refresh.usage.total == refresh.usage.cached == last.usage.cached == first.usage.prompt


@pytest.mark.parametrize(
    ("name", "ttl", "body", "offer"),
    [
        ("anthropic/claude-sonnet-5-5", "5m", {}, Refresh(300, 24, 512)),
        ("anthropic/claude-haiku-4-5", "1h", {}, Refresh(3600, 39, 4096)),
        ("anthropic/claude-haiku-4-5", "5m", {"thinking": {"type": "enabled"}}, None),
        ("anthropic/glm-5", "5m", {}, None),
        ("openai/gpt-5.6", "5m", {}, Refresh(1800, 24)),
        ("openai/gpt-5.5", "5m", {}, None),
        ("openai/gpt-6-astra", "5m", {"prompt_cache_options": {"ttl": "12h"}}, None),
        (ROUTED, "5m", {}, None),
    ],
)
async def test_only_models_that_can_refresh_offer_it(name, ttl, body, offer):
    described = await model(name, body=body, prices=PRICES, window=9000).describe(Settings(cache_ttl=ttl))
    assert described.refresh == offer


def test_each_item_is_encoded_once_and_a_body_depends_only_on_its_request(wire, monkeypatch):
    encoder, encoded = model(MODELS[wire]).encoder(), []
    item = encoder.item
    monkeypatch.setattr(encoder, "item", lambda each, blobs: encoded.append(each) or item(each, blobs))
    items = [AssistantItem((Text(f"{n}"),)) if n % 2 else user(f"{n}") for n in range(21)]
    summary = user("In short")
    histories = [*(items[:end] for end in range(1, 20, 2)), items[:19], [summary, *items[15:]]]
    for n, history in enumerate(histories):
        asked = request(*history, effort="low" if n % 3 else None)
        assert encoder.encode(asked, {}) == model(MODELS[wire]).encoder().encode(asked, {})
    assert len(encoded) == len(items) + 1
