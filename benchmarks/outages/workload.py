"""The scripted model, and the verdict from what it was told and from files that the commands wrote."""

import random
import re
from collections import Counter
from itertools import count
from pathlib import Path

from attrs import define, field

import harness
from harness.protocols import Request, ToolCall
from harness.records.log import Halt
from harness.testing import audit, call

COMMANDS_PER_SESSION = 6


@define
class Workload:
    folder: Path
    chance: random.Random
    last: dict[str, Request] = field(factory=dict)
    """The newest request that each session got a reply to."""
    _marks: "count[int]" = field(factory=count)

    def reply(self, request: Request) -> str | list[ToolCall]:
        self.last[session := request.items[0].text] = request
        if len(_issued(request)) >= COMMANDS_PER_SESSION:
            return "Done."
        extra = [call("marks__mark", number=next(self._marks))] if session.startswith("mcp") else []
        return [self._command(), self._command(), *extra]

    def _command(self) -> ToolCall:
        mark, seconds = next(self._marks), self.chance.choice([0, 0.1, 0.5, 1, 3, 8])
        return call(
            "Bash",
            command=f"echo {mark} >>ran; sleep {seconds}; echo {mark} >>ended; echo result-$(({mark})).",
        )

    async def verdict(
        self, store: harness.FileStore, sessions: list[str]
    ) -> tuple[dict[str, int], dict[str, int]]:
        """Return what happened, and the breaches."""
        ran, ended, marked = (Counter(self._words(name)) for name in ("ran", "ended", "mcp-ran"))
        issued = [mark for request in self.last.values() for mark in _issued(request)]
        told = " ".join(item.text for request in self.last.values() for item in request.items)
        results = Counter(re.findall(r"result-(\d+)\.", told))
        closed = {info.id: info.closed for info in await store.sessions()}
        records = [event.record for name in closed async for event in harness.read_events(store, name)]
        outages = Counter(each.outage for each in records if isinstance(each, Halt))
        happened = {
            "sessions": len(sessions),
            "commands": len(issued),
            "MCP calls that reached the server": len(marked),
            "of those, with an unknown outcome": sum(f"marked-{mark}." not in told for mark in marked),
            "parked by the provider": outages["model"],
            "parked by the worker or the MCP server": outages["operation"],
        }
        return happened, {
            "commands cancelled": sum(mark not in ended for mark in ran),
            "commands or MCP calls repeated": sum(times > 1 for times in (ran + marked).values()),
            "commands that never ran, or ran unasked": len(set(issued) ^ set(ran)),
            "results lost or doubled": sum(results[mark] != 1 for mark in issued),
            "sessions not done": sum(closed.get(name) != "done" for name in sessions),
            "found by harness check": sum([len((await audit(store, name)).breaches) for name in closed]),
        }

    def _words(self, name: str) -> list[str]:
        return path.read_text().split() if (path := self.folder / name).exists() else []


def _issued(request: Request) -> list[str]:
    calls = (part for item in request.items for part in item.content if isinstance(part, ToolCall))
    return [mark for each in calls for mark in re.findall(r"echo (\d+) >>ran", each.arguments)]
