"""Each decision that turns on a number flips at the very value that the specification gives."""

import math
import re
from collections.abc import Callable
from copy import deepcopy
from functools import cache as once
from itertools import islice

import pytest
from attrs import frozen

from harness.core import admission, budget, cache, compaction, eviction, fallbacks, long_history, overflow
from harness.core.heartbeats import Heartbeats
from harness.core.turns import Turns
from harness.errors import InputError
from harness.records.content import PDF, Document
from harness.records.inputs import Message
from harness.records.log import Summarise
from harness.records.requests import AssistantItem, ResultItem
from harness.records.usage import Usage
from harness.testing.spec.decisions import cache as spec_cache
from harness.testing.spec.decisions import eviction as spec_eviction
from harness.testing.spec.decisions import room as spec_room
from harness.testing.spec.decisions import turns as spec_turns
from harness.testing.spec.decisions.admission import refusal
from harness.testing.spec.decisions.timers import Pulse
from properties.lockstep.draw import words
from properties.lockstep.edges import NOW, Bench
from properties.lockstep.walk import Walk

STATES, TURNS, EDGES = 4, 400, 14
CALM = "files, documents, thinks, writes, wait, long, background, impatient"
"""Walks with this theme grow a long context."""
SIZES = "window fixed_tokens read_tokens hidden_tokens unread "
PRICES = "input read write output hour_write lifetime offer cache_ttl cache.ttl "
COLD = "cache.seen_at conversation.sent "
WARM = f"conversation.sent=1 cache.seen_at={NOW} "
TRIED = "tried.overflowed tried.compacted tried.summaries tried.summaries_overflowed "
EVICTION = "fixed_tokens read_tokens hidden_tokens old_result keep_turns recall input read write " + COLD


@frozen
class Question:
    """A decision is the value that it returns, or the records that it logs."""

    core: Callable
    spec: Callable
    names: str
    kind: Callable = bool
    """The search looks for changes in this."""
    needs: Callable = lambda session: True

    @property
    def knobs(self):
        return [name for name in self.names.split() if "=" not in name]

    @property
    def fixed(self):
        """The knobs that `names` sets, as in `files=0`."""
        return {name: int(value) for name, value in re.findall(r"(\S+)=(\d+)", self.names)}


def has_old_results(session):
    read = session.conversation.items[: session.conversation.read]
    return len(read) > 12 and any(isinstance(item, ResultItem) for item in read[:5])


def has_unanswered_result(session):
    read = session.conversation.items[: session.conversation.read]
    return [type(item) for item in read if isinstance(item, ResultItem | AssistantItem)][-1] is ResultItem


def has_only_short_texts(session):
    items = session.conversation.everything
    return any(isinstance(item, ResultItem) for item in items) and all(len(item.text) < 200 for item in items)


def result(n):
    return words(n // 4 + 1), *(Document("d", PDF, "d.pdf", 9, n // share) for share in (1, 3))


def usage(n):
    return Usage(60_000 - n // 2, n // 2, n % 2)


def refused(step, n):
    try:
        admission.check_input(step.state, Message((words(n // 8),)), (step.window, 77))
    except InputError as error:
        return str(error).partition(" beside")[0]


def plan(n):
    return [None, None, Summarise(1, 2, "", 2), Summarise(2, 3, "", 3)][n % 4]


def specified_piece(given, _):
    return spec_room.piece(given) if spec_room.needs_pieces(given) else None


def heartbeat_is_early_by(step, _):
    Heartbeats(step, NOW).sample_when_due()
    return NOW + step.config.settings.heartbeat - (NOW if step.actions else step.wake_at)


def specified_heartbeat_is_early_by(given, _):
    return NOW + given.settings.heartbeat - max(NOW, Pulse(NOW).next_sample(given))


def itself(answer):
    return answer


QUESTIONS = {
    "a summary is due": Question(
        lambda step, _: compaction.plan_summary(step),
        lambda given, _: spec_room.summary(given),
        SIZES + "compact_at step evict_early size_at_summary size_at_overflow " + TRIED + "compact",
    ),
    "a summary is due by size": Question(
        lambda step, _: compaction.plan_summary(step),
        lambda given, _: spec_room.summary(given),
        SIZES + "read_tokens step size_at_summary size_at_overflow",
    ),
    "what a summary holds": Question(
        lambda step, _: compaction.plan_summary(step),
        lambda given, _: spec_room.summary(given),
        SIZES + "keep_tokens old_result compact tried.overflowed tried.summaries_overflowed "
        "summary summary_was_cut compact_at",
        itself,
        has_old_results,
    ),
    "what a summary keeps": Question(
        lambda step, n: compaction.compact(step, Summarise(1 + n % 3, 0, "", step.state.context.delivered)),
        lambda given, n: spec_room.compaction(
            given, Summarise(1 + n % 3, 0, "", given.session.conversation.read)
        ),
        "window fixed_tokens unread compact_at size_at_overflow recall n calls",
        lambda records: (records[-1].messages, len(records[-1].closing)),
        has_old_results,
    ),
    "where a summary cuts a full window": Question(
        lambda step, _: compaction.plan_summary(step),
        lambda given, _: spec_room.summary(given),
        "compact_at=500000 compact=1 keep_tokens=100000 window read_tokens old_result",
        itself,
        has_old_results,
    ),
    "which messages a summary keeps": Question(
        lambda step, _: compaction.compact(step, Summarise(1, 0, "", 1)),
        lambda given, _: spec_room.compaction(given, Summarise(1, 0, "", 1)),
        "window fixed_tokens unread old_message",
        lambda records: bool(records[-1].messages),
    ),
    "a summary pays": Question(
        lambda step, _: eviction.summary_pays(step),
        lambda given, _: spec_eviction.summary_pays(given),
        EVICTION + "output keep_tokens all_replies replies_at_summary old_result",
        needs=has_old_results,
    ),
    "masking": Question(
        lambda step, _: eviction.mask_if_it_pays(step),
        lambda given, _: spec_eviction.masking(given),
        EVICTION + "old_result lifetime offer",
        lambda records: records and records[-1].items,
        has_old_results,
    ),
    "masking while the cache is warm": Question(
        lambda step, _: eviction.mask_if_it_pays(step),
        lambda given, _: spec_eviction.masking(given),
        WARM + "fixed_tokens read_tokens hidden_tokens old_result keep_turns recall read write",
        needs=has_old_results,
    ),
    "a summary pays while the cache is warm": Question(
        lambda step, _: eviction.summary_pays(step),
        lambda given, _: spec_eviction.summary_pays(given),
        WARM
        + "fixed_tokens read_tokens old_result read write output keep_tokens all_replies replies_at_summary",
        needs=has_old_results,
    ),
    "a summary pays once the cache is cold": Question(
        lambda step, _: eviction.summary_pays(step),
        lambda given, _: spec_eviction.summary_pays(given),
        "conversation.sent=0 all_replies=13 keep_turns=8 replies_at_summary=12 "
        "fixed_tokens read_tokens old_result input read write output keep_tokens",
        needs=has_old_results,
    ),
    "a refresh at rest": Question(
        lambda step, _: cache.refresh_at(step) or math.inf,
        lambda given, _: spec_cache.refresh_at(given),
        "cache.holds_items=1 cache.failures=0 offer per_miss quiet_since cache.used_at cache.refreshes",
        math.isinf,
        lambda session: not session.working,
    ),
    "a heartbeat takes the place of a refresh": Question(
        heartbeat_is_early_by,
        specified_heartbeat_is_early_by,
        "asleep=1 cache.holds_items=1 cache.failures=0 cache.refreshes=0 heartbeat cache.used_at",
        needs=lambda session: session.working and any(call.running for call in session.calls.values()),
    ),
    "masking once the cache is cold": Question(
        lambda step, _: eviction.mask_if_it_pays(step),
        lambda given, _: spec_eviction.masking(given),
        "conversation.sent=0 read_tokens old_result keep_turns",
        needs=has_old_results,
    ),
    "masking a result that no reply has followed": Question(
        lambda step, _: eviction.mask_if_it_pays(step),
        lambda given, _: spec_eviction.masking(given),
        "conversation.sent=0 keep_turns=1 read_tokens old_result last_result",
        needs=lambda session: has_old_results(session) and has_unanswered_result(session),
    ),
    "time runs out": Question(
        lambda step, _: bool(budget.over_time(step, 0)),
        lambda given, _: any(spec_turns.keep_time(given)),
        "max_time seconds at",
        needs=lambda session: session.working,
    ),
    "time is spent before a call starts": Question(
        lambda step, _: bool(budget.over_time(step, 0)),
        lambda given, _: any(spec_turns.keep_time(given)),
        "asleep=1 calls=1 unapproved max_time seconds",
    ),
    "a piece of a long history": Question(
        lambda step, _: long_history.plan_piece(step),
        specified_piece,
        "window fixed_tokens read_tokens old_result foreign " + TRIED,
        itself,
        has_old_results,
    ),
    "a piece of a history with few items": Question(
        lambda step, _: long_history.plan_piece(step),
        specified_piece,
        "foreign=1 window fixed_tokens read_tokens old_message",
        itself,
        lambda session: 1 < session.conversation.read < 5,
    ),
    "a repair": Question(
        lambda step, _: overflow.plan_repair(step.state),
        lambda given, _: spec_room.repair(given.session),
        "fixed_tokens read_tokens unread old_result files",
        lambda repair: repair and repair.kind,
    ),
    "clipping dense results": Question(
        lambda step, _: overflow.plan_repair(step.state),
        lambda given, _: spec_room.repair(given.session),
        "fixed_tokens fixed_tokens read_tokens unread old_result old_message",
        lambda repair: repair and repair.kind,
        has_only_short_texts,
    ),
    "dropping files": Question(
        lambda step, _: compaction.evict_images(step),
        lambda given, _: spec_room.evict_files(given),
        "max_images files bytes",
        itself,
    ),
    "fitting a result": Question(
        lambda step, n: compaction.fit_result(step, result(n)),
        lambda given, n: spec_room.fitted(given, result(n)),
        "window fixed_tokens unread keep_tokens max_result_tokens n calls",
        lambda parts: (len(parts), type(parts[-1]), "left out]" in parts[0].text),
        lambda session: session.calls,
    ),
    "a message fits": Question(
        refused,
        lambda given, n: refusal(given, Message((words(n // 8),)), 77),
        "window fixed_tokens unread n",
    ),
    "the cache's lifetime": Question(
        lambda step, n: cache.next_turn(step, plan(n)),
        lambda given, n: spec_cache.turn(given, plan(n)),
        PRICES + COLD + "cache.seen_at cache.written cache.paused n",
        lambda turn: (turn.cache_ttl, turn.summarise and turn.cache_items),
    ),
    "a refresh": Question(
        lambda step, _: cache.refresh_at(step) or math.inf,
        lambda given, _: spec_cache.refresh_at(given),
        "offer per_miss min_tokens read hour_write cache.ttl cache_ttl phase news quiet_since cache.used_at "
        "cache.holds_items cache.needless cache.refreshes cache.failures",
        math.isinf,
    ),
    "a cache miss": Question(
        lambda step, n: (miss := cache.find_miss(step, usage(n), NOW)) and step.log(miss),
        lambda given, n: spec_cache.miss(given, usage(n), NOW),
        "n n fixed_tokens lifetime write cache_ttl conversation.sent cache.used_at cache.prompt "
        "cache.holds_items cache.has_hit cache.missed cache.refreshes cache.failures",
    ),
    "waking the model": Question(
        lambda step, _: max(NOW - 5, Turns(step, 0).wake_at()) if step.state.news[0].kind == "result" else 0,
        lambda given, _: (
            max(NOW - 5, spec_turns.wake_at(given)) if given.session.news[0][0] == "result" else 0
        ),
        "news grace unused_wakes read_tokens quiet_since",
        lambda at: at > NOW,
        lambda session: session.batch_running,
    ),
    "waking the model after the clock was set back": Question(
        lambda step, _: Turns(step, 0).wake_at(),
        lambda given, _: spec_turns.wake_at(given),
        f"quiet_since={NOW + 500} result_at grace",
        lambda at: at > NOW - 9,
        lambda session: session.batch_running,
    ),
    "budgets": Question(
        lambda step, _: budget.over_turns(step) or budget.over_cost(step),
        lambda given, _: spec_turns.out_of_turns(given) or spec_turns.out_of_money(given),
        "max_turns replies subagent_replies lost max_cost dollars unmetered",
    ),
    "limits on a message": Question(
        lambda step, _: budget.over_turns(step) or budget.over_message(step),
        lambda given, _: spec_turns.spent(given),
        "max_turns max_message_turns task.replies max_repeats strikes.repeats",
    ),
    "leaving a fallback": Question(
        lambda step, _: fallbacks.return_if_due(step),
        lambda given, _: spec_turns.go_back(given),
        "detour.first detour.since detour.since detour.departures detour.cut_short "
        "tried.compacted news window unread",
    ),
}


@once
def walked(seed):
    return Walk(seed, CALM).run(20 + seed % 20 if seed % 4 else 3 + seed // 8)


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_decision_flips_where_it_is_specified_to(name):
    question, edges = QUESTIONS[name], 0
    walks = (walk for walk in map(walked, range(40)) if question.needs(walk.session))
    for walk in islice(walks, STATES):
        bench = Bench(deepcopy(walk.state), deepcopy(walk.session), f"{name} {walk.now}")
        edges += bench.explore(question, TURNS, EDGES)
    print(name, edges)
    assert edges
