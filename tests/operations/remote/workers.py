"""A worker in this process, behind a relay that a test can cut."""

from contextlib import asynccontextmanager

import trio
from attrs import define

from benchmarks.relay import Relay
from harness.operations.directories import DiskOperationDirs
from harness.operations.remote import Worker, wire
from harness.operations.remote.server import Server
from harness.records.settings import Settings
from harness.testing.operations_rig import Rig
from harness.tools.registry import workspace_tools
from harness.util.exceptions import ungrouped

TOKEN = "open sesame"


@define
class Served:
    workspace: object
    nursery: trio.Nursery
    tls: object = None
    relay: Relay = None
    server: Server = None
    _scope: trio.CancelScope = None

    @property
    def url(self):
        return f"{'wss' if self.tls else 'ws'}://127.0.0.1:{self.relay.port}"

    @property
    def records(self):
        return self.workspace / "records"

    async def start(self):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.relay.target = listeners[0].socket.getsockname()[1]
        self.server = Server(
            workspace=self.workspace,
            env={"PATH": "/usr/bin:/bin", "WHERE": "worker"},
            authorization=wire.authorization(TOKEN),
            tls=self.tls,
            dirs=DiskOperationDirs(self.records),
        )
        self._scope = trio.CancelScope()
        self.nursery.start_soon(self._serve, self._scope, listeners)

    async def _serve(self, scope, listeners):
        with scope:
            await self.server.serve(listeners)

    def stop(self):
        self._scope.cancel()
        self.relay.target = None

    def rig(self, **options):
        worker = Worker(self.url, **{"token": TOKEN} | options)
        return Rig(
            worker, self.workspace, [tool.executor for tool in workspace_tools()], Settings(kill_grace=0.2)
        )


@asynccontextmanager
async def serving(workspace, tls=None):
    with ungrouped():
        async with trio.open_nursery() as nursery:
            served = Served(workspace, nursery, tls, Relay())
            await nursery.start(served.relay.serve)
            await served.start()
            yield served
            nursery.cancel_scope.cancel()
