"""The part of a valid request that the model gets to read. Providers leave out the rest without a word."""

from collections.abc import Sequence

from harness.testing.server.blocks import Block, Json, Wire, prefix_digests, sign_digest
from harness.testing.server.models import guards_prefix


def without_unbound_reasoning(wire: Wire, body: Json, blocks: Sequence[Block]) -> list[Block]:
    """From GPT-6.2, reasoning is dropped once anything before it has changed."""
    if wire != "responses" or not guards_prefix(body["model"]):
        return list(blocks)
    return [
        block
        for block, prefix in zip(blocks, prefix_digests(blocks), strict=True)
        if block.kind != "reasoning" or block.data.get("encrypted_content") == sign_digest(block.text, prefix)
    ]


def truncated(blocks: Sequence[Block], window: int) -> list[Block]:
    """Keep the tools, the instructions, and as many of the newest blocks as fit."""
    fixed = [block for block in blocks if block.role == "system"]
    room = window - sum(block.tokens for block in fixed)
    kept: list[Block] = []
    for block in reversed([block for block in blocks if block.role != "system"]):
        if (room := room - block.tokens) < 0:
            return fixed + kept[::-1]
        kept.append(block)
    return list(blocks)
