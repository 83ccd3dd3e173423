"""Outages are in view of the user, each retry once."""

import logging

import pytest
import trio

import harness
from harness.cli.retries import RetryHandler
from harness.protocols import Failure
from harness.testing import ScriptedModel, call
from harness.testing.operations_rig import until
from tests.operations.remote.workers import TOKEN, serving


@pytest.fixture
def shown():
    handler, lines = RetryHandler(), []
    handler.show = lines.append
    logging.getLogger("harness").addHandler(handler)
    yield lines
    logging.getLogger("harness").removeHandler(handler)


async def test_the_retries_of_a_subagent_are_shown_and_the_sessions_own_are_left_to_its_report(
    autojump_clock, shown
):
    child = harness.Agent(ScriptedModel([Failure("retryable", "below"), "Fine."]))
    model = ScriptedModel([Failure("retryable", "above"), call("sub", task="t")] + ["Done."] * 9)
    await harness.Agent(model, tools=[child.as_tool("sub", "")], store=harness.MemoryStore()).run("Go.")
    (line,) = shown
    assert "below; trying again" in line


async def test_a_worker_that_is_lost_is_named_at_once(shown, tmp_path):
    async with serving(tmp_path) as served, harness.Worker(served.url, token=TOKEN).connect():
        served.stop()
        await until(lambda: shown)
        await trio.sleep(0.2)
    (line,) = shown
    assert line.startswith("lost the worker at 127.0.0.1:") and "up to 60 s" in line


async def test_a_host_calls_a_parked_session_parked(autojump_clock, caplog):
    agent = harness.Agent(ScriptedModel(lambda request: Failure("retryable", "HTTP 529")))
    async with harness.Host(harness.MemoryStore(), lambda id: agent) as host:
        await host.send("s", "Go.")
        with pytest.raises(harness.ModelError):
            await host.wait("s")
    assert "session s is parked: HTTP 529" in caplog.text and "failed" not in caplog.text
