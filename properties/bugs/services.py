"""Bugs to plant that take several processes to show."""

import trio
from attrs import evolve

from harness.actors.reception import Reception
from harness.actors.runtime import SessionRuntime
from harness.errors import SessionNotFound, StorageError
from harness.host import recovery, supervisor
from harness.host.recovery import RecoveryScanner
from harness.host.supervisor import SessionSupervisor
from harness.logs.forwarding import Forwarding
from harness.logs.letters import Accepted
from harness.logs.queries import replay
from harness.operations.remote import link, server
from harness.operations.remote.forwarding import RemoteOperations
from harness.stores.postgres import PostgresStore
from harness.stores.postgres.leases import Leases
from properties.bugs.planting import bug


@bug("durable_ack", SessionSupervisor, "_read_unlocked")
async def acknowledge_a_duplicate_that_is_not_yet_durable(original, host):
    if host._commands and (input_id := getattr(host._commands[0][0], "input_id", None)):
        try:
            if input_id in (await replay(host._host.store, host.id)).input_ids:
                host._answer(False)
        except SessionNotFound:
            pass
    return await original(host)


@bug("durable_ack", Reception, "_judge")
async def acknowledge_an_offer_on_arrival(original, reception, offer):
    await reception._post(offer.sender, Accepted(True))
    await original(reception, offer)


@bug("durable_ack", Forwarding, "outcome")
def take_an_unanswered_offer_for_logged(original, forwarding):
    return True if forwarding.owners and not forwarding.answer else original(forwarding)


@bug("input_once", SessionSupervisor, "enqueue")
def serve_the_newest_input_next(original, host, command):
    answer = original(host, command)
    host._commands.insert(1, host._commands.pop())
    return answer


@bug("single_writer", Leases, "_renew_once")
async def never_renew_a_lease(original, leases):
    pass


@bug("append_only", PostgresStore, "append")
async def take_a_lost_lease_for_a_repeated_append(original, store, owner, commit):
    try:
        await original(store, owner, commit)
    except StorageError as error:
        if "no longer owns" not in str(error):
            raise


@bug("progress", PostgresStore, "release")
async def keep_renewing_a_released_lease(original, store, owner):
    pass


@bug("progress", RecoveryScanner, "_start")
def resume_only_what_was_closed(original, scanner, info, nursery):
    if info.closed:
        original(scanner, info, nursery)


@bug("progress", RecoveryScanner, "run")
async def scan_only_at_the_start(original, scanner, found, nursery):
    with trio.move_on_after(recovery.PAUSE - 1):
        await original(scanner, found, nursery)
    await trio.sleep_forever()


@bug("progress", supervisor, "is_due")
def sleep_through_a_deadline(original, state, now):
    return False


@bug("progress", Forwarding, "_keep_trying")
async def wait_for_an_owner_that_has_gone(original, forwarding, lock):
    await trio.sleep_forever()


@bug("hosts_do_as_told", SessionRuntime, "abandon")
async def stop_the_sessions_in_a_deploy(original, runtime, error):
    runtime._options = evolve(runtime._options, detach_timeout=None)
    await original(runtime, error)


@bug("true_times", server._ClientConnection, "_execute")
async def trust_the_clock_of_the_harness(original, connection, request, manager):
    return await original(connection, evolve(request, now=connection.server.sources.now()), manager)


@bug("result_once", link._Connection, "exchange")
async def fail_a_command_when_the_link_breaks(original, connection, request):
    try:
        return await original(connection, request)
    except trio.EndOfChannel:
        return link.Outcome.of("failed", "the link broke")


@bug("commit_before_effect", RemoteOperations, "run")
async def release_a_result_before_it_is_logged(original, operations, operation):
    outcome = await original(operations, operation)
    await operations.release(operation)
    return outcome
