"""Workers and clients in this process."""

import asyncio
import secrets
from contextlib import asynccontextmanager
from functools import wraps

import temporalio.client

import harness
import harness.temporal
from benchmarks.scale.fleet import read
from harness.records.inputs import Input, Message
from harness.testing import ScriptedModel, call


def on_asyncio(test):
    @wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 180))

    return run


class Cluster:
    """Its model calls the tool that a message names, and otherwise repeats what it was last told."""

    def __init__(self, temporal):
        self.temporal, self.store, self.queue = temporal, harness.MemoryStore(), secrets.token_hex(4)
        self.client = self.new_client()
        self.started, self.go, self.runs = asyncio.Event(), asyncio.Event(), 0

        async def block() -> str:
            """Wait."""
            self.runs += 1
            self.started.set()
            await self.go.wait()
            return "unblocked"

        @harness.tool(needs_approval=True)
        async def pay() -> str:
            """Pay."""
            return "paid"

        def reply(request):
            text = request.items[-1].text
            return call(text) if text in ("block", "pay") else f"re: {text}"

        self.model = ScriptedModel(reply)
        self.agent = harness.Agent(self.model, tools=[block, pay])

    def new_client(self, store=None):
        return harness.temporal.Client(self.temporal, store or self.store, task_queue=self.queue)

    @asynccontextmanager
    async def worker(self, agent_for=None, **options):
        """Temporal allows a connection only one worker for each queue."""
        temporal = await temporalio.client.Client.connect(self.temporal.service_client.config.target_host)
        agent_for = agent_for or (lambda session_id: self.agent)
        options = {"task_queue": self.queue, "detach_timeout": 0} | options
        async with harness.temporal.worker(temporal, self.store, agent_for, **options):
            yield

    def workflow(self, session, run_id=None):
        return self.temporal.get_workflow_handle(f"{self.queue}/{session}", run_id=run_id)

    async def histories(self, session):
        """Of the latest run, and of each that it continues."""
        runs = [await self.workflow(session).fetch_history()]
        while (
            earlier := runs[-1]
            .events[0]
            .workflow_execution_started_event_attributes.continued_execution_run_id
        ):
            runs.append(await self.workflow(session, earlier).fetch_history())
        return runs

    async def history_bytes(self, session):
        return b"".join(
            event.SerializeToString() for run in await self.histories(session) for event in run.events
        )

    async def messages(self, session):
        return message_ids(await read(self.store, session))


def message_ids(log):
    inputs = [event.record for event in log if isinstance(event.record, Input)]
    return [each.id for each in inputs if isinstance(each.payload, Message)]


@asynccontextmanager
async def cluster(address, **options):
    made = Cluster(await temporalio.client.Client.connect(address, **options))
    async with made.client:
        yield made
