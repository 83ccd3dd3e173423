"""The checks by which providers reject a request. Where hosts differ, the strictest rule applies.

A refusal has the real error's code and key phrases, because clients classify errors by them.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise

from harness.testing.server.blocks import (
    HIDDEN,
    Block,
    Json,
    Wire,
    flatten,
    marker_of,
    parts_of,
    prefix_digests,
    sign_digest,
    signature,
    without_trailing_instructions,
)
from harness.testing.server.faults import Refusal
from harness.testing.server.model_rules import model_rules

MAX_MARKERS = 4
MAX_IMAGES = 100
MAX_PAGES = 600
MAX_CACHE_KEY = 64
AFTER = "_after_"
"""Joins a Responses item's id to the id of the reasoning that must be replayed with it."""

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_ID = {
    "responses": re.compile(r".{1,64}"),
    "messages": re.compile(r"[A-Za-z0-9_-]+"),
    "chat": re.compile(r".{1,40}"),
}
_SURROGATE = re.compile("[\ud800-\udfff]")
_ROLES = {"user", "assistant", "tool", "system", "developer"}


def refusal(wire: Wire, body: Json, *, window: int | None = None, signatures: bool = True) -> Refusal | None:
    """Return the first reason why a provider would reject a request, or `None` if it is valid.

    Args:
        wire: The protocol: "responses", "messages" or "chat".
        body: The parsed JSON body.
        window: The context window in tokens. By default, the size is not checked.
        signatures: Whether replayed reasoning must carry the value that `signature` returns.
    """
    try:
        blocks = flatten(wire, body)
        problems = chain(
            _common_rules(wire, body, without_trailing_instructions(blocks)),
            _pairing(blocks),
            _PROTOCOL_RULES[wire](body, blocks),
            model_rules(wire, body, blocks),
            _signatures(wire, blocks) if signatures else (),
            _size(wire, blocks, window) if window else (),
        )
        return next(problems, None)
    except KeyError as error:
        return Refusal(f"Missing required parameter: {error}.", "missing_required_parameter")
    except (TypeError, ValueError, AttributeError) as error:
        return Refusal(f"The body has the wrong shape: {error}.", "invalid_type")


def _common_rules(wire: Wire, body: Json, blocks: Sequence[Block]) -> Iterator[Refusal]:
    if not isinstance(body["model"], str) or not body["model"]:
        yield Refusal("model must be a name.")
    if not blocks or blocks[-1].role not in ("user", "tool"):
        yield Refusal("The conversation must end with a user message or a tool result.")
    tools = [block.name for block in blocks if block.kind == "tool"]
    if len(set(tools)) < len(tools):
        yield Refusal("Tool names must be unique.")
    if not tools and ("tool_choice" in body or "tools" in body):
        yield Refusal("tools cannot be empty, and tool_choice is only allowed when tools are specified.")
    if len(body.get("prompt_cache_key", "")) > MAX_CACHE_KEY:
        yield Refusal("Invalid 'prompt_cache_key': string too long.", "string_above_max_length")
    for block in blocks:
        where = f"messages.{block.message}"
        if block.role not in _ROLES:
            yield Refusal(f"{where}: unknown role {block.role!r}.")
        if not block.source.isascii() and _SURROGATE.search(block.source):
            yield Refusal(f"{where}: the request body is not valid JSON: half a surrogate pair in a string.")
        if block.kind == "text" and not block.text.strip():
            yield Refusal(f"{where}: text content blocks must contain non-whitespace text.")
        if block.kind in ("tool", "call") and not _NAME.fullmatch(block.name):
            yield Refusal(f"{where}: the name {block.name!r} does not match {_NAME.pattern}.")
        if block.kind == "call" and not _ID[wire].fullmatch(block.id):
            yield Refusal(f"{where}: the id {block.id!r} does not match {_ID[wire].pattern}.")
        if block.kind == "call" and not is_object(block.text):
            yield Refusal(f"{where}: the arguments of {block.id} must be a JSON object.")


def is_object(arguments: str) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except (ValueError, RecursionError):
        return False


def _pairing(blocks: Sequence[Block]) -> Iterator[Refusal]:
    """Check that each call has one result, and that results directly follow their reply."""
    seen: set[str] = set()
    waiting: dict[str, None] = {}
    answering = False
    for block in blocks:
        if block.kind == "result":
            if block.id not in waiting:
                fault = "must have a single result" if block.id in seen else "is in no previous message"
                yield Refusal(f"messages.{block.message}: the tool call {block.id} {fault}.")
            waiting.pop(block.id, None)
        elif waiting and (answering or block.role != "assistant"):
            break
        elif block.kind == "call":
            if block.id in seen:
                yield Refusal(f"messages.{block.message}: tool call ids must be unique: {block.id}.")
            seen.add(block.id)
            waiting[block.id] = None
        answering = block.kind == "result"
    if waiting:
        yield Refusal(f"Tool calls were found without results immediately after: {', '.join(waiting)}.")


def _responses(body: Json, blocks: Sequence[Block]) -> Iterator[Refusal]:
    if (limit := body.get("max_output_tokens")) is not None and limit < 16:
        yield Refusal("Invalid 'max_output_tokens': expected a value >= 16.", "integer_below_min_value")
    thoughts: set[str] = set()
    for block, following in pairwise(blocks):
        id_ = block.data.get("id", "")
        if block.kind == "reasoning":
            thoughts.add(id_ := block.data["id"])
            if body.get("store") is False and not block.data.get("encrypted_content"):
                yield Refusal(f"Item with id '{id_}' not found. Items are not persisted.", status=404)
            if following.role != "assistant":
                yield Refusal(
                    f"Item '{id_}' of type 'reasoning' was provided without its required following item."
                )
        elif (needed := id_.partition(AFTER)[2]) and needed not in thoughts:
            yield Refusal(f"Item '{id_}' was provided without its required 'reasoning' item: '{needed}'.")


def _messages(body: Json, blocks: Sequence[Block]) -> Iterator[Refusal]:
    if body["max_tokens"] < (1 if body.get("stream") else 0):
        yield Refusal("max_tokens: must be at least 1, or 0 without streaming.")
    roles = [message["role"] for message in body["messages"] if "output_config" not in message]
    if roles[0] != "user" or not set(roles) <= {"user", "assistant"}:
        yield Refusal("messages: roles must be user and assistant, and the first must be user.")
    markers = [marker for marker in (*(block.marker for block in blocks), marker_of(body)) if marker]
    if len(markers) > MAX_MARKERS:
        yield Refusal(f"A maximum of {MAX_MARKERS} blocks with cache_control may be provided.")
    if not set(markers) <= {"1h", "5m"} or ("5m", "1h") in pairwise(markers):
        yield Refusal("cache_control.ttl is 5m or 1h, and a 1h block must not come after a 5m block.")
    if sum(block.pages for block in blocks) > MAX_PAGES:
        yield Refusal(f"A maximum of {MAX_PAGES} PDF pages may be provided.")
    if sum(block.images for block in blocks) > MAX_IMAGES:
        yield Refusal(f"A request may hold at most {MAX_IMAGES} images.")
    for block, following in pairwise([*blocks, blocks[-1]]):
        where = f"messages.{block.message}"
        if block.kind == "reasoning" and block.marker:
            yield Refusal(f"{where}: cache_control cannot be set for reasoning.")
        if block.kind == "reasoning" and following.role != "assistant":
            yield Refusal(f"{where}: the final block in an assistant message cannot be `thinking`.")
        if block.kind == "result":
            parts = parts_of(block.data.get("content") or None)
            if any(not part.get("text", "image").strip() for part in parts):
                yield Refusal(f"{where}: text content blocks must contain non-whitespace text.")
            if block.data.get("is_error") and not parts:
                yield Refusal(f"{where}: content cannot be empty if is_error is true.")


def _chat(body: Json, blocks: Sequence[Block]) -> Iterator[Refusal]:
    if "stream_options" in body and not body.get("stream"):
        yield Refusal("stream_options is only allowed when stream is enabled.")
    if any(message.get("tool_calls") == [] for message in body["messages"]):
        yield Refusal("Invalid 'tool_calls': empty array.", "empty_array")
    for block, following in pairwise(blocks):
        if block.kind == "call" and following.role == "assistant" and following.message != block.message:
            yield Refusal(f"The tool call {block.id} must be followed by tool messages.")


_PROTOCOL_RULES: dict[Wire, Callable[[Json, Sequence[Block]], Iterator[Refusal]]] = {
    "responses": _responses,
    "messages": _messages,
    "chat": _chat,
}


def _signatures(wire: Wire, blocks: Sequence[Block]) -> Iterator[Refusal]:
    """Messages binds reasoning to everything before its message. Responses only needs it unchanged."""
    thoughts = [block for block in blocks if block.kind == "reasoning"]
    if wire == "responses":
        for block in thoughts:
            unchanged = signature(block.text).partition(".")[0]
            if block.data.get("encrypted_content", unchanged).partition(".")[0] != unchanged:
                message = f"The encrypted content for item {block.data['id']} could not be verified."
                yield Refusal(message, "invalid_encrypted_content")
    elif wire == "messages" and thoughts:
        for block, prefix in zip(blocks, prefix_digests(blocks), strict=True):
            if block.kind != "reasoning":
                continue
            given = block.data["signature" if block.data["type"] == "thinking" else "data"].partition(HIDDEN)[
                0
            ]
            wanted = sign_digest(block.text, prefix)
            if given != wanted:
                moved = given.partition(".")[0] == wanted.partition(".")[0]
                why = " The block is bound to a different conversation." if moved else ""
                yield Refusal(f"messages.{block.message}: Invalid `signature` in `thinking` block.{why}")


def _size(wire: Wire, blocks: Sequence[Block], window: int) -> Iterator[Refusal]:
    if (tokens := sum(block.tokens for block in blocks)) > window:
        message = {
            "responses": "Your input exceeds the context window of this model.",
            "messages": f"prompt is too long: {tokens} tokens > {window} maximum",
            "chat": f"This model's maximum context length is {window} tokens, but you sent {tokens}.",
        }
        yield Refusal(message[wire], "context_length_exceeded")
