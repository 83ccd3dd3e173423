"""What the harness says to a model, where the log holds only the facts."""

import json
import re

from harness.records.content import Attachment, Document, Part, Text, text_of

BEGINS = "[harness] The conversation begins."
EARLIER_SYSTEM = "A system message from earlier in this conversation:"
NO_OUTPUT = "(no output)"

_BLANK = r"[\s\u200b-\u200f\u2060\ufeff]*+"
_TAG = re.compile(rf"<(?={_BLANK}/?{_BLANK}tool_output)", re.IGNORECASE)
_VOICE = re.compile(rf"\[(?={_BLANK}harness{_BLANK}\])", re.IGNORECASE)


def escaped(text: str) -> str:
    """Nobody else's text may pass for a result's tag or for the harness's voice."""
    return _VOICE.sub("&#91;", _TAG.sub("&lt;", text))


def is_ours(text: str) -> bool:
    return bool(_TAG.match(text) or _VOICE.match(text))


def user_words(content: tuple[Part, ...]) -> tuple[Part, ...]:
    return tuple(Text(escaped(part.text)) if isinstance(part, Text) else part for part in content)


def fenced(call: str, tool: str, status: str, text: str) -> str:
    return f'<tool_output call="{call}" tool="{tool}" status="{status}">\n{escaped(text)}\n</tool_output>'


def late_result(call: str, tool: str, status: str, content: tuple[Part, ...]) -> tuple[Part, ...]:
    files = (part for part in content if not isinstance(part, Text))
    return Text(fenced(call, tool, status, text_of(content))), *files


def server_ended(call: str, text: str) -> str:
    why, _, output = text.partition("\n")
    line = f"[harness] The server of call {call} is no longer running: {escaped(why)}."
    return f"{line}\n{fenced(call, 'server', 'ended', output)}" if output else line


def where(item: str, recall: str | None) -> str:
    return f" {recall} has it as item {item}." if recall else ""


def file_removed(file: Attachment, recall: str | None) -> str:
    if isinstance(file, Document):
        line = f"[document {escaped(file.name)} removed: there were too many files, "
        line += "or the model does not take it]"
    else:
        line = "[image removed: there were too many, or the provider refused it]"
    return line + where(f"f{file.sha256[:12]}", recall)


def wrapped(key: str, text: str) -> str:
    return json.dumps({key: text}, ensure_ascii=False)


def is_call_as_text(text: str) -> bool:
    openings = ("<tool_call>", "<tool_use>", "<function_call>", "<function_calls>")
    closings = ("</tool_call>", "</tool_use>", "</function_call>", "</function_calls>", "</invoke>")
    text = text.strip()
    return text.startswith((*openings, "<function=", "<invoke name=", "[TOOL_CALLS]")) or text.endswith(
        closings
    )
