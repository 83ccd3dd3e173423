"""Against a real server that speaks all three protocols, such as llama.cpp's.

HARNESS_LIVE_URL=http://127.0.0.1:8080 pytest -m live
"""

import os

import pytest

import harness

pytestmark = pytest.mark.live


@pytest.mark.parametrize("provider", ["openai", "anthropic", "chat"])
async def test_a_real_model_calls_bash_and_answers_from_the_result(provider, tmp_path):
    if not (url := os.environ.get("HARNESS_LIVE_URL")):
        pytest.skip("HARNESS_LIVE_URL is not set")
    name = f"{provider}/{os.environ.get('HARNESS_LIVE_MODEL', 'local')}"
    model = harness.model(name, base_url=url.rstrip("/").removesuffix("/v1") + "/v1", body={"temperature": 0})
    (tmp_path / "secret.txt").write_text("The password is marmalade.\n")
    store, settings = harness.MemoryStore(), harness.Settings(max_turns=4, max_output_tokens=200)
    agent = harness.Agent(
        model, tools=[harness.tools.bash()], workspace=tmp_path, store=store, settings=settings
    )

    result = await agent.run('Call the Bash tool with command "cat secret.txt".')

    events = [event async for event in harness.read_events(store, result.session_id)]
    assert any(event.type == "tool_call_status" and "marmalade" in event.text for event in events)
    assert result.status == "done"
    assert "marmalade" in result.text.lower()
    first, second, *_ = (event.record.bill.usage for event in events if event.type == "model_response")
    assert second.cached > first.prompt // 2
