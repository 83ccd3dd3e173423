"""The guarantees about what the model is told, and when.

A text is identified by its first bytes, since only those are sure to survive a repair that clips it.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, takewhile

from harness.records.content import Text, ToolCall, text_of
from harness.records.inputs import Completion, Input, Message
from harness.records.log import Closed, Halt, Record, ToolCallStatus, Turn, Waiting
from harness.records.operations import Operation, Transition
from harness.records.requests import AssistantItem, Item, ResultItem, UserItem
from harness.testing.checkers.evidence import ENDINGS, Evidence
from harness.testing.checkers.observations import Acknowledged, Effect, Finished, Rested, Stuck
from harness.testing.checkers.subagents import given_up
from harness.testing.checkers.waits import waits_end_once

_LATE = re.compile(r'<tool_output call="([^"]+)"')
_CHANGED = re.compile(r"\AThe arguments were changed.*\s*")
"""A result that had to be clipped has this note and its text in one part."""
_CLIPPED_EARLY = re.compile(r"The arguments were changed.*\n(?:(.{0,32})\n)?\[\d+ bytes left out\]")
"""The note can leave room for less than the text's first bytes."""
_OURS = (b"<tool_output", b"[harness]", b"[image removed")


def heads(content: Iterable[object]) -> list[bytes]:
    return [part.text[:32].encode()[:32] for part in content if isinstance(part, Text)]


def input_once(evidence: Evidence) -> Iterator[str]:
    inputs = evidence.logged(Input)
    for input_id, count in Counter(record.id for _, record in inputs).items():
        if count > 1:
            yield f"input {input_id} is logged {count} times"

    def said(record: Record) -> list[bytes]:
        if isinstance(record, Input) and isinstance(record.payload, Message):
            return [head for head in heads(record.payload.content) if not head.startswith(_OURS)]
        return []

    def shown(items: list[Item]) -> Iterator[tuple[int, bytes]]:
        for index, item in enumerate(items):
            if isinstance(item, UserItem):
                yield from ((index, head) for head in heads(item.content))

    past = [each for _, item in inputs if isinstance(item.payload, Message) for each in item.payload.history]
    imported = (head for each in past if each.role in ("user", "system") for head in heads(each.content))
    yield from _told_once(evidence, "the message", said, shown, imported)

    logged = {record.id: seq for seq, record in inputs}
    completions = {record.id for _, record in inputs if isinstance(record.payload, Completion)}
    firsts = [ack for ack in evidence.seen(Acknowledged) if ack.new and ack.input_id in logged]
    for one, other in combinations(sorted(firsts, key=lambda ack: ack.sent_at), 2):
        if one.input_id == other.input_id:
            yield f"input {one.input_id} was acknowledged as new twice"
        elif (
            one.input_id in completions or one.life != other.life
        ):  # It joins the queue only once its hook has run.
            continue
        elif one.sent_at < other.sent_at and logged[one.input_id] > logged[other.input_id]:
            yield f"input {other.input_id} overtook input {one.input_id}"


def result_once(evidence: Evidence) -> Iterator[str]:
    statuses = [record for _, record in evidence.logged(ToolCallStatus)]
    results = Counter(each.call for each in statuses if each.status in ENDINGS)
    ended = [move.id for _, move in evidence.logged(Transition) if move.status in ENDINGS]
    for call in dict.fromkeys([*results, *ended]):
        if results[call] != 1:
            yield f"call {call} ended, and has {results[call]} results"

    placeholders = {each.call: heads(each.content) for each in statuses if each.status == "running"}
    messages = {
        head
        for _, record in evidence.logged(Input)
        if isinstance(record.payload, Message)
        for head in heads(record.payload.content)
    }

    def said(record: Record) -> list[bytes]:
        return (
            [record.call.encode()] if isinstance(record, ToolCallStatus) and record.status in ENDINGS else []
        )

    def shown(items: list[Item]) -> Iterator[tuple[int, bytes]]:
        calls: dict[str, str] = {}
        for index, item in enumerate(items):
            match item:
                case AssistantItem():
                    calls = {part.wire_id: part.id for part in item.content if isinstance(part, ToolCall)}
                case ResultItem(wire_id=wire_id) if wire_id in calls:
                    if heads(item.content) != placeholders.get(calls[wire_id]):
                        yield index, calls[wire_id].encode()
                case UserItem(content=(Text(text=text), *_)) if late := _LATE.match(text):
                    if heads(item.content)[0] not in messages:
                        yield index, late[1].encode()

    yield from _told_once(evidence, "the result of", said, shown)
    yield from waits_end_once(evidence)
    yield from _true_results(evidence, {each.call: each for each in statuses if each.status in ENDINGS})


def _true_results(evidence: Evidence, results: dict[str, ToolCallStatus]) -> Iterator[str]:
    if not evidence.observations:
        return
    finished = {each.operation.id: each for each in evidence.seen(Finished)}
    waited = {each.call for _, each in evidence.logged(Waiting)}
    waited |= {
        each.payload.call for _, each in evidence.logged(Input) if isinstance(each.payload, Completion)
    }
    commands = {each.operation.id for each in evidence.seen(Effect) if each.operation.type == "command"}
    for operation in (each for _, each in evidence.logged(Operation) if each.id not in waited):
        if not (result := results.get(operation.id)):
            continue
        work = finished.get(operation.id)
        claims_an_end = result.status == "completed" or (operation.id in commands and _failed_itself(result))
        if work and (claims_an_end or (work.kept and not _unreached_at_a_limit(evidence, result))):
            texts = (_CHANGED.sub("", part.text) for part in result.content if isinstance(part, Text))
            own = heads(Text(text) for text in texts if text)
            given = [head for head in heads(work.outcome.content) if head.strip()] or [b"(no output)"]
            if early := _CLIPPED_EARLY.match(text_of(result.content)):
                own = heads([Text(early[1] or "")])
                given = [given[0][: len(own[0])]]
            if (result.status, own[:1]) != (work.outcome.status, given[:1]):
                yield f"call {operation.id} was {work.outcome.status}, and the log holds another result"
        elif claims_an_end and not operation.type.startswith(("agent:", "harness:")):
            yield f"call {operation.id} is logged as {result.status}, and never finished"


def _unreached_at_a_limit(evidence: Evidence, result: ToolCallStatus) -> bool:
    """A session at a limit does not park for a worker that is away, so the worker's result is not read."""
    if not (result.unknown and "could not be confirmed" in text_of(result.content)):
        return False
    earlier = takewhile(lambda each: each is not result, (record for _, record in evidence.records))
    return [each.status for each in earlier if isinstance(each, Halt)][-1:] == ["limit_reached"]


def _failed_itself(result: ToolCallStatus) -> bool:
    return (
        result.status == "failed" and not result.unknown and "Timed out after" not in text_of(result.content)
    )


def _told_once(
    evidence: Evidence,
    what: str,
    said: Callable[[Record], list[bytes]],
    shown: Callable[[list[Item]], Iterator[tuple[int, bytes]]],
    imported: Iterable[bytes] = (),
) -> Iterator[str]:
    """No request shows a thing more often than it was said, or lacks one that is undelivered."""
    most = Counter(key for _, record in evidence.records for key in said(record))
    most.update(imported)
    by_seq = {replayed.seq: replayed for replayed in evidence.replayed_requests}
    places: dict[int, dict[bytes, list[int]]] = {}
    for seq, _, news in evidence.with_news():
        if not (replayed := by_seq.get(seq)):
            continue
        if id(replayed.prefix) not in places:
            found = places[id(replayed.prefix)] = defaultdict[bytes, list[int]](list)
            for index, key in shown(replayed.prefix):
                found[key].append(index)
            for key, indexes in found.items():
                if len(indexes) > most[key] > 0:
                    name = key.decode(errors="ignore")
                    yield f"from turn {replayed.turn.id} on, {what} {name!r} comes {len(indexes)} times"
        due = Counter(key for record in news for key in said(record) if not replayed.turn.summarise)
        for key, count in due.items():
            if bisect_left(places[id(replayed.prefix)][key], replayed.size) < count:
                yield f"turn {replayed.turn.id} lacks {what} {key.decode(errors='ignore')!r}, which is due"


def no_idle_turn(evidence: Evidence) -> Iterator[str]:
    for seq, record, news in evidence.with_news():
        if isinstance(record, Turn) and not record.summarise and not news:
            yield f"record {seq}: turn {record.id} carries no news"


def progress(evidence: Evidence) -> Iterator[str]:
    for stuck in evidence.seen(Stuck):
        yield stuck.why
    idle = {each.result.seq for each in evidence.seen(Rested) if each.result.status == "done"}
    calls: set[str] = set()
    for seq, record, news in evidence.with_news():
        if isinstance(record, ToolCallStatus):
            (calls.discard if record.status in ENDINGS else calls.add)(record.call)
        if (seq in idle or record == Closed("done")) and (news or calls):
            yield f"record {seq}: done, with {len(news)} news undelivered and {len(calls)} calls open"
    if not evidence.unfinished and evidence.records and not given_up(evidence):
        # A subagent that gave up keeps its queued calls, since nobody opens it again.
        last = {move.id: move.status for _, move in evidence.logged(Transition)}
        gave_up = record in (Closed("failed"), Closed("limit_reached"))
        if not isinstance(record, Closed) or any(call in last or not gave_up for call in calls):
            yield "it never came to rest"
