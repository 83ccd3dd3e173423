"""What differs between the hosts of one protocol, and between families of models. The adapters only read it.

A host is known by its address or its prefix. Any other host starts plain, and learns from its own errors.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

from attrs import evolve, field

from harness.records.classes import frozen
from harness.records.text import JsonObject


@frozen(kw_only=True)
class Dialect:
    """A host's departures from the plainest form of its protocol. Many hosts reject unknown fields."""

    cache_key_field: str | None = None
    limit_field: str = "max_tokens"
    nests_effort: bool = False
    """Whether the effort is sent as `reasoning.effort`."""
    takes_tool_choice: bool = False
    """Whether `tool_choice: none` keeps the tools in the prompt, and so keeps the cache."""
    marks_claude: bool = False
    """Whether Claude is cached only on request, through `cache_control`."""
    first_call: JsonObject = field(factory=dict, hash=False)
    """Defaults for a reply's first call. They stand in for reasoning that was dropped or never there."""
    calling_message: JsonObject = field(factory=dict, hash=False)
    """Defaults for a reply that has calls, for the same purpose."""
    replies_to_results: bool = False
    """Whether only a reply may follow a result."""
    short_ids: bool = False
    """Whether a call's id must be nine letters or digits."""
    max_tools: int | None = 128
    """The most tools that a Chat Completions request may have."""
    takes_betas: bool = True
    """Whether the `anthropic-beta` header is understood."""
    takes_effort_messages: bool = True
    """Whether Messages takes a change of effort as a message. Clouds offer that for fewer models."""
    truncates: bool = False
    """Whether a prompt that is too long is cut without an error. `/api/ps` then gives the window."""
    takes_pdfs: bool = True
    pdf_part: Literal["file", "image_url", "document_url"] = "file"
    """The type of the Chat Completions part that holds a PDF."""
    is_openai: bool = False


OLLAMA = Dialect(takes_pdfs=False, truncates=True, max_tools=None)
OPENROUTER = Dialect(cache_key_field="session_id", nests_effort=True, marks_claude=True, max_tools=None)
GEMINI = Dialect(
    pdf_part="image_url",
    first_call={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
    max_tools=None,
)
_OPENAI = Dialect(
    cache_key_field="prompt_cache_key", limit_field="max_completion_tokens", takes_tool_choice=True
)

HOSTS: Mapping[str, Dialect] = {
    r"(.+\.)?api\.openai\.com": evolve(_OPENAI, is_openai=True),
    r".+\.openai\.azure\.com": _OPENAI,
    r"(.+\.)?openrouter\.ai": OPENROUTER,
    r".+\.googleapis\.com": GEMINI,
    r"api\.deepseek\.com": Dialect(calling_message={"reasoning_content": ""}, takes_pdfs=False),
    r"(api|codestral)\.mistral\.ai": Dialect(
        replies_to_results=True, short_ids=True, pdf_part="document_url"
    ),
    r"bedrock-runtime\..+\.amazonaws\.com": Dialect(takes_betas=False),
}

LESSONS: Mapping[str, Mapping[str, Any]] = {
    r"unexpected role .user. after role .tool": {"replies_to_results": True},
    r"tool call id.* (length of 9|length 9)": {"short_ids": True},
    r"use .max_completion_tokens. instead": {"limit_field": "max_completion_tokens"},
    r"anthropic.beta|invalid beta flag|thinking\.(\w+\.)?display": {"takes_betas": False},
    r"messages\.\d+\.output_config|per-turn effort": {"takes_effort_messages": False},
}
"""The words of an error, and the change of dialect that avoids it."""


def dialect_of(host: str) -> Dialect:
    return next((each for pattern, each in HOSTS.items() if re.fullmatch(pattern, host)), Dialect())


def corrected(dialect: Dialect, error: str) -> Dialect:
    """Return the dialect that avoids `error`, or an equal one if the error teaches nothing new."""
    for words, changes in LESSONS.items():
        if re.search(words, error, re.IGNORECASE):
            dialect = evolve(dialect, **changes)
    return dialect


@frozen(kw_only=True)
class Family:
    """What a model's name says about it, on any host."""

    is_claude: bool = False
    max_output: int = 32_000
    """The output limit for Messages, which requires one."""
    min_cached: int = 1024
    no_thinking: str | None = "disabled"
    """The thinking type that turns thinking off, or `None` if the model always thinks."""
    writes_updates: bool = False
    """Whether notes between calls come as thinking blocks, which are empty unless asked for."""
    encrypts_reasoning: bool = True
    binds_reasoning: bool = False
    """Whether Responses drops reasoning once anything before it has changed."""
    prewarms: bool = False
    """Whether it has OpenAI's newer cache, with `prewarm`, breakpoints and a price for writes."""
    appends_effort: bool = False
    chat_tools_need_no_effort: bool = False
    """Whether OpenAI's Chat Completions refuses tools unless the effort is `none`."""


FAMILIES: Mapping[str, Mapping[str, Any]] = {
    r"claude": {"is_claude": True},
    r"(opus|sonnet|haiku)-4-5": {"max_output": 64_000},
    r"claude-(fable|mythos|(opus|sonnet|haiku)-(4-[6-9]|[5-9])\b)": {"max_output": 128_000},
    r"fable|mythos|opus-[5-9]\b|(sonnet|haiku)-(5-[5-9]|[6-9])\b": {"min_cached": 512},
    r"opus-4-[56]|haiku-4-5": {"min_cached": 4096},
    r"opus-4-7": {"min_cached": 2048},
    r"fable|mythos|(opus|sonnet)-(5-[5-9]|[6-9])\b": {"no_thinking": None},
    r"sonnet-5-5": {"no_thinking": "between_tools"},
    r"claude-(fable|mythos-5-[1-9]|(opus|sonnet)-(5-[5-9]|[6-9])\b)": {"writes_updates": True},
    r"^(ft:)?(chat)?gpt-([34]|.*-chat)": {"encrypts_reasoning": False},
    r"gpt-(5\.[6-9]|[6-9])\b": {"prewarms": True, "chat_tools_need_no_effort": True},
    r"gpt-[6-9]\b": {"appends_effort": True},
    r"(fable|mythos)-(5-[1-9]|[6-9])\b|opus-[5-9]\b": {"appends_effort": True},
    r"(sonnet|haiku)-(5-[5-9]|[6-9])\b": {"appends_effort": True},
    r"gpt-(6\.[2-9]|[7-9])\b": {"binds_reasoning": True},
    r"gpt-(6-astra|6\.1-sol|6\.[2-9]-(sol|astra))": {"no_thinking": None},
}
"""Every row whose pattern is in the name applies, and later rows win."""


@lru_cache(256)
def family_of(model: str) -> Family:
    rows = (row for pattern, row in FAMILIES.items() if re.search(pattern, model))
    return Family(**{name: value for row in rows for name, value in row.items()})
