"""Compares one decision of the core with the specification's, on both sides of the values where it flips.

A walk seldom lands on a threshold. So this takes a walk's last state, turns one knob at a time on both sides,
and bisects whenever the specified answer changes.
"""

import math
from collections.abc import Iterator
from random import Random

from attrs import evolve, fields

from harness.core.items import content_tokens
from harness.core.state import CallState, News
from harness.core.step import StepBuilder
from harness.records.content import Image
from harness.records.requests import ModelInfo, Rates, Refresh, ResultItem, UserItem
from harness.records.settings import Settings
from harness.records.usage import Bill
from harness.testing.spec.work import Call
from properties.lockstep.draw import words
from properties.lockstep.pair import IN_STATE, configured, set_counter

NOW = 100_000
FLAG, TOKENS, PAST = [False, True], range(120_000), range(NOW - 8000, NOW + 1)
KNOBS = {
    # Settings
    "grace": [None, None, 0, 0.5, 30],
    "keep_tokens": range(12_000),
    "keep_turns": range(1, 9),
    "compact_at": [None, None, None, 700, 30_001, 500_000],
    "evict_early": FLAG,
    "recall": FLAG,
    "max_images": range(1, 12),
    "max_result_tokens": range(100, 20_000),
    "max_turns": [None, 0, 1, 5, 2000],
    "max_message_turns": [None, None, 1, 7],
    "max_repeats": range(12),
    "max_cost": [None, 0, 2],
    "max_time": range(9000),
    "heartbeat": range(1, 900),
    # The model
    "window": range(1000, 400_000),
    "input": [1, 2, 3],
    "read": [0.125, 0.25, 1],
    "write": [1, 1.25, 2, 3.75],
    "output": [1, 4, 15],
    "hour_write": [None, 4, 6, 6],
    "lifetime": [None, 300, 1800],
    "step": [None, 3000, 30_000, 100_001],
    "offer": [None, 20, 100, 300, 300],
    "per_miss": range(40),
    "min_tokens": TOKENS,
    # The state, as `COUNTERS` names it for the specification
    **dict.fromkeys(["read_tokens", "size_at_summary", "size_at_overflow"], TOKENS),
    **dict.fromkeys(["cache.prompt", "cache.written", "cache.paused"], TOKENS),
    **dict.fromkeys(["fixed_tokens", "hidden_tokens"], range(40_000)),
    **dict.fromkeys(["cache.used_at", "cache.seen_at", "quiet_since", "detour.since", "at"], PAST),
    **dict.fromkeys(["tried.overflowed", "tried.compacted", "compact", "foreign", "summary_was_cut"], FLAG),
    **dict.fromkeys(["cache.holds_items", "cache.needless", "cache.has_hit", "cache.missed"], FLAG),
    **dict.fromkeys(["tried.summaries", "cache.failures", "lost", "unmetered"], range(5)),
    **dict.fromkeys(["replies", "subagent_replies", "replies_at_summary", "strikes.repeats"], range(14)),
    **dict.fromkeys(["tried.summaries_overflowed", "detour.departures"], range(7)),
    "all_replies": range(13, 24),
    "cache.refreshes": range(45),
    "seconds": range(9000),
    "cache.ttl": ["5m", "1h"],
    "conversation.sent": [0, 1],
    "detour.cut_short": FLAG,
    "detour.first": ["", "spare", "small"],
    "task.replies": range(1500),
    "unused_wakes": range(-2, 6),
    # The rest
    "cache_ttl": ["auto", "auto", "5m", "1h", "off"],
    "phase": ["active", "limit_reached"],
    "dollars": range(4),
    "unapproved": FLAG,
    "result_at": range(NOW - 9, NOW + 9),
    "calls": range(1, 40),
    "summary": range(400),
    "unread": range(60_000),
    "old_result": range(30_000),
    "last_result": range(30_000),
    "old_message": range(20_000),
    "files": range(9),
    "bytes": range(20 << 20),
    "news": ["result", "message"],
    "n": TOKENS,
}
"""The values of each knob. `n` is for the question itself."""
_SETTINGS = KNOBS.keys() & {each.name for each in fields(Settings)}
_RATES = [each.name for each in fields(Rates)]


class _Unapplied(StepBuilder):
    def log(self, record):
        self.records.append(record)


class Bench:
    """A session whose numbers can be set at will. Asking it for a decision changes nothing."""

    def __init__(self, state, session, seed):
        self.state, self.session, self.random = state, session, Random(seed)
        self.knobs = {"window": 100_000, "unread": 1, "files": 0, "bytes": 9, "n": 0, "offer": 300}
        self.knobs |= {"per_miss": 9, "min_tokens": 0}
        self.state.context.staged.append(UserItem(()))
        self.session.conversation.arrivals.append(UserItem(()))
        self.turn("unread", 1)

    def turn(self, knob, value):
        state, session, self.knobs[knob] = self.state, self.session, value
        if knob in IN_STATE:
            set_counter(state, session, knob, value)
        elif knob == "asleep":
            state.news, session.news, state.turn.current, session.turn = [], [], None, None
        elif knob == "cache_ttl":
            state.setup = session.setup = evolve(state.setup, cache_ttl=value)
        elif knob == "calls":
            made = [(f"k{n}", "lookup", "x" * 300, 0) for n in range(value)]
            state.calls = {each[0]: CallState(*each) for each in made}
            session.calls = {each[0]: Call(*each, "") for each in made}
        elif knob == "unapproved":
            for ours, theirs in zip(state.calls.values(), session.calls.values(), strict=True):
                ours.needs_approval = theirs.unapproved = value
        elif knob == "dollars":
            state.budget.bill = session.bill = Bill(dollars=value)
        elif knob == "summary":
            state.compaction.summary = session.summary = "word " * value
        elif knob == "result_at":
            state.news, session.news = [News(value, "result")], [("result", value)]
        elif knob == "news":
            state.news, session.news = [News(NOW - 5, value)], [(value, NOW - 5)]
        elif knob in ("old_result", "last_result", "old_message"):
            items, kind = state.context.items, UserItem if knob == "old_message" else ResultItem
            found = [n for n in range(state.context.delivered) if isinstance(items[n], kind)]
            for index in found[-1:] if knob == "last_result" else found[:1]:
                items[index] = session.conversation.items[index] = evolve(
                    items[index], content=(words(value),)
                )
            state.context.attachments = session.conversation.files
        elif knob in ("unread", "files", "bytes"):
            files = [Image(str(n), "image/png", 300, 300, size=self.knobs["bytes"]) for n in range(9)]
            item = UserItem((words(self.knobs["unread"]), *files[: self.knobs["files"]]))
            old, state.context.staged[-1] = state.context.staged[-1], item
            session.conversation.arrivals[-1] = item
            state.context.undelivered_tokens += content_tokens(item.content)
            state.context.undelivered_tokens -= content_tokens(old.content) * bool(old.content)
            state.context.attachments = session.conversation.files

    def sides(self):
        knobs = self.knobs
        settings = Settings(**{name: knobs[name] for name in _SETTINGS if name in knobs})
        offer = knobs["offer"] and Refresh(knobs["offer"], knobs["per_miss"], knobs["min_tokens"])
        rates = Rates(**{name: knobs[name] for name in _RATES if name in knobs})
        info = ModelInfo(knobs["window"], True, offer, rates)
        models = {"a": info, "b": info, "spare": info, "small": evolve(info, window=info.window // 2)}
        config, given = configured(self.session, settings, models, ("small", "spare"))
        given.now, given.opened_at = NOW, 0
        return _Unapplied(self.state, config, NOW), given

    def explore(self, question, turns, enough):
        """Returns how many thresholds were checked. The knobs stay where the decision is to act."""
        edges = 0
        for knob, value in question.fixed.items():
            self.turn(knob, value)
        for _ in range(turns):
            for knob in question.knobs:
                self.turn(knob, self._value(knob))
            if _acts(last := self._agreed(question)):
                break
        for done in range(turns):
            if edges >= enough and done >= turns // 8:
                break
            knob = self.random.choice(question.knobs)
            old, new = self.knobs[knob], self._value(knob)
            self.turn(knob, new)
            answer = self._agreed(question)
            if isinstance(KNOBS[knob], range) and question.kind(answer) != question.kind(last):
                sides = self._bisect(question, knob, old, new, question.kind(last))
                answer, edges = self._settle(question, knob, [*sides, new]), edges + 1
            if _acts(last) and not _acts(answer):
                self.turn(knob, old)
            else:
                last = answer
        return edges

    def _value(self, knob):
        values = KNOBS[knob]
        if not isinstance(values, range):
            return self.random.choice(values)
        offset = int(len(values) * self.random.random() ** self.random.choice([1, 1, 3, 6]))
        return values[-1 - offset if values is PAST else offset]

    def _bisect(self, question, knob, same, other, kind):
        while abs(same - other) > 1:
            self.turn(knob, middle := (same + other) // 2)
            flipped = question.kind(self._specified(question, self.sides()[1])) != kind
            same, other = (same, middle) if flipped else (middle, other)
        return same, other

    def _settle(self, question, knob, values):
        self.random.shuffle(values)
        for value in values:
            self.turn(knob, value)
            answer = self._agreed(question)
        return answer

    def _specified(self, question, given):
        answer = question.spec(given, self.knobs["n"])
        return list(answer) if isinstance(answer, Iterator) else answer

    def _agreed(self, question):
        step, given = self.sides()
        wanted, got = self._specified(question, given), question.core(step, self.knobs["n"])
        assert (step.records if isinstance(wanted, list) else got) == wanted, self.knobs
        return wanted


def _acts(answer):
    return bool(answer) and answer != math.inf
