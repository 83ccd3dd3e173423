"""One session, as the core and the specification each have it. Every step of the core is checked."""

import math
from operator import attrgetter

from attrs import astuple, evolve

from harness.core import step as core
from harness.core.machine import Machine
from harness.core.state import State
from harness.errors import ToolError
from harness.records import inputs, log
from harness.records.operations import SERVER_SUFFIX, Site, Transition
from harness.testing.checkers.causes import INITIATIVES
from harness.testing.spec import arguments, results
from harness.testing.spec.decisions import cache, calls, closing, replies, turns
from harness.testing.spec.decisions.given import Given, Tool
from harness.testing.spec.decisions.memory import Memory
from harness.testing.spec.decisions.timers import Pulse
from properties.lockstep.draw import RECOVERIES, translate

SITE = Site("here", "now")
COUNTERS = {
    "at": "at",
    "context.fixed_tokens": "fixed_tokens",
    "context.delivered_tokens": "read_tokens",
    "context.undelivered_tokens": "unread_tokens",
    "context.unseen_tokens": "hidden_tokens",
    "context.sent": "conversation.sent",
    "lifecycle.phase": "phase",
    "turn.answered": "all_replies",
    "turn.quiet_since": "quiet_since",
    "turn.unused_wakes": "unused_wakes",
    "answer.turns": "task.replies",
    "answer.cut_replies": "strikes.cuts",
    "answer.wrong_answers": "strikes.wrong_answers",
    "answer.reminders": "strikes.reminders",
    "answer.repeats.turns": "strikes.repeats",
    "answer.repeats.warned": "strikes.warned",
    "compaction.requested": "compact",
    "compaction.unseen": "foreign",
    "compaction.tried.overflowed": "tried.overflowed",
    "compaction.tried.summaries": "tried.summaries",
    "compaction.tried.summaries_overflowed": "tried.summaries_overflowed",
    "compaction.tried.compacted": "tried.compacted",
    "compaction.tokens_at_summary": "size_at_summary",
    "compaction.tokens_at_overflow": "size_at_overflow",
    "compaction.turn_of_summary": "replies_at_summary",
    "compaction.summary_was_cut": "summary_was_cut",
    "cache.ttl": "cache.ttl",
    "cache.used_at": "cache.used_at",
    "cache.seen_at": "cache.seen_at",
    "cache.holds_items": "cache.holds_items",
    "cache.refreshes": "cache.refreshes",
    "cache.failed_refreshes": "cache.failures",
    "cache.refreshed_needlessly": "cache.needless",
    "cache.prompt_tokens": "cache.prompt",
    "cache.written_tokens": "cache.written",
    "cache.paused_tokens": "cache.paused",
    "cache.has_hit": "cache.has_hit",
    "cache.missed": "cache.missed",
    "fallback.first": "detour.first",
    "fallback.since": "detour.since",
    "fallback.departures": "detour.departures",
    "fallback.tried": "detour.tried",
    "fallback.outage": "detour.outage",
    "fallback.restart": "detour.cut_short",
    "budget.turns": "replies",
    "budget.subagent_turns": "subagent_replies",
    "budget.seconds": "seconds",
    "budget.lost": "lost",
    "budget.wasted": "wasted",
    "budget.unmetered": "unmetered",
}
"""The fields of `State` that later decisions depend on, and those of `Memory` that must equal them."""
_OF_STATE, _OF_MEMORY = attrgetter(*COUNTERS), attrgetter(*COUNTERS.values())
IN_STATE = {theirs: ours for ours, theirs in COUNTERS.items()}
_SLACK = 1e-4


def set_counter(state, session, name, value):
    """`name` is the specification's."""
    for target, path in ((state, IN_STATE[name]), (session, name)):
        owner, _, attribute = path.rpartition(".")
        setattr(attrgetter(owner)(target) if owner else target, attribute, value)


def plain(result, names):
    """Fields of a `Result`, in the form that the specification gives them."""
    values = {name: getattr(result, name) for name in names}
    return {
        name: [each if isinstance(each, str) else astuple(each) for each in value]
        if isinstance(value, tuple)
        else value
        for name, value in values.items()
    }


def _work_or_refusal(given):
    try:
        return translate(given)
    except ToolError as error:
        return str(error)


def configured(session, settings, models, fallbacks=(), answer_problem=None):
    """The same configuration for both sides."""
    kinds = {
        name: ("agent:x" if name == "agent" else name, 3, RECOVERIES.get(name, "repeat"))
        for name in (tool.name for tool in session.setup.tools)
    }
    shared = {"session_id": "s", "settings": settings, "models": models, "fallbacks": fallbacks}
    config = core.MachineConfig(
        **shared,
        tools={name: core.Translator(translate, *kind) for name, kind in kinds.items()},
        check_answer=answer_problem,
        checks_calls="before_call" in session.setup.hooks,
        single_message=bool(session.parent),
    )
    tools = {name: Tool(_work_or_refusal, *kind) for name, kind in kinds.items()}
    own = {"own_wake_policy": False, "own_builder": False}
    return config, Given(**shared, **own, session=session, tools=tools, answer_problem=answer_problem)


class Pair:
    """Tell `machine` of an event, add the specification's rule for it to `rules`, and call `step`."""

    def __init__(self):
        self.state, self.session, self.commits = State(), Memory(), []
        self.now, self.requests, self.ever_started = 10_000.0, {}, set()

    def open(self, setup, *configuration, resume, torn, parent):
        now, session = self.now, self.session
        config, given = configured(Memory(setup=setup, parent=parent), *configuration)
        self.given = evolve(given, session=session, opened_at=now, staying=True, attended=True)
        self.given.settled_at = now + 0.1 if session.seq else -math.inf
        self.machine = Machine(self.state, config, now)
        self.machine.open(setup, "n", torn_bytes=torn, parent=parent, metadata={"k": "v"}, resume=resume)
        self.rules = [closing.open_log(self.given, resume), self._reports()]
        self.tasks, self.servers, self.canceled, self.checks = set(), set(), set(), set()
        self.request = self.sample = self.refreshed_at = None
        self.unreached, self.watch_at = set(), 0
        self.pulse, self.closed, self.wake_at = Pulse(now), None, now

    def _reports(self):
        while any(call.orphaned and call.recovery == "report" for call in self.session.calls.values()):
            yield from calls.take_up(self.given)

    @property
    def leaving(self):
        return not (self.given.attended and self.given.staying)

    def pass_time(self, until):
        """Time passes no further than the core asked, and nothing may have come due before."""
        self.now = min(until, self.wake_at)
        self._nothing_is_due(self.now - _SLACK)
        self.machine.set_time(self.now)
        self.given.now = self.now

    def step(self):
        machine, given, session = self.machine, self.given, self.session
        step = machine.step(dict.fromkeys(machine.queued_types(), SITE))
        self.commits += [step.commit] * bool(step.commit)
        given.now, given.strict, given.ahead = self.now, False, step.commit.records if step.commit else ()
        self.ended = set()
        while self.rules:
            self._follow(self.rules.pop(0))
        while given.ahead:
            rules = [rule(given) for rule in (*[closing.close] * self.leaving, *INITIATIVES)]
            wanted = [next(rule, None) for rule in rules]
            assert given.next in wanted, f"no rule calls for {given.next}, and these are due: {wanted}"
            self._follow([given.next])
            self._follow(rules[wanted.index(step.commit.records[-len(given.ahead) - 1])])
        self.closed, self.wake_at = step.closed, step.wake_at
        assert step.closed == session.closed or not step.closed
        self._act(step.actions)
        self._compare(step)
        if not step.closed:
            assert step.wake_at > self.now
            self._nothing_is_due(self.now)
            self._nothing_is_forgotten(step)

    def _follow(self, rule):
        given, session = self.given, self.session
        for record in rule:
            assert given.next == record
            match record:
                case Transition(status="awaiting", reason=""):
                    assert record.site == SITE
                case log.ToolCallStatus(final=True) if session.calls[record.call].started_at:
                    self.ended.add(session.calls[record.call].operation.key)
                case log.ServerStatus(status="ended") if "may still run" not in record.text:
                    self.ended.add(session.servers[record.call].operation.key + SERVER_SUFFIX)
                case log.Spend(purpose="refresh"):
                    given.refreshing = False
                case inputs.Input(payload=inputs.Message()):
                    given.settled_at = self.now
                case inputs.Input(payload=inputs.HardStop() | inputs.StopWhenIdle()):
                    given.attended = False
            if isinstance(getattr(record, "payload", None), inputs.HardStop) or (
                isinstance(record, log.Halt) and record.status == "limit_reached"
            ):
                self.unreached.clear()
            given.ahead = given.ahead[1:]
            session.read(record, self.now)
            if isinstance(record, log.Turn):
                self.requests[record.purpose] = session.request(record)

    def _act(self, actions):
        released = set()
        for action in actions:
            match action:
                case core.StartOperation(operation):
                    self._start(operation)
                case core.CancelOperation(operation):
                    self.canceled.add(operation.key)
                case core.ReleaseOperation(operation):
                    released.add(operation.key)
                case core.SendRequest():
                    self._send(action)
                case core.InterruptRequest():
                    self.request = None
                case core.SampleOutput(operations):
                    assert self.pulse.next_sample(self.given) <= self.now + _SLACK
                    assert {each.id for each in operations} == self.tasks
                    self.sample = [each.id for each in operations]
                case core.StartCheck(check):
                    assert check not in self.checks
                    self.checks.add(check)
                case core.DropCheck(check):
                    self.checks.remove(check)
        assert released == self.ended

    def _start(self, operation):
        if server := self.session.servers.get(operation.id):
            assert operation.id not in self.servers
            assert server.status == "canceling" or self.now >= self.watch_at
            assert (operation.key, operation.resumed) == (server.operation.key + SERVER_SUFFIX, True)
            assert operation.state == {"watch": True}
            self.servers.add(operation.id)
            self.canceled |= {operation.key} if operation.status == "canceling" else set()
            return
        call = self.session.calls[operation.id]
        state = arguments.parsed(call.arguments) if call.operation.state is None else call.operation.state
        wanted = evolve(call.operation, status=call.status, state=state, site=SITE)
        assert evolve(operation, deadline=None, resumed=False) == wanted
        assert call.deadline in (operation.deadline, math.inf)
        assert operation.id not in self.tasks
        assert operation.id not in self.unreached or self.session.phase == "active"
        self.unreached.discard(operation.id)
        assert operation.resumed == (operation.key in self.ever_started)
        self.tasks.add(operation.id)
        self.ever_started.add(operation.key)

    def _send(self, action):
        given, turn = self.given, self.session.turn
        if turn:
            assert action.request == self.requests[turn.purpose]
        else:
            assert not given.refreshing
            assert self._refresh_at() <= self.now + _SLACK
            assert action.request == evolve(self.requests["regular"], purpose="refresh")
            given.refreshing, self.refreshed_at = True, self.now
        assert action.has_fallback == bool(turn and replies.successor(given))
        self.request = action

    def _refresh_at(self):
        given = self.given
        return cache.refresh_at(given) if turns.may_ask(given) and not turns.spent(given) else math.inf

    def _compare(self, step):
        ours, theirs = _OF_STATE(self.state), _OF_MEMORY(self.session)
        pairs = zip(COUNTERS, ours, theirs, strict=True)
        assert not [(name, one, other) for name, one, other in pairs if (one or 0) != (other or 0)]
        result = self.machine.result(step)
        wanted = results.result(self.session, result.status)
        assert plain(result, wanted) == wanted
        assert step.closed or result.status in results.statuses(self.session)

    def _nothing_is_due(self, now):
        given = self.given
        given.now, given.strict, given.ahead = now, True, ()
        assert not [due for rule in INITIATIVES if (due := next(rule(given), None))]
        assert given.refreshing or self._refresh_at() > now - _SLACK
        assert self.sample or self.pulse.next_sample(given) > now - _SLACK

    def _nothing_is_forgotten(self, step):
        """The actions so far leave running just the work that the log says is running."""
        given, session = self.given, self.session
        assert bool(self.request) == bool(session.turn or given.refreshing)
        running = {call.id: call for call in session.calls.values() if call.running}
        canceling = {call.id for call in running.values() if call.status == "canceling"}
        taken_up = given.staying and session.phase in ("active", "failed")
        excused = set() if session.phase == "active" else self.unreached
        assert (running.keys() if taken_up else canceling) - excused <= self.tasks <= running.keys()
        if canceling and session.phase in ("stopping", "stopped") and self.leaving:
            assert (
                any(call in canceling or running[call].is_subagent for call in self.tasks) or session.servers
            )
        for server in (each for each in session.servers.values() if each.id not in self.servers):
            assert server.status != "canceling"
            assert step.wake_at <= self.watch_at
        for suffix, group in (("", running), (SERVER_SUFFIX, session.servers)):
            for call in group.values():
                assert (call.operation.key + suffix in self.canceled) == (call.status == "canceling")

        due = {call.id for call in session.calls.values() if call.checking}
        due = due if session.phase in ("active", "failed", "parked") else set()
        if session.task.unjudged and session.phase == "active":
            due |= set() if session.calls or session.news or session.turn else {""}
        checked = {check.call for check in self.checks}
        assert checked == due if given.staying else checked <= due

        if self.leaving and "working" not in results.statuses(session):
            assert any(server.status == "canceling" for server in session.servers.values())
        assert self.machine.is_busy() == bool(session.working or session.turn or self.tasks)
        records = step.commit.records if step.commit else ()
        precious = any(isinstance(each, log.ModelResponse | log.ToolCallStatus) for each in records)
        at_stake = any(running[call].recovery == "report" for call in self.tasks)
        assert self.machine.has_unstored_work(step) == (precious or at_stake)
