"""Real replies of hosted providers, each with what the provider's own SDK reads from it.

The recordings are other projects' data and are not shipped. Set HARNESS_TEST_RECORDINGS to their folder.
"""

import json
import os
from pathlib import Path

import pytest

from harness.llm.catalogue import model
from harness.records.content import Text, ToolCall
from harness.records.requests import Failure, Reply
from harness.testing.server import ProviderServer, Raw, flatten
from tests.llm.kit import Exchange, answered, request

FOLDER = Path(
    os.environ.get("HARNESS_TEST_RECORDINGS") or Path(__file__).parents[3] / "shared/data/recordings"
)
MANIFEST = FOLDER / "manifest.json"
RECORDINGS = json.loads(MANIFEST.read_bytes())["recordings"] if MANIFEST.exists() else []
PREFIXES = {"responses": "openai", "messages": "anthropic", "chat": "chat"}


def model_for(recording, server):
    routed = (recording["wire"], recording["host"]) == ("chat", "openrouter.ai")
    prefix = "openrouter" if routed else PREFIXES[recording["wire"]]
    return model(f"{prefix}/{recording['model'] or 'unnamed'}", base_url=server.url, window=200_000)


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda each: each["file"])
async def test_a_recorded_reply_is_read_as_the_providers_sdk_reads_it(recording):
    expected = recording["expected"]
    raw = Raw((FOLDER / recording["file"]).read_bytes(), recording["status"], recording["headers"])
    async with ProviderServer([raw]) as server:
        outcome = await model_for(recording, server).respond(request(), Exchange())

    if "error" in expected:
        assert isinstance(outcome, Failure) and outcome.kind == expected["error"], outcome
        return
    assert isinstance(outcome, Reply), outcome
    assert outcome.stop == expected["stop"]
    text = "".join(part.text for part in outcome.content if isinstance(part, Text))
    assert "".join(text.split()) == "".join(expected["text"].split())
    assert bool(outcome.refusal) == (outcome.stop == "refusal")
    calls = [part for part in outcome.content if isinstance(part, ToolCall)]
    read = [{"id": c.wire_id, "name": c.name, "arguments": json.loads(c.arguments)} for c in calls]
    assert read == expected["calls"]
    usage, counts = outcome.usage, expected["usage"]
    assert (usage.prompt, usage.cached) == (counts["prompt"], counts["cached"])
    assert usage.output + usage.reasoning == counts["output"]
    # Gemini's cache reports the same tokens as written and as read. Our counts never overlap.
    assert usage.cache_write == min(counts["cache_write"], counts["prompt"] - counts["cached"])
    if "billed_dollars" in expected:
        assert outcome.cost == pytest.approx(expected["billed_dollars"])


@pytest.mark.parametrize(
    "recording", [r for r in RECORDINGS if "follow_up" in r], ids=lambda each: each["file"]
)
async def test_the_next_request_carries_what_the_provider_went_on_to_accept(recording):
    raw = Raw((FOLDER / recording["file"]).read_bytes(), recording["status"], recording["headers"])
    async with ProviderServer([raw]) as server:
        chosen = model_for(recording, server)
        reply = await chosen.respond(request(), Exchange())
    body = json.loads(chosen.encoder().encode(answered(request(), reply), {}))
    sent = flatten(recording["wire"], body)
    for secret in recording["follow_up"]["reasoning"]:
        assert any(secret in block.source for block in sent if block.kind == "reasoning")
    calls = [[block.name, json.loads(block.text)] for block in sent if block.kind == "call"]
    assert calls == [call[1:] for call in recording["follow_up"]["calls"]]
