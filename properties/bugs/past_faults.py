"""Faults that release 0.1.0 had, as bugs to plant. The other modules have some more of them."""

import asyncio
import sys
from contextlib import AsyncExitStack
from unittest.mock import patch

import trio
from attrs import evolve

from harness import session
from harness.actors.registry import ModelRegistry
from harness.core import answers, budget, calls, fold, prompts
from harness.core.step import StepBuilder
from harness.core.turns import Turns
from harness.errors import ConfigError, ServiceUnavailable, StorageError
from harness.host.host import Host
from harness.host.recovery import RecoveryScanner
from harness.host.supervisor import SessionSupervisor
from harness.logs.events import EventStream
from harness.operations import local
from harness.operations.remote.forwarding import RemoteOperations
from harness.protocols import Outcome
from harness.records.inputs import HardStop, Message
from harness.records.log import Notice
from harness.tools import subagent
from harness.util import sources
from harness.util.connections import Shared
from properties.bugs.planting import bug

# The runtime


@bug("true_times", sources._WallClock, "__init__")
def keep_the_clock_of_an_earlier_run(original, clock):
    original(clock)
    # The simulated `time` is new for each plan, so no plan sees the clock of another.
    clock._offset = vars(sources.time).setdefault("first_offset", clock._offset)


@bug("true_times", sources._WallClock, "now")
def keep_a_step_of_the_clock_for_good(original, clock):
    before = clock._offset
    original(clock)
    clock._offset = max(before, clock._offset)
    return trio.current_time() + clock._offset


@bug("progress", ModelRegistry, "check")
async def keep_a_model_that_was_refused(original, registry, model):
    registry._models[model.name] = model
    return await original(registry, model)


@bug("hosts_do_as_told", SessionSupervisor, "_run")
async def lift_a_stop_for_a_message_that_is_refused(original, host, config, log, options):
    for_message = host._commands and isinstance(getattr(host._commands[0][0], "payload", None), Message)
    return await original(host, config, log, evolve(options, resume=options.resume or bool(for_message)))


@bug("hosts_do_as_told", SessionSupervisor, "_lock")
async def prepare_a_session_before_locking_it(original, host, stack):
    await host._host.deps_for(host.id, {})
    return await original(host, stack)


@bug("progress", EventStream, "_read_log")
async def read_the_log_again_after_each_timeout(original, stream):
    try:
        return await original(stream)
    except trio.Cancelled:
        with trio.CancelScope(shield=True):
            await stream._close_cursor()
        raise


# Outages


@bug("progress", Host, "_finish")
async def leave_a_parked_session_parked(original, host, info):
    if info.closed != "parked":
        await original(host, info)


@bug("work_survives", Turns, "_failed")
def cancel_the_calls_when_a_heartbeat_fails(original, turns, *arguments):
    heartbeat = fold.is_heartbeat_turn(turns.step.state)
    original(turns, *arguments)
    if heartbeat:
        calls.stop_all(turns.step, HardStop())


@bug("progress", SessionSupervisor, "_run")
async def refuse_inputs_while_the_tools_are_down(original, host, config, log, options):
    if options.offline:
        raise ServiceUnavailable("the tools are down")
    return await original(host, config, log, options)


@bug("progress", SessionSupervisor, "_run")
async def connect_the_tools_in_order_to_stop(original, host, config, log, options):
    async with AsyncExitStack() as stack:
        for source in (each for each in config.tools if options.stop and isinstance(each, Shared)):
            await source.enter(stack)
        return await original(host, config, log, options)


@bug("progress", RecoveryScanner, "_back_off")
def try_agent_for_only_once(original, scanner, session_id):
    if "agent_for" in str(sys.exception()):
        scanner.ignored.add(session_id)
    return original(scanner, session_id)


@bug("progress", RecoveryScanner, "_back_off")
def strand_a_session_whose_tools_were_down(original, scanner, session_id):
    if isinstance(sys.exception(), ServiceUnavailable):
        scanner.ignored.add(session_id)
    return original(scanner, session_id)


@bug("commit_before_effect", RemoteOperations, "run")
async def kill_the_commands_of_a_worker_that_returns(original, operations, operation):
    try:
        return await original(operations, operation)
    except ServiceUnavailable:
        await operations.cancel(operation)
        return Outcome.of("failed", "the worker is away")


@bug("true_times", local.SessionOperations, "_run_once")
async def count_downtime_against_a_subagent(original, operations, operation, entry):
    if operation.type.startswith("agent:") and operation.resumed:
        operation = evolve(operation, resumed=False)
    return await original(operations, operation, entry)


@bug("subagents_are_counted", subagent, "is_transient")
def fail_a_subagent_on_one_failed_write(original, error):
    return original(error) and not isinstance(error, StorageError)


@bug("progress", local, "is_cancellation")
def let_a_stray_cancellation_out_of_a_tool(original, error):
    return original(error) or isinstance(error, asyncio.CancelledError)


@bug("progress", calls, "_loggable")
def accept_state_that_is_not_json(original, state):
    return state


# Answers


@bug("exact_decisions", answers, "before_turn")
def leave_unsaid_that_the_next_reply_is_the_answer(original, step):
    pass


@bug("progress", session, "answer_to")
async def be_done_with_an_answer_of_another_type(original, input_id, latest, **kwargs):
    try:
        return await original(input_id, latest, **kwargs)
    except ConfigError:
        return latest


@bug("exact_decisions", budget, "over_message")
def let_the_model_go_in_circles(original, step):
    with patch.object(step.state.answer.repeats, "turns", 0):
        return original(step)


@bug("exact_requests", prompts, "from_user")
def let_a_message_pass_for_a_result(original, content):
    return content


@bug("exact_decisions", StepBuilder, "log")
def leave_an_interrupted_request_standing(original, step, record):
    if not (isinstance(record, Notice) and record.reason == "interrupted"):
        original(step, record)
