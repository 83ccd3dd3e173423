"""An agent in front of the strict server."""

from contextlib import asynccontextmanager

import trio
from attrs import define, field

import harness
from harness.testing import ProviderServer
from tests.llm.kit import client


@define
class Rig:
    server: ProviderServer
    wire: str
    store: harness.MemoryStore = field(factory=harness.MemoryStore)
    ran: list = field(factory=list)
    """The `say` of every `work` that started."""

    def agent(self, model=None, instructions="", **settings):
        async def work(say: str, seconds: float = 0, times: int = 1) -> str:
            """Answer after a while."""
            self.ran.append(say)
            await trio.sleep(seconds)
            return say * times

        return harness.Agent(
            model or client(self.server, self.wire),
            instructions=instructions,
            tools=[work, harness.tools.cancel(), harness.tools.bash()],
            store=self.store,
            settings=harness.Settings(**{"max_repeats": 0} | settings),
        )

    async def run(self, prompt="Go", **options):
        return await self.agent(**options).run(prompt, session="s")

    async def records(self, tag):
        return [event.record async for event in harness.read_events(self.store, "s") if event.type == tag]

    def received(self, purpose="regular"):
        return [each for each in self.server.requests if not each.refusal and each.request.purpose == purpose]

    @property
    def last(self):
        """The items of the last request."""
        return self.server.requests[-1].request.items


@asynccontextmanager
async def serving(wire, script, *, refused=(), **options):
    """Run a server. On exit, check that each of its refusals mentions one of `refused`."""
    async with ProviderServer(script, **options) as server:
        yield Rig(server, wire)
    assert [each for each in server.refusals if not any(words in each.message for words in refused)] == []


def extends(later, earlier):
    return later.blocks[: len(earlier.blocks)] == earlier.blocks
