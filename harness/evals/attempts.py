"""Runs or resumes a trial's session, and reads from its log how it ended."""

import re
from collections import Counter
from contextlib import aclosing, suppress
from typing import Literal

import trio
from attrs import define, evolve, field

from harness.cli.show.page import page
from harness.cli.show.transcript import Transcript
from harness.core.results import Result
from harness.errors import InputError, ModelError, ServiceUnavailable, SessionNotFound
from harness.evals.contenders import Contender, store_in
from harness.evals.folders import write_atomically
from harness.evals.scripts import Room
from harness.evals.tasks import Task
from harness.evals.trials import Attempt, Outcome
from harness.logs.events import EventStream
from harness.protocols import Store
from harness.records.content import ToolCall
from harness.records.log import Halt, ModelResponse, Setup
from harness.session import Session
from harness.util.exceptions import ungrouped

SESSION, TIMELINE = "trial", "timeline.html"
_DENIAL = "Nobody is here to approve this. Do without it."
_POLICY = re.compile(r"(?i)content.(filter|policy|management policy)|usage polic")
_STOPS: dict[str, Outcome] = {"refusal": "refused", "length": "limit"}
_OUTAGE_SHARE = 0.1
"""A time limit counts as an outage if retries of the provider took this share of it."""


@define
class _Log:
    """What a trial needs to know of its session's log."""

    transcript: Transcript
    counts: Counter[str] = field(factory=Counter)
    system_prompt: str | None = None
    halt: Halt | None = None
    reply: ModelResponse | None = None

    @classmethod
    async def read(cls, store: Store, title: str) -> "_Log":
        log = cls(Transcript(title))
        with suppress(SessionNotFound):
            async with aclosing(store.read(SESSION)) as commits:
                async for commit in commits:
                    log.transcript.add(commit)
                    for record in commit.records:
                        log.counts[record.tag] += 1
                        match record:
                            case Setup():
                                log.system_prompt = record.instructions
                            case Halt():
                                log.halt = record
                            case ModelResponse(content=parts):
                                log.reply = record
                                calls = (part.name for part in parts if isinstance(part, ToolCall))
                                log.counts["recall"] += sum(name.rstrip("_") == "Recall" for name in calls)
        return log

    @property
    def failure(self) -> Outcome:
        """Whose fault it is that the session failed."""
        if (self.halt and self.halt.outage) or not self.reply:
            return "outage"
        if not (failure := self.reply.failure):
            return _STOPS.get(self.reply.stop, "failed")
        if failure.kind == "overflow":
            return "limit"
        # Otherwise the provider turned the request down, as for a wrong key or an empty account.
        return "refused" if _POLICY.search(failure.message) else "outage"


@define
class _Retries:
    """Adds up the time from the start of each failed try of a request to the start of the next."""

    seconds: float = 0.0

    async def follow(self, events: EventStream) -> None:
        since, retrying = trio.current_time(), False
        async for event in events:
            now = trio.current_time()
            if event.type == "turn":
                since, retrying = now, False
            elif event.type == "text_reset" and event.text:
                self.seconds, since, retrying = self.seconds + now - since, now, True
            elif event.type == "model_response":
                stop = event.record.stop
                self.seconds += (now - since) * (stop == "failed" or (retrying and stop == "interrupted"))


async def attempt(task: Task, contender: Contender, room: Room, earlier: Attempt | None) -> Attempt:
    """Take the session to its end. `earlier` is the outage that it last ended in, if any."""
    store, retries, lost = store_in(room.folder), _Retries(), earlier.lost if earlier else 0.0
    title = f"{task.name} #{room.folder.path.name}, {contender.name}"
    log = await _Log.read(store, title)
    await trio.to_thread.run_sync(room.prepare)
    # The prompt stays as it was logged, since the model may have changed the files that it was made from.
    agent = contender.agent(room, store, lost, log.system_prompt)
    session: Session | None = None
    ending: Outcome | Literal["answered"] | None = None
    try:
        with ungrouped():
            async with (
                trio.open_nursery() as nursery,
                agent.open(SESSION, deps=contender.deps, resume=False) as session,
            ):
                nursery.start_soon(retries.follow, session.events(session.snapshot.seq))
                if not await session.send(task.instruction, input_id="task"):
                    status = session.snapshot.status
                    cut_off = status == "failed" and log.failure == "outage"
                    if cut_off or status == "stopped" or (status == "limit_reached" and earlier):
                        await session.resume()
                await _work(session)
    except InputError as error:
        ending, reason = "limit", str(error)
    except ServiceUnavailable as error:
        ending, reason = "outage", str(error)
    except ModelError:
        pass  # The log says more.
    if not session:
        return evolve(earlier or Attempt(ending="outage"), reason=reason)
    log, result = await _Log.read(store, title), session.snapshot
    if not ending:
        ending, reason = _ending(result, log, agent.config.settings.max_time or 0, retries.seconds)
    if log.counts:
        html = page(log.transcript, {}).encode()
        await trio.to_thread.run_sync(write_atomically, room.folder.path / TIMELINE, html)
    return Attempt(
        ending=ending,
        reason=reason,
        answer=result.text,
        cost=result.cost,
        tokens=result.usage.total,
        turns=result.turns,
        seconds=round(max(0, result.seconds - lost - retries.seconds), 3),
        lost=lost + retries.seconds,
        summaries=log.counts["compaction"],
        maskings=log.counts["masking"],
        recalls=log.counts["recall"],
    )


async def _work(session: Session) -> None:
    while (result := await session.wait()).status in ("needs_approval", "waiting"):
        for call in result.approvals:
            await session.deny(call.id, _DENIAL)
        for wait in () if result.approvals else result.waiting:
            await session.cancel(wait.id)


def _ending(
    result: Result, log: _Log, max_time: float, lost: float
) -> tuple[Outcome | Literal["answered"], str]:
    match result.status:
        case "done":
            return "answered", ""
        case "limit_reached" if result.seconds >= max_time - 0.01 and lost > _OUTAGE_SHARE * max_time:
            return "outage", f"time ran out after {lost:.0f} seconds of retrying the provider"
        case "limit_reached":
            return "limit", result.reason
        case "failed":
            return log.failure, result.reason
        case _:
            return "outage", f"the session was {result.status} from outside"
