"""What the server assumes from a model's name. It is written apart from the adapters' table, to test it."""

import re


def gpt_version(model: str) -> tuple[int, int]:
    """Return (6, 2) for gpt-6.2-sol, and (0, 0) for a model of another maker."""
    found = re.search(r"gpt-(\d)(?:\.(\d+))?\b", model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def claude_version(model: str) -> tuple[str, tuple[int, int]]:
    """Return ("opus", (5, 5)) for claude-opus-5-5, and ("", (0, 0)) for a model of another maker."""
    found = re.search(r"claude-([a-z]+)-(\d)(?:[-.](\d))?\b", model)
    return (found[1], (int(found[2]), int(found[3] or 0))) if found else ("", (0, 0))


def guards_prefix(model: str) -> bool:
    """Whether Responses puts `instructions` after the input, and drops reasoning whose prefix has changed."""
    return gpt_version(model) >= (6, 2)


def max_output(model: str) -> int | None:
    line, version = claude_version(model)
    return None if not line else 128_000 if version >= (4, 6) else 64_000


def min_cached(model: str) -> int:
    line, version = claude_version(model)
    if version >= (5, 5) or (version >= (5, 0) and line != "sonnet"):
        return 512
    sizes = {("opus", (4, 7)): 2048, ("opus", (4, 6)): 4096, ("opus", (4, 5)): 4096, ("haiku", (4, 5)): 4096}
    return sizes.get((line, version), 1024)


def takes_effort_messages(model: str) -> bool:
    line, version = claude_version(model)
    return version >= {"opus": (5, 0), "fable": (5, 1), "mythos": (5, 1)}.get(line, (5, 5))


def is_mistral(model: str) -> bool:
    return bool(re.search("(mi|mix|magi|dev|code|mini)s?tral", model, re.IGNORECASE))
