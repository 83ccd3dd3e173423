"""A model that makes whatever calls its latest message lists, so that a test reads as calls and results."""

import json

import harness
from harness.protocols import Text, ToolCall, UserItem
from harness.testing import ScriptedModel


def puppet(request):
    last = request.items[-1]
    if isinstance(last, UserItem) and last.text.startswith("[["):
        return [ToolCall(name, json.dumps(arguments)) for name, arguments in json.loads(last.text)]
    return "Done."


def call(tool, /, **arguments):
    return tool, arguments


def batch(*calls):
    return json.dumps(calls)


class Rig:
    """An agent with a puppet. Results are the records of the log."""

    def __init__(self, tools, workspace=".", store=None, **settings):
        self.model, self.store = ScriptedModel(puppet), store or harness.MemoryStore()
        self.agent = harness.Agent(
            self.model,
            tools=tools,
            workspace=workspace,
            store=self.store,
            settings=harness.Settings(**{"grace": 600, **settings}),
        )

    async def run(self, *calls):
        """The results of one batch in a new session, in call order."""
        result = await self.agent.run(batch(*calls))
        assert result.status == "done"
        return await self.results(result.session_id)

    async def one(self, tool, /, **arguments):
        [result] = await self.run((tool, arguments))
        return result.status, text(result)

    async def records(self, session_id, tag):
        commits = [commit async for commit in self.store.read(session_id)]
        return [record for commit in commits for record in commit.records if record.tag == tag]

    async def results(self, session_id):
        latest = {record.call: record for record in await self.records(session_id, "tool_call_status")}
        return list(latest.values())


def text(result):
    return "\n".join(part.text for part in result.content if isinstance(part, Text))
