"""The guarantees about requests. The providers' rules are those of `harness.testing.server`."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from attrs import evolve, fields

from harness.core.fold import apply_commit
from harness.core.state import State
from harness.errors import ConfigError
from harness.llm import catalogue
from harness.records.content import Opaque
from harness.records.inputs import Configure, Input
from harness.records.log import Compaction, Fallback, Masking, RecallAdded, Repair, Setup
from harness.records.requests import AssistantItem
from harness.testing.checkers.evidence import Evidence, ReplayedRequest, extends_request
from harness.testing.checkers.observations import Asked, Left
from harness.testing.server.blocks import Wire
from harness.testing.server.rules import refusal

MODELS: dict[Wire, str] = {"responses": "openai/gpt-6.2-sol", "messages": "anthropic/any", "chat": "chat/any"}
"""GPT-6.2 is named because it has the strictest rules for the prefix."""
_WIRES = {name.partition("/")[0]: wire for wire, name in MODELS.items()}


@lru_cache(64)
def offline(name: str) -> catalogue.HttpModel:
    """A model of which only the encoder is used."""
    return catalogue.model(name, api_key="unused", base_url="http://offline.invalid/v1")


def turn_of(evidence: Evidence, asked: Asked) -> ReplayedRequest | None:
    """The first turn whose replayed request is the one that was sent, or that a refresh repeated."""
    sent = asked.request
    head = evolve(sent, items=(), purpose="regular" if sent.purpose == "refresh" else sent.purpose)
    for replayed in evidence.replayed_requests:
        same = replayed.size == len(sent.items) and replayed.head == head
        if same and tuple(replayed.prefix[: replayed.size]) == sent.items:
            return replayed
    return None


def replay_equal(evidence: Evidence) -> Iterator[str]:
    for sha256 in evidence.lost_blobs:
        yield f"the image {sha256[:12]} is not stored"
    if error := evidence.replay_error:
        yield f"the log cannot be replayed: {type(error).__name__}: {error}"
        return
    for asked in evidence.seen(Asked):
        if not (replayed := turn_of(evidence, asked)):
            yield f"no turn of the log gives the {asked.request.purpose} request sent at {asked.at:g} s"
            continue
        rebuilt = evolve(replayed.request, purpose=asked.request.purpose)
        if offline(asked.encoded_for).encoder().encode(rebuilt, evidence.blobs) != asked.body:
            yield f"turn {replayed.turn.id} is rebuilt with another body than was sent"
    state, commits = State(), iter(evidence.commits)
    for left in sorted(evidence.seen(Left), key=lambda each: each.state.seq):
        while state.seq < left.state.seq and (commit := next(commits, None)):
            apply_commit(state, commit)
        if differ := [f.name for f in fields(State) if getattr(state, f.name) != getattr(left.state, f.name)]:
            yield f"at record {left.state.seq}, the replayed state differs in {', '.join(differ)}"


def stable_prefix(evidence: Evidence) -> Iterator[str]:
    by_seq = {replayed.seq: replayed for replayed in evidence.replayed_requests}
    excused, size = False, 0
    for seq, record in evidence.records:
        match record:
            case Compaction() | Fallback() | Masking() | RecallAdded() | Repair() | Setup():
                excused = True
            case Input(payload=Configure(model=str())):
                excused = True
        if not (replayed := by_seq.get(seq)):
            continue
        plan, turn = replayed.turn.summarise, replayed.turn.id
        shrunk = plan is not None and (plan.start > 1 or plan.end < size)
        if not (replayed.extends or shrunk):
            if not excused:
                yield f"turn {turn} does not extend the turn before it, and nothing logged explains that"
            elif _holds_signed_reasoning(replayed):
                yield f"turn {turn} starts a new prefix, and keeps reasoning that was signed for the old one"
        if not plan:
            excused, size = False, replayed.size

    last = None
    for asked in evidence.seen(Asked):
        extends = last is not None and extends_request(asked.request, last.request)
        if last and extends and asked.blocks[: len(last.blocks)] != last.blocks:
            yield f"the {asked.wire} body sent at {asked.at:g} s does not extend the one before it"
        if asked.request.purpose == "regular":
            last = asked


def _holds_signed_reasoning(replayed: ReplayedRequest) -> bool:
    parts = (part for item in replayed.prefix[: replayed.size] for part in item.content)
    return any(isinstance(part, Opaque) and part.signed for part in parts)


def valid_request(evidence: Evidence) -> Iterator[str]:
    for asked in evidence.seen(Asked):
        if refused := refusal(asked.wire, asked.parsed):
            yield f"{asked.wire} refuses the request sent at {asked.at:g} s: {refused.message}"
    for replayed in evidence.replayed_requests:
        if not replayed.size or isinstance(replayed.prefix[replayed.size - 1], AssistantItem):
            yield f"turn {replayed.turn.id} does not end in a message or a result"
    # Whatever else is wrong with a request is also wrong with the longest one that extends it.
    for replayed in {id(replayed.prefix): replayed for replayed in evidence.replayed_requests}.values():
        request = replayed.request
        for wire, name in _judges(request.model).items():
            body = offline(name).encoder().encode(request, defaultdict(lambda: b"%PDF-"))
            if refused := refusal(wire, json.loads(body), signatures=False):
                yield f"{wire} would refuse turn {replayed.turn.id}: {refused.message}"


def _judges(model: str) -> dict[Wire, str]:
    """One model for each protocol. The logged one is among them, since only it is sent its reasoning."""
    with suppress(ConfigError, KeyError):
        return MODELS | {_WIRES[model.partition("/")[0]]: offline(model).name}
    return MODELS
