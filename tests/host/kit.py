"""An agent that does what its messages say, and ways to look at what it did."""

import trio

import harness
from harness.protocols import Failure, UserItem
from harness.testing import ScriptedModel, audit, call


def obey(request):
    """`use TOOL` calls the tool, `fail` fails, and anything else is echoed."""
    last = request.items[-1]
    if isinstance(last, UserItem) and last.text.startswith("use "):
        return call(last.text.removeprefix("use "))
    return Failure("final", "out of credit") if last.text == "fail" else f"saw {last.text}"


class Desk:
    """An `agent_for`. Its tool `work` runs until `gate` is set, and `pay` needs approval."""

    def __init__(self, *, idempotent=False):
        self.gate, self.started, self.ended, self.paid = trio.Event(), [], [], []
        self.model = ScriptedModel(obey)

        @harness.tool(idempotent=idempotent)
        async def work(context: harness.ToolContext) -> str:
            self.started.append(context)
            context.progress("half way")
            await self.gate.wait()
            self.ended.append(context.session_id)
            return "worked"

        @harness.tool(needs_approval=True)
        async def pay(context: harness.ToolContext) -> str:
            self.paid.append(context.session_id)
            return "paid"

        self.agent = harness.Agent(self.model, tools=[work, pay])

    def __call__(self, session_id):
        return self.agent


async def until(holds):
    with trio.fail_after(60):
        while not holds():
            await trio.sleep(0.005)


async def logged(store, session_id):
    return [event async for event in harness.read_events(store, session_id)]


async def messages(store, session_id):
    events = await logged(store, session_id)
    return [event.text for event in events if event.type == "input" and event.record.kind == "external"]


async def standings(store):
    return {info.id: info.closed for info in await store.sessions()}


async def until_closed(store, reason, *session_ids):
    """It asks the store, since `Host.wait` would itself resume the sessions."""
    with trio.fail_after(60):
        while {(await standings(store)).get(each) for each in session_ids} != {reason}:
            await trio.sleep(0.01)


async def assert_sound(store):
    for session_id in await standings(store):
        assert not (await audit(store, session_id)).breaches
