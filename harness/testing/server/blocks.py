"""Flattens a request body into the blocks that a model reads: tools, instructions, then the history."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from attrs import field, frozen

from harness.testing.server.documents import FILE_TYPES, pages_of
from harness.testing.server.models import guards_prefix

Wire: TypeAlias = Literal["responses", "messages", "chat"]
"""The name of a wire protocol."""
Json: TypeAlias = Mapping[str, Any]
Kind: TypeAlias = Literal["tool", "text", "image", "document", "call", "result", "reasoning"]

BYTES_PER_TOKEN = 4
TOKENS_PER_BLOCK = 3
TOKENS_PER_IMAGE = 85
TOKENS_PER_PAGE = 1500
HIDDEN = "#"
"""Joins a signature to the thinking that it carries, when the block's own text is left empty."""

_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


@frozen
class Block:
    """One unit of a prompt: a tool definition, text, image, tool call, result or piece of reasoning.

    Two blocks are equal if a provider's cache would treat them as the same. Cache markers, the model's name
    and options such as the output limit do not affect equality.
    """

    role: str
    """`system` for tools and instructions, `tool` for results, and otherwise the message's role."""
    kind: Kind
    message: int
    """The index of the block's message, or -1 for a block outside the history."""
    source: str = field(repr=False)
    """The block's JSON, without any cache marker."""
    text: str = field(default="", eq=False)
    """The text, a call's arguments, or a tool's description and schema."""
    id: str = field(default="", eq=False)
    """The id of a call, or of the call that a result belongs to."""
    name: str = field(default="", eq=False)
    images: int = field(default=0, eq=False)
    pages: int = field(default=0, eq=False)
    """The pages of the block's PDFs."""
    marker: str | None = field(default=None, eq=False)
    """The lifetime in the block's cache marker, if it has one."""
    data: Json = field(factory=dict, eq=False, repr=False)

    @property
    def tokens(self) -> int:
        """The number of tokens that the server bills for this block."""
        pictures = self.images * TOKENS_PER_IMAGE + self.pages * TOKENS_PER_PAGE
        return count_tokens(self.name + self.text) + TOKENS_PER_BLOCK + pictures


def count_tokens(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)


def flatten(wire: Wire, body: Json) -> list[Block]:
    """Return the blocks of a request, in the order that a model reads them.

    Args:
        wire: The protocol: "responses", "messages" or "chat".
        body: The parsed JSON body.

    Raises:
        KeyError, TypeError, ValueError, AttributeError: The body is malformed. `refusal` reports why.
    """
    return list({"responses": _responses, "messages": _messages, "chat": _chat}[wire](body))


def digests(blocks: Iterable[Block]) -> list[str]:
    """Return a hash of each prefix of `blocks`, from the empty prefix to the full list."""
    running = hashlib.sha256()
    hashes = [running.hexdigest()]
    for block in blocks:
        running.update(f"{block.role} {block.message} {block.source}\n".encode(errors="surrogatepass"))
        hashes.append(running.hexdigest())
    return hashes


def signature(thought: str, prefix: Iterable[Block] = ()) -> str:
    """Return the signature that the server requires on replayed reasoning.

    Args:
        thought: The reasoning text.
        prefix: For Messages and for GPT-6.2 onward, the blocks of the request that produced the reasoning.
    """
    return sign_digest(thought, digests(prefix)[-1])


def sign_digest(thought: str, digest: str) -> str:
    return f"{hashlib.sha256(thought.encode(errors='surrogatepass')).hexdigest()[:16]}.{digest[:16]}"


def without_trailing_instructions(blocks: Sequence[Block]) -> Sequence[Block]:
    """Leave out `instructions` that follow the input. They belong to one request, and are never cached."""
    return blocks[:-1] if len(blocks) > 1 and blocks[-1].message == -1 < blocks[-2].message else blocks


def prefix_digests(blocks: Sequence[Block]) -> list[str]:
    """Return, for each block of a reply, the digest of everything before that reply."""
    prefixes = digests(blocks)[:-1]
    for index in range(1, len(blocks)):
        if blocks[index - 1].role == "assistant":
            prefixes[index] = prefixes[index - 1]
    return prefixes


def marker_of(holder: Json) -> str | None:
    if "prompt_cache_breakpoint" in holder:
        return str(holder["prompt_cache_breakpoint"].get("ttl", "30m"))
    control = holder.get("cache_control")
    return None if control is None else control.get("ttl", "5m")


def parts_of(content: str | list[Json] | None, text_type: str = "text") -> list[Json]:
    if isinstance(content, str):
        return [{"type": text_type, "text": content}]
    return list(content or ())


def _block(role: str, kind: Kind, message: int, data: Json, **fields: Any) -> Block:
    if not all(isinstance(fields.get(name, ""), str) for name in ("text", "id", "name")):
        raise TypeError(f"a {kind} block has a field that is not a string")
    if marker := marker_of(data):
        data = {
            name: value
            for name, value in data.items()
            if name not in ("cache_control", "prompt_cache_breakpoint")
        }
    return Block(role, kind, message, _json(data), marker=marker, data=data, **fields)


def _tool(data: Json, function: Json, schema: str) -> Block:
    text = function.get("description", "") + _json(function[schema])
    return _block("system", "tool", -1, data, name=function["name"], text=text)


def _part(role: str, message: int, part: Json, text_type: str, image_type: str) -> Block:
    if part["type"] == text_type:
        return _block(role, "text", message, part, text=part["text"])
    if part["type"] == image_type and role == "user":
        return _block(role, "image", message, part, images=1)
    if part["type"] == FILE_TYPES[image_type] and role == "user":
        return _block(role, "document", message, part, pages=pages_of(part))
    raise ValueError(f"a {role} message cannot hold {part['type']!r}")


def _result(message: int, data: Json, id_: str, parts: list[Json], text_type: str, image_type: str) -> Block:
    inner = [_part("user", message, part, text_type, image_type) for part in parts]
    text = "\n".join(block.text for block in inner if block.kind == "text")
    images, pages = sum(block.images for block in inner), sum(block.pages for block in inner)
    return _block("tool", "result", message, data, id=id_, text=text, images=images, pages=pages)


def _responses(body: Json) -> Iterator[Block]:
    yield from (_tool(tool, tool, "parameters") for tool in body.get("tools", ()))
    instructions = [_part("system", -1, part, "text", "") for part in parts_of(body.get("instructions"))]
    history = list(_input(body["input"]))
    yield from history + instructions if guards_prefix(body.get("model", "")) else instructions + history


def _input(items: str | list[Json]) -> Iterator[Block]:
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    for index, item in enumerate(items):
        match item.get("type", "message"):
            case "message":
                text_type = "output_text" if item["role"] == "assistant" else "input_text"
                role = "system" if item["role"] == "developer" else item["role"]
                label = {name: item[name] for name in ("id", "phase") if name in item}
                for part in parts_of(item["content"], text_type) or parts_of("", text_type):
                    yield _part(role, index, {**part, **label}, text_type, "input_image")
            case "function_call":
                call = {"id": item["call_id"], "name": item["name"], "text": item["arguments"]}
                yield _block("assistant", "call", index, item, **call)
            case "function_call_output":
                parts = parts_of(item["output"], "input_text")
                yield _result(index, item, item["call_id"], parts, "input_text", "input_image")
            case "reasoning":
                text = "".join(part["text"] for part in item["summary"])
                yield _block("assistant", "reasoning", index, item, text=text)
            case "configuration_update":
                pass  # It changes a setting from here on, and leaves the cached prefix alone.
            case other:
                raise ValueError(f"unknown item type {other!r}")


def _messages(body: Json) -> Iterator[Block]:
    yield from (_tool(tool, tool, "input_schema") for tool in body.get("tools", ()))
    yield from (_part("system", -1, part, "text", "") for part in parts_of(body.get("system")))
    index, role = -1, None
    for message in body["messages"]:
        index += message["role"] != role  # Consecutive messages with the same role merge.
        role = message["role"]
        if "output_config" in message and not message["content"]:
            continue  # A change of effort leaves the cached prefix alone.
        for part in parts_of(message["content"] or ""):
            match role, part["type"]:
                case "assistant", "tool_use":
                    call = {"id": part["id"], "name": part["name"], "text": _json(part["input"])}
                    yield _block(role, "call", index, part, **call)
                case "assistant", "thinking":
                    text = part["thinking"] or part.get("signature", "").partition(HIDDEN)[2]
                    yield _block(role, "reasoning", index, part, text=text)
                case "assistant", "redacted_thinking":
                    yield _block(role, "reasoning", index, part)
                case "user", "tool_result":
                    yield _result(
                        index, part, part["tool_use_id"], parts_of(part.get("content")), "text", "image"
                    )
                case _:
                    yield _part(role, index, part, "text", "image")


def _chat(body: Json) -> Iterator[Block]:
    yield from (_tool(tool, tool["function"], "parameters") for tool in body.get("tools", ()))
    for index, message in enumerate(body["messages"]):
        role, parts = message["role"], parts_of(message.get("content"))
        if role == "tool":
            yield _result(index, message, message["tool_call_id"], parts, "text", "")
            continue
        names = ("reasoning_content", "reasoning", "reasoning_details")
        if thought := {name: message[name] for name in names if name in message}:
            text = thought.get("reasoning_content") or thought.get("reasoning") or ""
            yield _block(role, "reasoning", index, thought, text=text)
        calls = message.get("tool_calls") or ()
        for part in parts if parts or calls else parts_of(""):
            yield _part(role, index, part, "text", "image_url")
        for each in calls:
            call = {"id": each["id"], "name": each["function"]["name"], "text": each["function"]["arguments"]}
            yield _block(role, "call", index, each, **call)
