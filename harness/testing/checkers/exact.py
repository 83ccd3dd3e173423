"""Judges requests and results by the specification in `harness.testing.spec`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from attrs import astuple, evolve, fields

from harness.core.fold import apply_commit
from harness.core.results import PendingCall, PendingWait, Result, result_of
from harness.core.state import State
from harness.records import log
from harness.records.content import Image, Text, ToolCall
from harness.records.inputs import Input
from harness.records.requests import Request, ResultItem
from harness.testing.checkers import observations as saw
from harness.testing.checkers.evidence import Evidence
from harness.testing.spec import results
from harness.testing.spec.session import Session


def exact_requests(evidence: Evidence) -> Iterator[str]:
    """Each request is the one that the specification gives for its turn, and its body says the same."""
    if error := evidence.specified_error:
        yield f"the specification cannot read the log: {type(error).__name__}: {error}"
        return
    replayed = {each.seq: each for each in evidence.replayed_requests}
    specified: dict[int, Request] = {}
    agreed, prefix = 0, None
    for session, record in Session().follow(evidence.commits):
        agreed = agreed if session.conversation.sent and not evidence.builder else 0
        if isinstance(record, log.Turn) and (own := replayed.get(session.seq)):
            wanted, start = session.request(record, evidence.build), agreed if own.prefix is prefix else 0
            got = evolve(own.head, items=tuple(own.prefix[start : own.size]))
            if problem := _difference(got, evolve(wanted, items=wanted.items[start:]), start):
                yield f"the replay of turn {record.id} {problem}"
                break
            if not record.summarise:
                agreed, prefix = own.size, own.prefix
            if evidence.observations:
                specified[session.seq] = wanted
    yield from _as_received(evidence, specified)


def _as_received(evidence: Evidence, specified: dict[int, Request]) -> Iterator[str]:
    """A request may still leave while the commit that ends its turn is being stored, and no later."""
    current: defaultdict[int, list[Request]] = defaultdict(list)
    latest: dict[int, Request | None] = {}
    regular = [(seq, request) for seq, request in specified.items() if request.purpose == "regular"]
    stored_at: dict[int, float] = {}
    for each in evidence.observations:
        if each.at > stored_at.get(each.life, each.at):
            del stored_at[each.life]
            current[each.life] = list(filter(None, [latest.get(each.life)]))
        if isinstance(each, saw.Committed):
            stored_at[each.life] = each.at
        elif isinstance(each, saw.Offered):
            stored_at.pop(each.life, None)
            for seq, record in enumerate(each.commit.records, each.commit.seq):
                if isinstance(record, log.ModelResponse):
                    latest[each.life] = None
                elif isinstance(record, log.Turn) and (request := specified.get(seq)):
                    latest[each.life] = request
                    current[each.life].append(request)
        elif isinstance(each, saw.Asked) and len(specified) == len(evidence.logged(log.Turn)):
            allowed = current[each.life]
            if each.request.purpose == "refresh":
                allowed = [
                    evolve(r, purpose="refresh")
                    for r in [r for seq, r in regular if seq <= each.on_disk][-2:]
                ]
            what = f"the {each.request.purpose} request sent at {each.at:g} s"
            if each.request not in allowed:
                yield f"{what} {_difference(each.request, allowed[-1]) if allowed else 'belongs to no turn'}"
            elif problem := _wire_problem(each):
                yield f"the {each.wire} body of {what} {problem}"


def _difference(got: Request, wanted: Request, start: int = 0) -> str | None:
    for name in (each.name for each in fields(Request) if each.name != "items"):
        if getattr(got, name) != getattr(wanted, name):
            return f"has the {name} {getattr(got, name)!r:.200}, not {getattr(wanted, name)!r:.200}"
    for index, (item, specified) in enumerate(zip(got.items, wanted.items, strict=False), start):
        if item != specified:
            return f"has as item {index} {item!r:.400}, not {specified!r:.400}"
    sizes = start + len(got.items), start + len(wanted.items)
    return f"has {sizes[0]} items, not {sizes[1]}" if sizes[0] != sizes[1] else None


def _wire_problem(asked: saw.Asked) -> str | None:
    """The body is read by the test server's code, which shares none with the encoders."""
    request, blocks = asked.request, asked.blocks
    parts = [part for item in request.items for part in item.content]
    wanted: dict[str, list[str]] = {
        "tool": [tool.name for tool in request.tools],
        "call": [part.wire_id + part.name for part in parts if isinstance(part, ToolCall)],
        "result": [item.wire_id for item in request.items if isinstance(item, ResultItem)],
    }
    for kind, names in wanted.items():
        if (sent := [block.id + block.name for block in blocks if block.kind == kind]) != names:
            return f"has the {kind}s {sent}, not {names}"
    if sum(block.images for block in blocks) != sum(isinstance(part, Image) for part in parts):
        return "has another number of images"
    if request.instructions not in "".join(block.text for block in blocks if block.role == "system"):
        return "lacks the instructions"
    said, position = "\n".join(block.text for block in blocks if block.role != "system"), 0
    for text in (part.text.strip() for part in parts if isinstance(part, Text)):
        if (position := said.find(text, position)) < 0:
            return f"lacks {text!r:.80}, or has it out of order"
        position += len(text)
    return None


def exact_results(evidence: Evidence) -> Iterator[str]:
    """Each result, exported conversation and fork is what the specification makes of the log."""
    if evidence.specified_error:
        return
    shown: defaultdict[int, list[saw.Rested | saw.Shown]] = defaultdict(list)
    for each in evidence.observations:
        if isinstance(each, saw.Rested | saw.Shown):
            shown[each.result.seq].append(each)
    resting: set[str] = {"done"}
    for session, record in Session().follow(evidence.commits):
        if isinstance(record, log.Closed):
            resting = {"failed" if record.reason == "parked" else record.reason}
        elif (
            not isinstance(record, log.Created | log.Setup)
            and getattr(record, "id", "") != f"{session.nonce}-{session.seq}"
        ):
            resting = (
                set()
            )  # Until then, a session that was not resumed shows the status that it closed with.
        for each in shown.get(session.seq, ()):
            yield from _wrong_fields(evidence, session, each.result, resting, getattr(each, "input_id", None))
    if not evidence.observations and evidence.commits and not evidence.replay_error:
        state = State()
        for commit in evidence.commits:
            apply_commit(state, commit)
        yield from _wrong_fields(
            evidence, session, result_of(evidence.session, state, "working"), {"working"}, None
        )
    records = [record for _, record in evidence.records]
    for export in evidence.seen(saw.Exported):
        if export.messages != results.messages(records[: export.seq]):
            yield f"the conversation of the first {export.seq} records is exported wrongly"
    for seq, fork in evidence.logged(log.Fork)[-1:]:
        if parent := evidence.others.get(fork.parent):
            # The parent may have gone on since the copy was made.
            ends = (commit.last_seq for commit in reversed(parent.commits))
            copies = (list(results.forked((r for _, r in parent.records[:end]), fork)) for end in ends)
            if records[: seq + 1] not in copies:
                yield f"it is no fork of {fork.parent} at turn {fork.turn}"


def _wrong_fields(
    evidence: Evidence, session: Session, result: Result, resting: set[str], message: str | None
) -> Iterator[str]:
    allowed = results.statuses(session) | resting
    for_message: dict[str, Any] = {}
    if message not in (None, session.task.id):
        if sum(each.id == message for _, each in evidence.logged(Input)) > 1:
            return  # `input_once` reports this.
        agents = [each for each in evidence.surroundings if isinstance(each, saw.Configured)]
        problem = agents[-1].answer_problem
        so_far = [commit for commit in evidence.commits if commit.seq <= session.seq]
        for_message = results.earlier_result(
            so_far, str(message), lambda text: not (problem and problem(text))
        )
    status = result.status if result.status in allowed else min(allowed)
    for name, wanted in (results.result(session, status) | for_message).items():
        if (got := _plain(getattr(result, name))) != wanted:
            whose = f" for {message}" * bool(message)
            yield f"record {session.seq}: the result{whose} has the {name} {got!r:.300}, not {wanted!r:.300}"
    if result.session_id != evidence.session:
        yield f"record {session.seq}: the result names the session {result.session_id}"


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [astuple(each) if isinstance(each, PendingCall | PendingWait) else each for each in value]
    return value
