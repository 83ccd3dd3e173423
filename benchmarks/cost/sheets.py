"""Price sheets, pinned so that the figures are stable. A test compares them with genai-prices."""

from harness.cost.sheets import Sheet

SHEETS = (
    Sheet(model="anthropic/claude-opus-4-8", input=5, read=0.5, write={"5m": 6.25, "1h": 10}, output=25),
    Sheet(model="anthropic/claude-opus-5-5", input=4, read=0.2, write={"5m": 5, "1h": 8}, output=20),
    # The price of 12 hours, 2.5 times the input's, is a third party's report.
    Sheet(
        model="openai/gpt-6.3-astra", input=8, read=0.4, write={"30m": 10, "12h": 20}, output=40, tier=272_000
    ),
)
