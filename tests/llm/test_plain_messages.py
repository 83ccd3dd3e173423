"""The quick encoding of plain text gives the same bytes as the general one."""

import pytest

import harness
from harness.llm import chat, messages, responses
from harness.protocols import AssistantItem, ResultItem, Text, UserItem

TEXTS = "Hello.", ' "é" \\ %b \0\n😀 ', " \n", ""


@pytest.mark.parametrize(
    ("name", "wire"),
    [("openai/gpt-5.5", responses), ("anthropic/claude-sonnet-5-5", messages), ("chat/m", chat)],
)
def test_both_ways_agree(name, wire, monkeypatch):
    encoder = harness.model(name, base_url="http://127.0.0.1").encoder()
    contents = [(Text(text),) * count for text in TEXTS for count in (1, 2)]
    items = [
        item for each in contents for item in (UserItem(each), AssistantItem(each), ResultItem("c", each))
    ]
    quick = [encoder.item(item, {}) for item in items]
    monkeypatch.setattr(wire, "plain_message", lambda item: b"")
    assert quick == [encoder.item(item, {}) for item in items]
