"""Against a real server that speaks all three protocols, such as llama.cpp's.

HARNESS_LIVE_URL=http://127.0.0.1:8080 pytest -m live
"""

import os

import pytest

import harness
from tests.cli.process import lines
from tests.cli.show_kit import command

pytestmark = pytest.mark.live


@pytest.mark.parametrize("tools", [[], ["--tools", "Bash"]], ids=["all tools", "Bash"])
@pytest.mark.parametrize("provider", ["openai", "anthropic", "chat"])
def test_a_real_model_calls_bash_and_answers_from_the_result(provider, tools, tmp_path):
    if not (url := os.environ.get("HARNESS_LIVE_URL")):
        pytest.skip("HARNESS_LIVE_URL is not set")
    (tmp_path / "secret.txt").write_text("The password is marmalade.\n")
    model = f"{provider}/{os.environ.get('HARNESS_LIVE_MODEL', 'local')}"
    options = ["-m", model, "--base-url", url.rstrip("/").removesuffix("/v1") + "/v1", "-C", tmp_path, *tools]
    options += ["--body", '{"temperature": 0}', "--max-turns", 4, "--set", "max_output_tokens=200"]

    code, out, _ = command("run", 'Call the Bash tool with command "cat secret.txt".', "--json", *options)

    *events, result = lines(out)
    assert any(event["type"] == "tool_call_status" and "marmalade" in str(event) for event in events)
    assert (code, "marmalade" in result["text"].lower()) == (0, True)
    replies = (event for event in events if event["type"] == "model_response")
    first, second, *_ = (harness.Usage(**reply["bill"]["usage"]) for reply in replies)
    assert second.cached > first.prompt // 2
