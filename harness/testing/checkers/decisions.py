"""Judges every record of a simulated log by the rules of `harness.testing.spec.decisions`.

Each record must be the next of a rule that applies, and when time passes no rule may be left due. After a
first breach the session and the specification have parted, so only that one is reported.
"""

import json
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from attrs import define, evolve, field

from harness.actors.translation import translator
from harness.errors import ToolError
from harness.records import inputs, log
from harness.records.operations import Outcome, Work
from harness.records.requests import Failure, Reply, Request
from harness.records.text import JsonObject
from harness.testing.checkers import observations as saw
from harness.testing.checkers.causes import rules_for
from harness.testing.checkers.clock import Breached, Clock, Exchange
from harness.testing.checkers.evidence import Evidence
from harness.testing.checkers.openings import Opening, openings
from harness.testing.spec.decisions import closing, replies
from harness.testing.spec.decisions.given import Given, Records, Tool
from harness.testing.spec.decisions.memory import Memory


def true_replies(evidence: Evidence) -> Iterator[str]:
    """A logged reply is the provider's to that turn's request, and its bill is what was charged."""
    return _found(evidence, "true_replies")


def exact_decisions(evidence: Evidence) -> Iterator[str]:
    """Every record is one that the specification calls for."""
    return _found(evidence, "exact_decisions")


def on_time(evidence: Evidence) -> Iterator[str]:
    """Nothing that the specification calls for is late, and no retry, refresh or heartbeat is early."""
    return _found(evidence, "on_time")


def _found(evidence: Evidence, guarantee: str) -> Iterator[str]:
    breach = evidence.once(_first_breach)
    if breach and breach.guarantee == guarantee:
        yield breach.message


def _first_breach(evidence: Evidence) -> Breached | None:
    if evidence.specified_error or not evidence.surroundings:
        return None
    session, own = Memory(), evidence.inherited + bool(evidence.inherited)
    for _ in session.follow(commit for commit in evidence.commits if commit.seq <= own):
        pass
    try:
        for opening in openings(evidence.session, evidence.commits, evidence.surroundings):
            first = next(opening.offered, None)
            if first and first.commit.seq != session.seq + 1:
                return None  # `append_only` reports this.
            if first and opening.configured:
                _Judge.of(evidence, session, opening, opening.configured, first).run()
            else:
                for _ in session.follow(each.commit for each in opening.offered):
                    pass
    except Breached as breach:
        return Breached(breach.guarantee, f"after record {session.seq}: {breach.message}")
    return None


@define
class _Judge:
    evidence: Evidence
    opening: Opening
    agent: saw.Configured
    given: Given
    clock: Clock
    outcomes: dict[str, Outcome] = field(factory=dict)
    request: Request | None = None
    """That of the turn in flight."""
    heard: bool = False
    """Whether the provider's latest attempt belongs to that turn, or to a refresh."""
    opened: bool = False

    @classmethod
    def of(
        cls, evidence: Evidence, session: Memory, opening: Opening, agent: saw.Configured, first: saw.Offered
    ) -> "_Judge":
        records = first.commit.records
        only_stops = any(isinstance(getattr(each, "payload", None), inputs.HardStop) for each in records)
        in_subagent = bool(session.parent if session.seq else getattr(records[0], "parent", ""))
        translators = {name: translator(tool, None) for name, tool in agent.tools.items()}
        given = Given(
            session=session,
            session_id=evidence.session,
            settings=agent.settings,
            models={} if only_stops and not opening.watched else agent.models,
            fallbacks=agent.fallbacks,
            tools={
                name: Tool(partial(_translated, each.translate), each.type, each.version, each.recovery)
                for name, each in translators.items()
            },
            answer_problem=None if in_subagent else agent.answer_problem,
            own_wake_policy=agent.own_wake_policy,
            own_builder=evidence.builder is not None,
            staying=True if opening.watched and agent.alone and not in_subagent else None,
        )
        return cls(evidence, opening, agent, given, Clock.of(given, opening, agent, first))

    def run(self) -> None:
        given, clock, events = self.given, self.clock, self.opening.events
        steps = (
            n for n, each in enumerate(events) if isinstance(each, saw.Remark) and "caller does" in each.text
        )
        last_step = max(steps, default=-1)
        for index, event in enumerate(events):
            if index > last_step or given.session.phase in ("stopping", "stopped"):
                last_step = -1
            given.attended = True if index < last_step else None
            match event:
                case saw.Offered(commit=commit):
                    clock.reach(event.at)
                    if any(
                        getattr(each, "payload", None) == inputs.StopWhenIdle() for each in commit.records
                    ):
                        last_step, given.attended = -1, None
                    self._commit(commit)
                case saw.Asked():
                    self._asked(event)
                case saw.Replied() if self.heard and clock.exchange:
                    clock.exchange.ends.append(event)
                case saw.Finished(kept=False):
                    self.outcomes[event.operation.id] = event.outcome
                case saw.Detaching():
                    clock.detaching(event)
        *_, last = self.opening.offered
        # A session that has closed keeps its lock until its subagents have closed too.
        if self.opening.whole and not isinstance(last.commit.records[-1], log.Closed):
            clock.reach(self.opening.ended)

    def _asked(self, asked: saw.Asked) -> None:
        session, clock = self.given.session, self.clock
        if asked.request.purpose == "refresh":
            self.heard = bool(session.cache.used_at) and not session.turn
            if self.heard:
                clock.refresh_sent(asked)
        else:
            self.heard = session.turn is not None and asked.request == self.request
            if self.heard:
                clock.attempt_sent(asked)

    def _commit(self, commit: log.Commit) -> None:
        given, session = self.given, self.given.session
        given.now, given.strict, given.ahead = commit.at, False, commit.records
        self.clock.commit_begins(commit)
        if not self.opened:
            self.opened = True
            self._follow(closing.open_log(given, self.agent.resumes if given.staying else None))
        while given.ahead:
            wanted = []
            for rule in chain(self._ends_request(), rules_for(given, self.outcomes)):
                if (first := next(rule, None)) and self._is_next(first):
                    self._follow(chain([first], rule))
                    break
                wanted += [first] * (type(first) is type(given.next))
            else:
                raise self._differs(wanted[0] if wanted else None)
        if (
            session.turn
            and self.clock.exchange
            and any(isinstance(each, log.Turn) for each in commit.records)
        ):
            self.clock.exchange.has_fallback = replies.successor(given) is not None

    def _ends_request(self) -> Iterator[Records]:
        given, exchange = self.given, self.clock.exchange
        if not exchange or not isinstance(given.next, log.CacheMiss | log.ModelResponse | log.Spend):
            return
        attempts: list[Reply | Failure] = [each.outcome for each in exchange.ends]
        logged = given.next.failure if isinstance(given.next, log.ModelResponse) else None
        unsent = logged and logged.message.startswith(("not asked", "the model raised"))
        if logged and (
            unsent or (self.agent.limited and logged.kind == "retryable" and logged not in attempts[-1:])
        ):
            attempts.append(logged)
        elif logged and attempts and attempts[-1] == logged:
            self.clock.gave_up()
        if attempts and given.session.turn:
            yield replies.ended(given, given.session.turn, attempts)
        elif attempts:
            sent_at = getattr(given.ahead[isinstance(given.next, log.CacheMiss)], "sent_at", None)
            yield replies.refreshed(given, attempts[-1], self.clock.sent_at(sent_at))

    def _is_next(self, expected: log.Record) -> bool:
        logged = self.given.next
        if (
            isinstance(expected, log.Turn)
            and isinstance(logged, log.Turn)
            and not self.given.session.all_replies
        ):
            expected = evolve(expected, appends_effort=logged.appends_effort)  # The model may be unknown yet.
        return expected == logged

    def _follow(self, rule: Records) -> None:
        given, session = self.given, self.given.session
        for record in rule:
            if not self._is_next(record):
                raise self._differs(record)
            record, given.ahead = given.ahead[0], given.ahead[1:]
            session.read(record, given.now)
            match record:
                case log.Turn():
                    self._check_setup(session.setup)
                    self.request, self.heard = session.request(record, self.evidence.build), False
                    self.clock.exchange = Exchange(ever_answered=session.quiet_since > 0)
                case log.ModelResponse() | log.Spend(purpose="refresh"):
                    self.clock.exchange, given.refreshing = None, False
                case inputs.Input(payload=inputs.Message()):
                    given.settled_at = -math.inf

    def _check_setup(self, setup: log.Setup) -> None:
        settings = self.agent.settings
        wanted = evolve(
            setup,
            effort=settings.effort,
            max_output_tokens=settings.max_output_tokens,
            cache_ttl=settings.cache_ttl,
        )
        if setup != wanted or self.agent.instructions not in setup.instructions or not setup.tools:
            raise Breached("exact_decisions", "a turn begins under a setup that is not the agent's")

    def _differs(self, expected: log.Record | None) -> Breached:
        logged = self.given.next
        is_reply = isinstance(logged, log.ModelResponse) and logged.stop != "interrupted"
        is_reply |= isinstance(logged, log.Spend) and isinstance(expected, log.Spend)
        says = f"the specification has {expected!r:.700}" if expected else "no rule calls for that"
        has = f"the log has {logged!r:.700}" if logged else "the commit ends"
        return Breached("true_replies" if is_reply else "exact_decisions", f"{has}, and {says}")


def _translated(translate: Callable[[JsonObject], Work], given: JsonObject) -> Work | str:
    try:
        work = translate(dict(given))
        json.dumps(dict(work.state))
    except ToolError as error:
        return str(error)
    except TypeError as error:
        return f"the tool's Work.state is not a JSON object ({error})."
    return work
