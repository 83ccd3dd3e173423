"""The pure core and the specification agree on every step of a random walk, and on what its log means."""

import pytest

from harness.core.answer_search import AnswerSearch
from harness.core.conversation import Conversation
from harness.core.fold import apply_commit
from harness.core.fork import ForkBuilder
from harness.core.results import result_of
from harness.core.state import State
from harness.records.log import Fork
from harness.testing.spec import results
from harness.testing.spec.decisions.memory import Memory
from properties.lockstep.pair import plain
from properties.lockstep.walk import Walk

WALKS, STEPS, GROUP = 176, 70, 4


def check_walk(seed):
    walk = Walk(seed).run(STEPS)
    records = [record for commit in walk.commits for record in commit.records]
    conversation = Conversation()
    for record in records:
        conversation.add(record)
    assert conversation.messages == results.messages(records)
    for message in walk.draw.random.sample(walk.messages[:-1], min(2, len(walk.messages[:-1]))):
        check_answer(walk, message)
    if seed % 3 == 0 and walk.session.replies:
        continue_in_a_fork(walk, records)
    return walk


def check_answer(walk, message):
    def fits(text):
        return not (walk.problem and walk.problem(text))

    search, latest = AnswerSearch(message, fits), result_of("s", walk.state, "working")
    for commit in walk.commits:
        if not search.complete:
            search.add(commit)
    found, wanted = search.result(latest), results.earlier_result(walk.commits, message, fits)
    assert (plain(found, wanted) if found else None) == (wanted or None)


def continue_in_a_fork(walk, records):
    whole, replies = walk.draw.one([True, False, False]), walk.session.replies
    turn = replies if whole else walk.draw.random.randint(1, replies)
    builder = ForkBuilder("parent", None if whole else turn)
    commits = [*filter(None, map(builder.inherit, walk.commits)), builder.end("f", walk.now)]
    copied = [record for commit in commits for record in commit.records]
    assert copied == list(results.forked(records, Fork("parent", turn, "f"), whole=whole))
    walk.state, walk.session, walk.commits, walk.parent = State(), Memory(), commits, ""
    walk.decided, walk.spent = {}, {}
    for commit in commits:
        assert commit.seq == walk.state.seq + 1
        apply_commit(walk.state, commit)
        for record in commit.records:
            walk.session.read(record, commit.at)
    walk.reopen()
    walk.run(5)


@pytest.mark.parametrize("first", range(0, WALKS, GROUP))
def test_the_core_does_what_is_specified(first):
    for seed in range(first, first + GROUP):
        print("walk", seed)
        check_walk(seed)


@pytest.mark.parametrize("ending", ["final", "needs_approval", "control"])
def test_a_subagent_keeps_or_ends_its_servers_as_specified(ending):
    for seed in range(16):
        walk = Walk(seed, f"server, leave, {ending}", parent="p")
        assert walk.run(30).state.parent
