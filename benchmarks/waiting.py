"""Counts what sessions hold while they wait for a webhook in one `Host`, and then completes them all."""

import gc
import json
import tempfile
from functools import partial

import click
import trio

import harness
from harness.actors.runtime import SessionRuntime
from harness.core.state import State
from harness.protocols import Exchange, Reply, Request, Text
from harness.testing import call

SENDERS = 50


class Shop:
    """The model, which orders if it is asked to and otherwise repeats what it has read, and the tool."""

    name = "shop"

    def __init__(self) -> None:
        self.requests = self.openings = 0
        self.keys: dict[str, str] = {}

    async def respond(self, request: Request, exchange: Exchange) -> Reply:
        await trio.lowlevel.checkpoint()
        self.requests += 1
        last = request.items[-1].text
        return Reply((call("order") if last == "Order." else Text(last),))

    async def order(self, context: harness.ToolContext) -> harness.Wait:
        self.keys[context.session_id] = context.key
        return harness.Wait("the supplier's webhook", timeout=7 * 86_400)

    def deps_for(self, session_id: str) -> None:
        self.openings += 1


async def measure(store: str, sessions: int, idle: float) -> dict[str, float]:
    shop, names = Shop(), [f"order-{number}" for number in range(sessions)]
    agent = harness.Agent(shop, tools=[shop.order])
    new_host = partial(harness.Host, store, lambda _: agent, deps_for=shop.deps_for)
    counts: dict[str, float] = {"waiting": 0, "answered_with_their_own_result": 0}

    async def start(share: list[str]) -> None:
        for name in share:
            await host.send(name, "Order.")
            result = await host.wait(name)
            counts["waiting"] += result.status == "waiting"

    async def finish(share: list[str]) -> None:
        for name in share:
            await host.complete(shop.keys[name], f"{name} has shipped")
            result = await host.wait(name)
            counts["answered_with_their_own_result"] += result.text == f"{name} has shipped"

    async with new_host() as host:
        tasks = _tasks(trio.lowlevel.current_root_task())
        async with trio.open_nursery() as nursery:
            for first in range(SENDERS):
                nursery.start_soon(start, names[first::SENDERS])
        requests, openings = shop.requests, shop.openings
        await trio.sleep(idle)
        gc.collect()
        counts["sessions_in_memory"] = sum(type(each) in (SessionRuntime, State) for each in gc.get_objects())
        counts["tasks_added"] = _tasks(trio.lowlevel.current_root_task()) - tasks
        counts["requests_while_idle"] = shop.requests - requests
        counts["openings_while_idle"] = shop.openings - openings
        began = trio.current_time()
        await host.send("newcomer", "Hello.")
        counts["newcomers_answered"] = (await host.wait("newcomer")).text == "Hello."
        counts["newcomer_seconds"] = round(trio.current_time() - began, 3)
    async with new_host() as host, trio.open_nursery() as nursery:
        for first in range(SENDERS):
            nursery.start_soon(finish, names[first::SENDERS])
    return counts | {"newcomers_answered": int(counts["newcomers_answered"]), "requests": shop.requests}


def _tasks(task: trio.lowlevel.Task | None) -> int:
    assert task
    return 1 + sum(_tasks(child) for nursery in task.child_nurseries for child in nursery.child_tasks)


@click.command()
@click.option("--sessions", default=10_000, type=click.IntRange(1), show_default=True)
@click.option("--idle", default=12.0, show_default=True, help="Seconds for which all sessions wait.")
@click.option("--store", help="An empty directory or database. By default a temporary directory.")
def command(sessions: int, idle: float, store: str | None) -> None:
    """Let many sessions wait for a webhook in one host, and count what they hold."""
    with tempfile.TemporaryDirectory() as directory:
        click.echo(json.dumps(trio.run(measure, store or directory, sessions, idle), indent=2))
