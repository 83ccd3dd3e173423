"""What the checkers know of the simulated program: its hooks, its validator and its tools."""

from harness.records.content import Text, text_of
from harness.records.operations import Outcome
from harness.records.text import JsonObject

SECRET = " (a secret)"
WRONG_ANSWER = "This is an answer that is wrong, as planned."
OWN_TOOLS = ("command", "lookup", "action")


def verdict(arguments: JsonObject) -> JsonObject | str | None:
    """What `before_call` makes of a call: other arguments, a reason to refuse it, or nothing."""
    match arguments.get("hook"):
        case "refuses":
            return "the hook refuses it."
        case "raises":
            return "before_call raised RuntimeError"
        case "changes":
            return {**arguments, "hook": "changed"}
        case "spoils":
            return {**arguments, "timeout": 0}
        case "clears":
            return {**arguments, "hook": "changed", "approval": False}
    return None


def redacted(outcome: Outcome) -> Outcome:
    """What `after_call` makes of an outcome."""
    if SECRET not in (text := text_of(outcome.content)):
        return outcome
    files = (part for part in outcome.content if not isinstance(part, Text))
    return Outcome(outcome.status, (Text(text.replace(SECRET, "")), *files))
