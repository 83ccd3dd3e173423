"""Simulates prompt caching: a prompt's longest unexpired prefix is billed as cached.

Responses  entries at breakpoints and, unless the mode is explicit, at the end, for 30 minutes;
           writes are reported; from GPT-6.2, the
           `instructions` field comes after that entry
Messages   entries only at markers, for their lifetimes; a marker looks back 20 positions
Chat       every prefix, for 5 minutes, and no writes; with `cache_control`, as Messages

A lifetime runs from the start of the last request that wrote or read the entry.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import accumulate

from attrs import frozen

from harness.testing.server import models
from harness.testing.server.blocks import Block, Json, Wire, digests, marker_of, without_trailing_instructions

LIFETIMES = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43200}
LOOK_BACK = 20
_SCOPE = ("model", "prompt_cache_key", "session_id")
_MESSAGE_OPTIONS = ("tool_choice", "thinking", "output_config", "reasoning", "reasoning_effort")


@frozen
class PromptUsage:
    """A prompt's tokens, split into uncached, read from the cache and written to it."""

    input: int
    cached: int = 0
    written: int = 0
    hour_writes: int = 0
    """The part of `written` that is cached for an hour."""


class Cache:
    def __init__(self, min_tokens: int | None) -> None:
        self._min_tokens = min_tokens
        self._entries: dict[str, tuple[float, int]] = {}
        """Each entry's time of last use, and its lifetime."""

    def bill(self, wire: Wire, body: Json, blocks: Sequence[Block], now: float) -> PromptUsage:
        self._entries = {key: entry for key, entry in self._entries.items() if sum(entry) > now}
        keys = _keys(wire, body, blocks)
        sizes = [0, *accumulate(block.tokens for block in blocks)]
        markers = {end: block.marker for end, block in enumerate(blocks, 1) if block.marker}
        if marker := marker_of(body):
            markers[len(blocks)] = marker
        automatic = wire == "responses" or (wire == "chat" and not markers)
        if automatic:
            seen = set(range(len(keys)))
            options = body.get("prompt_cache_options", {})
            if wire == "chat":
                markers = dict.fromkeys(seen, "5m")
            elif options.get("mode") != "explicit":
                markers[len(without_trailing_instructions(blocks))] = options.get("ttl", "30m")
        else:
            seen = {end for start in markers for end in _lookback_positions(blocks, start)}

        hit = max((end for end in seen if keys[end] in self._entries), default=0)
        if hit:
            self._entries[keys[hit]] = (now, self._entries[keys[hit]][1])
        least = models.min_cached(body["model"]) if self._min_tokens is None else self._min_tokens
        kept = {end: ttl for end, ttl in markers.items() if sizes[end] >= least}
        self._entries |= {keys[end]: (now, LIFETIMES[ttl]) for end, ttl in kept.items()}
        cached = sizes[hit]
        if automatic and wire == "chat":
            return PromptUsage(sizes[-1] - cached, cached)
        written = sizes[max([hit, *kept])] - cached
        hour_writes = sizes[max([hit, *(end for end in kept if kept[end] == "1h")])] - cached
        return PromptUsage(sizes[-1] - cached - written, cached, written, hour_writes)


def _keys(wire: Wire, body: Json, blocks: Sequence[Block]) -> list[str]:
    """Return a cache key per prefix. Some options invalidate the history, but not tools or instructions."""
    scope = json.dumps([wire, *map(body.get, _SCOPE)])
    options = json.dumps([body.get(name) for name in _MESSAGE_OPTIONS[wire != "messages" :]])
    in_history = [False, *(block.role != "system" for block in blocks)]
    return [
        scope + options * inside + digest for inside, digest in zip(in_history, digests(blocks), strict=True)
    ]


def _lookback_positions(blocks: Sequence[Block], end: int) -> Iterator[int]:
    """Yield the prefixes that a marker at `end` can hit. Consecutive calls, or results, count as one."""
    positions = 0
    while end and positions < LOOK_BACK:
        yield end
        end -= 1
        kind = blocks[end].kind
        positions += not (kind in ("call", "result") and end and blocks[end - 1].kind == kind)
