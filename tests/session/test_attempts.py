"""The attempts at one request: which are paid for, and when they end."""

import pytest
import trio
from attrs import evolve

import harness
from harness.core.retry import QUICK_ATTEMPTS
from harness.protocols import Failure
from harness.records.usage import Usage
from harness.testing import ScriptedModel

DOWN = Failure("retryable", "it is down")
UNREACHABLE = evolve(DOWN, unreachable=True)


async def attempts(rig, first, rest, **settings):
    """How often a model is asked that gives the outcomes `first`, and then always `rest`."""

    def reply(request):
        if isinstance(outcome := next(outcomes, rest), Exception):
            raise outcome
        return outcome

    model, outcomes = ScriptedModel(reply), iter(first)
    with pytest.raises(harness.HarnessError):
        await harness.Agent(model, store=rig.store, settings=harness.Settings(**settings)).run(
            "Go.", session="s"
        )
    return len(model.requests)


@pytest.mark.parametrize(
    "failure",
    [
        evolve(DOWN, billable=True),
        evolve(DOWN, usage=Usage(5)),
        UNREACHABLE,
        harness.ServiceUnavailable("away"),
    ],
    ids=["billable", "metered", "never reached", "raised"],
)
async def test_attempts_that_cost_money_or_reach_nobody_are_few(rig, autojump_clock, failure):
    assert await attempts(rig, [], failure) == QUICK_ATTEMPTS


async def test_a_server_that_has_answered_once_is_waited_for(rig, autojump_clock):
    assert await attempts(rig, [DOWN], UNREACHABLE, retry_timeout=300) > QUICK_ATTEMPTS
    assert trio.current_time() >= 300


async def test_max_attempts_counts_the_first(rig, autojump_clock):
    assert await attempts(rig, [], DOWN, max_attempts=2) == 2


@pytest.mark.parametrize(("timeout", "more"), [(40, 0), (40.5, 1)])
async def test_the_retry_timeout_counts_from_the_first_attempt(rig, autojump_clock, timeout, more):
    await trio.sleep(1000)
    first = [evolve(DOWN, retry_after=40 / (QUICK_ATTEMPTS - 1))] * 99
    assert await attempts(rig, first, DOWN, retry_timeout=timeout) == QUICK_ATTEMPTS + more


@pytest.mark.parametrize(("kind", "quoted"), [(harness.ConfigError, True), (KeyError, False)])
async def test_only_the_message_of_our_own_error_is_logged(rig, autojump_clock, kind, quoted):
    def reply(request):
        raise kind("may be secret")

    with pytest.raises(kind):
        await harness.Agent(ScriptedModel(reply), store=rig.store).run("Go.", session="s")
    assert ("may be secret" in repr(await rig.records("model_response"))) == quoted


async def test_an_error_of_an_earlier_attempt_is_not_blamed_for_the_last(rig, autojump_clock):
    def reply(request):
        if len(model.requests) == 1:
            raise harness.ServiceUnavailable("away")
        return Failure("final", "no credit")

    with pytest.raises(harness.ModelError, match="no credit"):
        await harness.Agent(model := ScriptedModel(reply), store=rig.store).run("Go.")
