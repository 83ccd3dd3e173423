"""A scripted agent on the mock clock, with one tool that takes as long as it is told to."""

import trio
from attrs import define, field

import harness
from harness.testing import ScriptedModel, audit, call


def work(seconds, say=None, tool="work"):
    return call(tool, seconds=seconds, say=say or f"after {seconds}")


@define
class Rig:
    store: harness.MemoryStore = field(factory=harness.MemoryStore)
    model: ScriptedModel = None
    asked_at: list = field(factory=list)
    """When each request left, in whole tenths of a second."""
    started: list = field(factory=list)
    finished: list = field(factory=list)

    def agent(self, *script, delay=0, tools=(), settings=None, **options):
        """Once the script has run out, the model says "Done."."""
        steps = iter(script)

        def reply(request):
            self.asked_at.append(round(trio.current_time() - delay, 1))
            return "A summary." if request.purpose == "summary" else next(steps, "Done.")

        async def work(seconds: float, say: str, context: harness.ToolContext) -> str:
            """Answer after a while."""
            self.started.append(say)
            context.progress(f"on the way to {say}")
            await trio.sleep(seconds)
            self.finished.append(say)
            return say

        self.model = ScriptedModel(reply, delay=delay)
        variants = [
            harness.tool(work),
            harness.tool(work, name="aside", background=True),
            harness.tool(work, name="safe", idempotent=True),
            harness.tool(work, name="risky", needs_approval=True),
        ]
        return harness.Agent(
            self.model,
            tools=[*variants, *tools],
            store=self.store,
            settings=harness.Settings(**settings or {}),
            **options,
        )

    def seen(self, request=-1):
        return [item.text for item in self.model.requests[request].items if item.text]

    async def records(self, tag, session="s"):
        return [event.record async for event in harness.read_events(self.store, session) if event.type == tag]

    async def crash(self):
        """What a kill -9 would leave now: the logs so far, with no owner."""
        after = Rig()
        for info in await self.store.sessions():
            await after.store.create(info.id, self.store.read(info.id))
        return after

    async def breaches(self, session="s"):
        return list(map(str, (await audit(self.store, session)).breaches))
