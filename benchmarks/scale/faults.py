"""Kill and pause workers and crash the database, while sessions run commands and functions.

Half of the sessions get one message and work to the end, so that nothing but Temporal can bring them back.
The others keep getting short jobs, each sent twice. The verdict compares the logs with what the senders
were told, and with a file that the commands and functions wrote themselves.
"""

import asyncio
import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count

from attrs import define, field
from click.testing import CliRunner

from benchmarks.scale.fleet import Fleet, read, until
from harness import aio
from harness.cli import cli
from harness.core.prompts import OUTCOME_UNKNOWN
from harness.protocols import ToolCall
from harness.records.events import Event
from harness.records.inputs import Crash, Input, Message
from harness.records.log import ModelResponse, ToolCallStatus

MACHINES = 3
FAULTS = ("kill", "pause", "kill", "crash database", "kill", "retire", "pause", "kill two")


@define
class Trial:
    fleet: Fleet
    crash_database: Callable[[], None]
    chance: random.Random
    logs: dict[str, list[Event]]
    done: Counter[str] = field(factory=Counter)
    acknowledged: set[tuple[str, str]] = field(factory=set)
    enough: asyncio.Event = field(factory=asyncio.Event)

    @property
    def steady(self) -> list[str]:
        return list(self.logs)[::2]

    @property
    def occasional(self) -> list[str]:
        return list(self.logs)[1::2]

    @property
    def pace(self) -> float:
        """The longest that a call takes. It grows with the sessions, so that one computer can keep up."""
        return max(1, len(self.logs) / 10)

    async def send(self, session: str, turns: int, input_id: str) -> None:
        await self.fleet.client.send(session, f"work {turns} {self.pace}", input_id=input_id)
        self.acknowledged.add((session, input_id))

    async def keep_sending(self, session: str) -> None:
        for number in count(1):
            with suppress(TimeoutError):
                await asyncio.wait_for(self.enough.wait(), self.chance.uniform(0, 6 * self.pace))
                return
            for _ in range(2):
                await self.send(session, 2, f"m{number}")

    async def owners(self) -> dict[str, str]:
        """For each steady session, the machine that asked for its latest reply. Blank before the first."""
        await self.read_logs(self.steady)
        replies = {
            id: [each.text for each in self.logs[id] if each.type == "model_response"] for id in self.steady
        }
        return {id: texts[-1] if texts else "" for id, texts in replies.items()}

    async def read_logs(self, sessions: Sequence[str]) -> None:
        for id in sessions:
            self.logs[id] += await read(self.fleet.store, id, len(self.logs[id]))

    async def none_is_on(self, *machines: str) -> bool:
        return set((await self.owners()).values()).isdisjoint(machines)

    async def strike(self, fault: str) -> None:
        """Inject a fault into the busiest machine, and return once its steady sessions resume elsewhere."""
        fleet = self.fleet
        load = Counter((await self.owners()).values())
        victims = sorted(fleet.machines, key=lambda name: -load[name])[: 2 if fault == "kill two" else 1]
        moved = partial(until, partial(self.none_is_on, *victims), self.pace / 5)
        self.done[f"faults: {fault}"] += 1
        if fault == "crash database":
            await asyncio.to_thread(self.crash_database)
            return
        self.done[f"steady sessions moved by: {fault}"] += sum(load[name] for name in victims)
        if fault == "pause":
            await fleet.pause(victims[0])
            await moved()
            fleet.wake(victims[0])
            return
        await asyncio.gather(*map(fleet.retire if fault == "retire" else fleet.kill, victims))
        await asyncio.gather(*(fleet.start_machine() for _ in victims))
        await moved()

    async def unfinished(self) -> int:
        """Query only the store, because a client's `wait` would itself resume a session."""
        return sum(info.closed != "done" for info in await aio.call(self.fleet.store.sessions))

    async def all_ended(self) -> bool:
        return not await self.unfinished()


async def run(
    fleet: Fleet, crash_database: Callable[[], None], *, sessions: int, faults: Sequence[str], seed: int
) -> tuple[dict[str, int], dict[str, int]]:
    """Returns what was done, and the breaches."""
    trial = Trial(
        fleet, crash_database, random.Random(seed), {f"s{number}": [] for number in range(sessions)}
    )
    await fleet.start_sandbox()
    await asyncio.gather(*(fleet.start_machine() for _ in range(MACHINES)))
    # The steady ones come last, since each adds to the load permanently.
    for turns, ids in ((2, trial.occasional), (10**6, trial.steady)):
        for first in range(0, len(ids), 10):
            await asyncio.gather(*(trial.send(id, turns, "m0") for id in ids[first : first + 10]))
    await until(partial(trial.none_is_on, ""))
    async with asyncio.TaskGroup() as senders:
        for id in trial.occasional:
            senders.create_task(trial.keep_sending(id))
        for fault in faults:
            await asyncio.sleep(trial.chance.uniform(0.5, 2))
            await trial.strike(fault)
        trial.enough.set()
    (fleet.folder / "enough").touch()
    with suppress(TimeoutError):
        await until(trial.all_ended, 0.25)
    breaches = {"sessions that did not end": await trial.unfinished()}
    # A resumed worker must survive too, and have time to do any damage before the final check.
    await asyncio.gather(*map(fleet.retire, list(fleet.machines)))
    await trial.read_logs(list(trial.logs))
    breaches["sessions that fail harness check"] = await asyncio.to_thread(
        _check, fleet.url, list(trial.logs)
    )
    effects = (fleet.folder / "effects").read_text().split()
    done, more = judge(trial.logs, trial.acknowledged, effects)
    return dict(sorted(trial.done.items())) | done, breaches | more


def judge(
    logs: dict[str, list[Event]], acknowledged: set[tuple[str, str]], marks: list[str]
) -> tuple[dict[str, int], dict[str, int]]:
    effects, messages, done = Counter(marks), Counter[tuple[str, str]](), Counter(sessions=len(logs))
    calls: dict[tuple[str, str], ToolCall] = {}
    reported, wrong = set(), 0
    for session, event in ((session, event) for session, log in logs.items() for event in log):
        match event.record:
            case Input(id=input_id, payload=Message()):
                messages[session, input_id] += 1
            case Input(payload=Crash()):
                done["resumes after a crash"] += 1
            case ModelResponse(content=content):
                done["turns"] += 1
                calls |= {(session, part.id): part for part in content if isinstance(part, ToolCall)}
            case ToolCallStatus(final=True, call=id, status=status):
                call = calls.pop((session, id))
                reported.add(mark := re.findall("[0-9a-f]{16}", call.arguments)[0])
                done["commands" if call.name == "Bash" else "functions"] += 1
                if call.name == "charge" and event.text == OUTCOME_UNKNOWN:
                    done["functions reported as unknown"] += 1
                else:
                    wrong += not (status == "completed" and event.text == mark and mark in effects)
    return {**done, "messages": len(acknowledged), "side effects": len(marks)}, {
        "side effects repeated": sum(times > 1 for times in effects.values()),
        "side effects with no result": len(effects.keys() - reported),
        "calls never reported": len(calls),
        "results lost or wrong": wrong,
        "messages not logged exactly once": sum(messages[each] != 1 for each in acknowledged | set(messages)),
    }


def _check(url: str, sessions: list[str]) -> int:
    return sum(CliRunner().invoke(cli, ["check", id, "--store", url]).exit_code != 0 for id in sessions)
