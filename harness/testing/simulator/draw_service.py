"""Turns a drawn plan into one of several hosts. Its times are short, because hosts and links poll."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, get_args

from attrs import evolve

from harness.testing.simulator.plan import (
    Act,
    Fault,
    Life,
    Outage,
    Part,
    Plan,
    PlannedAnswer,
    PlannedCall,
    Step,
)

if TYPE_CHECKING:
    from harness.testing.simulator.draw import Draw

_TROUBLES = ("crashes", "pauses", "partitions", "clocks", "deploys", "outages", "worker")
_STARTS = (0, 0, 0.1, 0.5, 1, 2, 3, 6)
_LENGTHS = (1, 3, 8, 8, 14, 22)
"""Around a lease, a worker's patience, the store's timeout and a link's idle timeout."""
_SHIFTS = (-3600, -30, -2, 2, 30, 3600)
_MOMENTS = (
    *("sync:message", "sync:message", "write:message", "sync:awaiting", "sync:turn", "sync:closed"),
    *("sync:completed", "write:completed", "write:model_response", "sync:canceling", "size", "post"),
    *("write:turn", "write:closed", "start", "finish", "reply", "request", "ack"),
)
_SETTINGS = {"operation_timeout": 30, "retry_timeout": 20}


class ServiceDraw:
    def __init__(self, draw: "Draw") -> None:
        self.draw, self.one = draw, draw.one
        self.troubles = [name for name in _TROUBLES if draw.chance(0.25 if name == "worker" else 0.45)]
        self.store: Any = self.one(("files", "postgres", "postgres"))
        self.spread = self.store == "postgres" and draw.chance(0.6)

    def chance(self, share: float, trouble: str) -> bool:
        return trouble in self.troubles and self.draw.chance(share)

    def plan(self, base: Plan) -> Plan:
        self.draw.forked = False
        lives = [self.host(index) for index in range(self.one((2, 2, 3)))]
        if self.draw.chance(0.15):
            lives.append(evolve(self.draw.life(first=False), downtime=self.one(_STARTS)))
        if self.chance(0.5, "crashes"):
            lives[:2] = self.lose_an_answer(*lives[:2])
        return evolve(
            base,
            lives=tuple(lives),
            answers=(*self.long_work(), *map(_shortened, base.answers)),
            latency=self.one((0, 0, 0.01, 0.01, 0.2)),
            settings=base.settings | _SETTINGS,
            store=self.store,
            worker="worker" in self.troubles,
            outages=tuple(self.outages(len(lives))),
        )

    def long_work(self) -> Iterator[PlannedAnswer]:
        """Most sessions would rest before a second process came."""
        if self.draw.chance(0.7):
            tool = self.one(("command", "command", "command", "lookup", "action", "agent"))
            waits = self.one((0, 2, 12)) if tool in ("lookup", "action") else 0
            yield PlannedAnswer((PlannedCall(tool, self.one((2, 4, 9, 16)), waits=waits),))
            if tool == "agent":
                yield PlannedAnswer((PlannedCall(takes=self.one((2, 9))),))

    def lose_an_answer(self, first: Life, second: Life) -> list[Life]:
        """The first host dies around a message's commit, and the client tries the second."""
        n, at = self.one(((1, 0.5), (2, 1)))
        fault = Fault(self.one(("write:message", "sync:message", "sync:message", "ack")), n)
        return [
            evolve(first, faults=(*first.faults, fault)),
            evolve(second, steps=(*second.steps, Step("send", at, n)), downtime=0),
        ]

    def host(self, index: int) -> Life:
        base = self.draw.life(first=not index)
        steps = [each for each in base.steps if each.do not in ("kill", "power")]
        steps += self.steps(index)
        steps += [Step("send", each.at + 1, refused=True) for each in steps if each.do == "stop"]
        faults = [
            evolve(each, lasts=self.one(_LENGTHS)) if each.kind == "full" else each for each in base.faults
        ]
        faults = [each for each in faults if "crashes" in self.troubles or each.kind in ("error", "full")]
        return Life(
            steps=tuple(steps),
            faults=(*faults, *self.faults()),
            session=base.session,
            downtime=self.one(_STARTS) if index else 0,
            instructions=base.instructions,
            settings=base.settings,
            followed=base.followed,
            host=True,
            detach_timeout=self.one((0, 1, 30)),
            machine=index * self.spread,
            skew=self.one(_SHIFTS) if self.spread and self.chance(0.5, "clocks") else 0,
        )

    def steps(self, index: int) -> Iterator[Step]:
        def step(*acts: Act, **more: Any) -> Step:
            return Step(self.one(acts), self.one(_STARTS) + self.one((0, 0.01, 1)), **more)

        if index and self.draw.chance(0.7):  # Often a redelivery, as when a client tries another server.
            yield step("send", n=self.one((1, 1, 2, 3)))
        if self.draw.chance(0.4):
            yield step("wait")
        if self.chance(0.4, "crashes"):
            yield step("kill", "kill", "power")
        if self.chance(0.6, "deploys"):
            yield step("leave")
        if self.chance(0.5, "clocks"):
            yield step("clock", by=self.one(_SHIFTS))
        if self.chance(0.4, "worker"):
            yield step("kill_worker", "kill_worker", "power_worker", size=self.one(_LENGTHS))

    def faults(self) -> Iterator[Fault]:
        kinds: dict[str, Any] = {"pauses": "pause", "partitions": "cut", "crashes": "kill"}
        for trouble, kind in kinds.items():
            if self.chance(0.5, trouble):
                lasts = 0 if kind == "kill" else self.one(_LENGTHS[2:])
                yield Fault(self.one(_MOMENTS), self.one((1, 1, 2)), kind, lasts=lasts)

    def outages(self, lives: int) -> Iterator[Outage]:
        shares = dict.fromkeys(get_args(Part), (0.35, "outages"))
        shares |= {"process": (0.5, "pauses"), "store": (0.5, "partitions"), "worker": (0.5, "worker")}
        for part, (share, trouble) in shares.items():
            if self.chance(share, trouble):
                alone = part == "process" or self.draw.chance(0.5 * (part != "provider"))
                lasts = self.one((*_LENGTHS, 45)) if part == "provider" else self.one(_LENGTHS)
                yield Outage(part, self.one(_STARTS), lasts, self.one(range(lives)) if alone else None)


def _shortened(answer: PlannedAnswer) -> PlannedAnswer:
    calls = tuple(evolve(call, waits=min(call.waits, 12)) for call in answer.calls)
    return evolve(answer, calls=calls, retry_after=answer.retry_after and min(answer.retry_after, 30))
