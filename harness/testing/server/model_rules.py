"""The rules about tools and options, some of which hold only for certain models."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from harness.testing.server import models
from harness.testing.server.blocks import Block, Json, Wire
from harness.testing.server.faults import Refusal

MAX_CHAT_TOOLS = 128
_LITERALS = ("const", "default", "enum", "examples")


def model_rules(wire: Wire, body: Json, blocks: Sequence[Block]) -> Iterator[Refusal]:
    if wire == "messages":
        yield from _messages(body)
        return
    for block in blocks:
        if block.kind == "tool" and _lacks_items(block.data.get("function", block.data)["parameters"]):
            message = f"Invalid schema for function '{block.name}': array schema missing items."
            yield Refusal(message, "invalid_function_parameters")
    effort = body.get("reasoning", {}).get("effort")
    if wire == "responses" and effort in ("none", "minimal") and models.guards_prefix(body["model"]):
        yield Refusal(f"Unsupported value: '{effort}' is not supported with this model.", "unsupported_value")
    if wire == "chat":
        yield from _chat(body, blocks)


def _lacks_items(schema: object) -> bool:
    if isinstance(schema, list):
        return any(map(_lacks_items, schema))
    if not isinstance(schema, dict):
        return False
    kind = schema.get("type")
    if "array" in (kind if isinstance(kind, list) else [kind]) and "items" not in schema:
        return True
    return any(_lacks_items(value) for name, value in schema.items() if name not in _LITERALS)


def _messages(body: Json) -> Iterator[Refusal]:
    if (most := models.max_output(body["model"])) and body["max_tokens"] > most:
        yield Refusal(f"max_tokens: {body['max_tokens']} > {most}, the most output tokens for this model.")
    thinking = body.get("thinking", {})
    if thinking.get("type") in ("disabled", "between_tools") and len(thinking) > 1:
        yield Refusal(f"thinking.{thinking['type']}: Extra inputs are not permitted.")
    for change in (message for message in body["messages"] if "output_config" in message):
        if not models.takes_effort_messages(body["model"]):
            yield Refusal("output_config.effort requires a model that supports per-turn effort.")
        if change["role"] != "system" or thinking.get("type", "adaptive") != "adaptive":
            yield Refusal("A change of effort is a system message, and needs adaptive thinking.")


def _chat(body: Json, blocks: Sequence[Block]) -> Iterator[Refusal]:
    model, tools = body["model"], len(body.get("tools", ()))
    if tools > MAX_CHAT_TOOLS:
        yield Refusal(
            f"Invalid 'tools': array too long. The maximum is {MAX_CHAT_TOOLS}.", "array_above_max_length"
        )
    # A name with a slash is a router's, which reaches OpenAI through Responses.
    if (
        tools
        and "/" not in model
        and models.gpt_version(model) >= (5, 6)
        and body.get("reasoning_effort") != "none"
    ):
        yield Refusal(
            f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions. "
            "Please use /v1/responses instead."
        )
    if models.is_mistral(model):
        for block, following in pairwise(blocks):
            if (block.role, following.role) == ("tool", "user"):
                yield Refusal("Unexpected role 'user' after role 'tool'")
            if block.kind == "call" and not (len(block.id) == 9 and block.id.isalnum()):
                yield Refusal(f"Tool call id was {block.id} but must be a-z, A-Z, 0-9, with a length of 9.")
