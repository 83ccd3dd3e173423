"""Separates reasoning that a server leaves in a reply's text, between tags such as `<think>`."""

import re

_TAGS = {"<think>": "</think>", "<thought>": "</thought>", "[THINK]": "[/THINK]"}
_LONE_CLOSER = re.compile(r"^</think>\n\s*(?=\S)", re.MULTILINE)


def split_reasoning(text: str, *, opened: bool) -> tuple[str, str]:
    """Return the reasoning that leads `text`, with its tags, and the rest.

    `opened` says that the server's template may have put the opening tag in the prompt.
    """
    start = text.lstrip()
    for opener, closer in _TAGS.items():
        if start.startswith(opener):
            answer = start.partition(closer)[2].lstrip()
            return text[: len(text) - len(answer)], answer
    if opened and (lone := _LONE_CLOSER.search(text)):
        before = text[: lone.end()]
        if "<think>" not in before and before.count("```") % 2 == 0:
            return before, text[lone.end() :]
    return "", text


class ReasoningFilter:
    """Removes leading reasoning from text as it streams."""

    def __init__(self) -> None:
        self._held = ""
        self._closer: str | None = None
        self._closed = self._answering = False

    def feed(self, delta: str) -> str:
        """Return the text that can be shown now."""
        if self._answering:
            return delta
        text, self._held = self._held + delta, ""
        if not self._closer:
            start = text.lstrip()
            self._closer = next((end for opener, end in _TAGS.items() if start.startswith(opener)), None)
            if not self._closer and any(opener.startswith(start) for opener in _TAGS):
                self._held = text if len(text) < 100 else start  # Only so much white space is held back.
                return text[: len(text) - len(self._held)]
        if self._closer:
            if not self._closed:
                thought, closer, text = text.partition(self._closer)
                self._closed = bool(closer)
                self._held = "" if closer else thought[-len(self._closer) :]
            text = text.lstrip()
        self._answering = bool(text)
        return text

    def flush(self) -> str:
        """Return text that was held back because it might have begun a tag."""
        held, self._held = self._held, ""
        return "" if self._closer else held
