"""What callers get from a log: a `Result`, the answer to one message, the conversation, and a fork."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from harness.records import log
from harness.records.content import Opaque, Text, ToolCall, text_of
from harness.records.inputs import Input, Message
from harness.records.messages import ChatMessage
from harness.records.operations import Operation, Transition
from harness.testing.spec import wording
from harness.testing.spec.conversation import is_blank
from harness.testing.spec.session import Session
from harness.testing.spec.work import Call


def statuses(session: Session) -> set[str]:
    """The status of an open session. There are two where it depends on whether a call is within reach."""
    calls = session.calls.values()
    running = [call for call in calls if call.running]
    held = [call for call in running if not call.orphaned]
    canceling = [call for call in running if call.status == "canceling"]
    match session.phase:
        case "stopping" | "stopped":
            if canceling:
                return {"working"}
            return {"stopped", "working"} if any(call.is_subagent for call in held) else {"stopped"}
        case "limit_reached":
            return {"working" if running else "limit_reached"}
        case "failed" | "parked":
            if session.turn or any(call.recovery == "report" for call in held):
                return {"working"}
            unsafe = canceling or any(call.recovery == "repeat" for call in held)
            return {"failed", "working"} if unsafe else {"failed"}
    if session.turn or session.news or running or any(call.checking or call.completion for call in calls):
        return {"working"}
    if any(call.unapproved for call in calls):
        return {"needs_approval"}
    if any(call.wait for call in calls):
        return {"waiting"}
    answered = (session.task.whole and not session.task.unjudged) or not session.task.id
    return {"done" if answered and not calls else "working"}


def result(session: Session, status: str) -> dict[str, Any]:
    """The fields of a `Result`. A call is given as its id, tool, arguments and start."""
    calls, task = session.calls.values(), session.task
    approvals = []
    for call in calls:
        approvals += _listed([call] * (call.unapproved and not call.started))
        approvals += [
            (f"{call.id}.{each.id}", each.tool, each.arguments, None) for each in call.inner.values()
        ]
    unfinished = _listed(call for call in calls if not call.idle or (call.unapproved and call.started))
    return {
        "status": status,
        "text": task.text,
        "earlier_text": task.earlier[:],
        "reason": session.halt if status in ("failed", "limit_reached") else "",
        "approvals": approvals,
        "running": [] if status == "stopped" else unfinished,
        "cut": _listed(task.cut) + (unfinished if status == "stopped" else []),
        "unknown": _listed(task.unknown),
        "servers": _listed(session.servers.values()),
        "waiting": [
            (call.id, call.tool, call.operation.key, call.wait.what, call.wait.until)
            for call in calls
            if call.wait and call.operation
        ],
        "usage": session.bill.usage,
        "cost": session.bill.cost,
        "unreported": session.bill.unreported,
        "message_usage": session.bills[task.id].usage,
        "message_cost": session.bills[task.id].cost,
        "turns": session.replies,
        "seconds": round(session.seconds, 3),
        "seq": session.seq,
    }


def _listed(calls: Iterable[Call]) -> list[tuple[object, ...]]:
    return [(call.id, call.tool, call.arguments, call.started_at) for call in calls]


def earlier_result(
    commits: Sequence[log.Commit], message: str, fits: Callable[[str], bool]
) -> dict[str, Any]:
    """The fields in which the result of an earlier message differs from the session's.

    Its answer is the last whole reply before the model is shown a later message or, if there is none, the
    first after that. A reply is not whole while a call made since the message has an unread result.
    """
    session, own = Session(), None
    answer = candidate = None
    begun = shown = later = later_shown = rejected = unread = over = False
    cut_text, calls = "", set[str]()
    for commit in commits:
        for record in commit.records:
            match record if begun and not over else None:
                case log.Notice(reason="interrupted"):
                    own, over = own or result(session, "working"), True
                case Input(payload=Message()):
                    own = own or result(session, "working")
                    later, over = shown, session.phase == "stopped"
                case log.Turn(summarise=None):
                    shown, later_shown, unread = True, later_shown or later, False
                    over = later_shown and (answer is not None or rejected)
                case log.ToolCallStatus(call=call, final=True) if call in calls:
                    calls, unread = calls - {call}, True
                case log.AnswerAccepted() if candidate is not None:
                    answer, rejected, over = candidate, False, later_shown
                case log.ModelResponse(answered=True, content=content, stop=stop):
                    if shown and session.turn and not session.turn.summarise:
                        said, made = text_of(content), {p.id for p in content if isinstance(p, ToolCall)}
                        text, calls = cut_text + said, calls | made
                        cut_text = text if stop == "length" and not made else ""
                        whole = stop == "end" and bool(said.strip()) and not calls and not unread
                        whole &= not (session.setup.tools and wording.is_call_as_text(said))
                        valid = text if whole and fits(text) else None
                        answer, candidate = (None, valid) if session.setup.validates else (valid, None)
                        rejected, over = whole and answer is None, later_shown and answer is not None
            session.read(record, commit.at)
            begun |= isinstance(record, Input) and record.id == message
    if own is None or (answer is None and not over):
        return {}
    return {name: own[name] for name in ("unknown", "cut", "earlier_text")} | {
        "status": "stopped" if answer is None else "done",
        "text": answer or "",
        "reason": "a later message came before this one was answered" * (answer is None),
        "approvals": [],
        "running": [],
        "message_usage": session.bills[message].usage,
        "message_cost": session.bills[message].cost,
    }


def messages(records: Sequence[log.Record]) -> list[ChatMessage]:
    """Each message where a turn first sent it, and each reply with the final results of its calls."""
    results = {each.call: each for each in records if isinstance(each, log.ToolCallStatus) and each.final}
    missing = (Text("No result: the call had not ended when this conversation was copied."),)
    regular = {each.id for each in records if isinstance(each, log.Turn) and not each.summarise}
    said: list[ChatMessage] = []
    unsent: list[ChatMessage] = []
    for record in records:
        match record:
            case Input(payload=Message() as message):
                said += message.history
                unsent.append(ChatMessage("user", message.content))
            case log.Turn(summarise=None):
                said, unsent = said + unsent, []
            case log.ModelResponse(answered=True) if record.turn in regular:
                parts = tuple(p for p in record.content if not isinstance(p, Opaque) and not is_blank(p))
                said += [ChatMessage("assistant", parts)] * bool(parts)
                for call in (part for part in parts if isinstance(part, ToolCall)):
                    end = results.get(call.id, log.ToolCallStatus(call.id, "failed", missing))
                    said.append(ChatMessage("tool", end.content, call.wire_id, end.status != "completed"))
    return said + unsent


def forked(records: Iterable[log.Record], fork: log.Fork, *, whole: bool = False) -> Iterator[log.Record]:
    """A fork's log: its parent's up to the chosen reply, and the results that came before the next turn.

    A `whole` fork takes every record. Operations and servers stay with the parent.
    """
    session, servers, replies = Session(), set[str](), 0
    for record in records:
        chosen = replies == fork.turn and not whole
        if chosen and isinstance(record, log.Turn):
            break
        if isinstance(record, log.ServerStatus) and record.status != "ended":
            servers.add(record.call)
        elif (isinstance(record, log.ToolCallStatus) and record.final) or not (
            chosen or isinstance(record, Operation | Transition)
        ):
            servers -= {record.call} if isinstance(record, log.ServerStatus) else set()
            before = session.replies
            session.read(record, 0)
            replies += session.replies > before
            yield record
    yield from [log.Closed("copied")] * bool(session.turn)
    stayed = f"No result: this session was forked from {fork.parent} while the call ran, and it stayed there."
    yield from (log.ToolCallStatus(call, "failed", (Text(stayed),)) for call in session.calls)
    for call in sorted(servers):
        yield log.ServerStatus(
            call, "ended", f"it stayed with {fork.parent}, from which this session was forked"
        )
    yield from (fork, log.Closed("copied"))
