"""Draws plans at random.

Each plan first draws which kinds of trouble it may hold, since a mix of everything seldom lets one thing go
far. Times come from a few values, so that events often fall on the same instant.
"""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any, TypeVar, get_args

from attrs import evolve

from harness.records.requests import FailureKind
from harness.testing.disk import Fate
from harness.testing.server.blocks import Wire
from harness.testing.simulator.draw_mishaps import with_mishaps
from harness.testing.simulator.draw_service import ServiceDraw
from harness.testing.simulator.draw_stories import with_story
from harness.testing.simulator.plan import (
    DISK_POINTS,
    WORLD_POINTS,
    Act,
    Fault,
    Life,
    Plan,
    PlannedAnswer,
    PlannedCall,
    Step,
)

T = TypeVar("T")

_TIMES = (0, 0, 0, 0.01, 0.1, 0.5, 1, 1, 1.5, 2, 2, 3, 5, 20, 290, 600)
_WORDS = (
    *("message", "crash", "hard", "cancel", "approval", "settings", "turn", "summary", "model_response"),
    *("awaiting", "canceling", "canceled", "completed", "compaction", "spend", "halt", "closed", "fork"),
)
_TROUBLES = (
    *("disk", "model", "bad_calls", "bulk", "images", "approvals", "agents", "slow", "budgets", "setup"),
    *("stops", "cancel", "compact", "configure", "fork", "rival", "read", "interrupt", "typed", "hooks"),
)
_ACTS: dict[str, tuple[Act, ...]] = {
    "approvals": ("approve", "edit", "deny"),
    "stops": ("stop", "stop_when_idle", "detach", "abandon", "resume"),
    **{name: (name,) for name in ("cancel", "compact", "configure", "fork", "rival")},
    "read": ("read", "note"),
}
_SETTINGS: dict[str, tuple[object, ...]] = {
    "grace": (0, 1, 30),
    "heartbeat": (0, 250),
    "max_attempts": (1, 1, 2),
    "max_operations": (1, 2),
    "max_images": (1, 2),
    "max_depth": (1,),
    "keep_tokens": (0, 100),
    "compact_at": (300, 1000),
    "output_retries": (0, 1),
    "keep_warm": (False,),
    "keep_turns": (1, 1, 2),
    "evict_early": (False,),
    "recall": (False,),
    "cache_ttl": ("1h", "off"),
}
_BUDGETS: dict[str, tuple[object, ...]] = {
    "max_turns": (0, 1, 2, 4),
    "max_cost": (0.01, 0.02, 0.04),
    "max_time": (0, 1, 2, 10),
}


def draw_plan(random: Random, *, service: bool = False) -> Plan:
    """With `service`, the plan has several processes that are alive at once."""
    draw = Draw(random, slow=not service)
    plan = with_mishaps(draw, draw.plan(), service=service)
    return with_story(ServiceDraw(draw).plan(plan) if service else plan)


class Draw:
    def __init__(self, random: Random, *, slow: bool) -> None:
        self.random = random
        self.troubles = [name for name in _TROUBLES if self.chance(0.12 if name == "typed" else 0.3)]
        self.times = _TIMES if slow and "slow" in self.troubles else _TIMES[:-2]
        self.acts: list[Act] = ["send", "send"]
        self.acts += (act for name in self.troubles for act in _ACTS.get(name, ()))
        self.forked = False

    def chance(self, share: float, trouble: str | None = None) -> bool:
        """The smallest draw is false, so that Hypothesis shrinks towards fewer faults."""
        return (trouble is None or trouble in self.troubles) and self.random.randrange(100) >= 100 * (
            1 - share
        )

    def one(self, choices: Sequence[T]) -> T:
        return choices[self.random.randrange(len(choices))]

    def time(self) -> float:
        return self.one(self.times)

    def size(self) -> int:
        return self.one((50, 300, 700, 1500, 5000)) if self.chance(0.5, "bulk") else 0

    def document(self) -> Any:
        return self.one(("pdf", "text")) if self.chance(0.5, "images") else None

    def some(self, options: dict[str, tuple[object, ...]], share: float) -> dict[str, Any]:
        return {name: self.one(values) for name, values in options.items() if self.chance(share)}

    def plan(self) -> Plan:
        return Plan(
            lives=tuple(self.life(first=not index) for index in range(self.one((1, 1, 2, 2, 3)))),
            answers=tuple(self.answers()),
            seed=(seed := self.random.randrange(1000)),
            snapshot_interval=(0, 0, 0, 0, 1, 5)[seed % 6],
            model=self.one(get_args(Wire)),
            window=self.one((2000, 4000, 100_000)) if "bulk" in self.troubles else 100_000,
            typed="typed" in self.troubles,
            hooks="hooks" in self.troubles,
            latency=self.one((0, 0, 0.01, 0.5)),
            settings=self.some(_SETTINGS, 0.15),
            fallbacks=tuple(self.one(get_args(Wire)) for _ in range(2) if self.chance(0.35, "model")),
            max_concurrent=1 if self.chance(0.3, "agents") else None,
            history=self.one((1, 3, 20)) if self.chance(0.15) else 0,
        )

    def life(self, *, first: bool) -> Life:
        session: Any = "fork" if self.forked and self.chance(0.6) else "main"
        errands: Any = ("approve", "deny") * ("approvals" in self.troubles) + ("stop",) * (
            "stops" in self.troubles
        )
        if errands and not first and self.chance(0.4):
            return Life(faults=self.faults(), session=session, errand=self.one(errands))
        steps = [Step("send", image=self.chance(0.4, "images"), document=self.document())] if first else []
        steps += [self.step() for _ in range(self.random.randrange(5))]
        faults = self.faults() if self.chance(0.7) else ()
        if steps and self.chance(0.4):
            # Random faults seldom hit the moment after a step, when the most work is half done.
            aim = steps[-1]
            if aim.do in ("stop", "cancel", "abandon") and self.chance(0.6):
                faults = (Fault(self.one(("signal", "sync:canceling", "write:canceled")), 1, "kill"),)
            else:
                steps.append(Step(self.one(("kill", "power")), aim.at + self.one((0, 0.01, 0.3, 1))))
        if "model" in self.troubles:
            steps += [Step("complete", each.at + 1, each.n, n) for n, each in enumerate(steps[:3])]
        self.forked |= any(step.do == "fork" for step in steps)
        return Life(
            steps=tuple(steps),
            faults=faults,
            session=session,
            downtime=0 if first else self.one((0, 0, 1, 10, 1000, 5000)),
            instructions="Be brief." if self.chance(0.5, "setup") else "",
            settings=self.some(_BUDGETS, 0.3) if "budgets" in self.troubles else {},
            followed=self.chance(0.5, "read"),
            resume=not self.chance(0.3),
        )

    def faults(self) -> tuple[Fault, ...]:
        return tuple(self.fault() for _ in range(self.one((0, 1, 1, 1, 1, 2))))

    def step(self) -> Step:
        act, at = self.one(self.acts), self.time()
        match act:
            case "send":
                image, interrupt = self.chance(0.4, "images"), self.chance(0.6, "interrupt")
                return Step(
                    act,
                    at,
                    self.random.randint(1, 5),
                    self.size(),
                    image,
                    interrupt,
                    document=self.document(),
                )
            case "configure":
                return Step(act, at, model=self.one((None, *get_args(Wire))))
            case "detach":
                return Step(act, at, size=self.one((0, 1, 30)))
            case "fork":
                return Step(act, at + 0.5, self.one((1, 1, 1, 2, 3)))
            case "cancel" | "approve" | "edit" | "deny":
                return Step(act, at + self.one((0, 1)), self.one((1, 1, 2, 3)))
        return Step(act, at)

    def fault(self) -> Fault:
        kind: Any = self.one(("error", "full") if self.chance(0.6, "disk") else ("kill", "power"))
        fate: Any = self.one(get_args(Fate)) if kind == "power" else "lost"
        match self.random.randrange(6):
            case 0 | 1:
                return Fault("any", self.random.randint(1, 80), kind, fate)
            case 2:
                return Fault(self.one(("write", "sync")), self.random.randint(1, 10), kind, fate)
            case 3:
                return Fault(f"{self.one(('write', 'sync'))}:{self.one(_WORDS)}", 1, kind, fate)
        points = DISK_POINTS if kind in ("error", "full") or self.chance(0.2) else WORLD_POINTS
        return Fault(self.one(points), self.one((1, 1, 2, 3)), kind, fate)

    def answers(self) -> Iterator[PlannedAnswer]:
        """Failures come in runs, or no retry limit would ever be reached."""
        if self.chance(0.7):
            yield PlannedAnswer(
                calls=tuple(self.call() for _ in range(self.one((1, 2, 3)))), thinks=self.chance(0.5)
            )
        if self.chance(0.1, "bad_calls"):
            yield from [PlannedAnswer(calls=(PlannedCall("no such tool!"),))] * self.one((4, 10))
        for _ in range(self.random.randrange(5)):
            answer = self.answer()
            yield from [answer] * (self.one((1, 1, 2, 3)) if answer.fails or answer.says == "cut" else 1)

    def answer(self) -> PlannedAnswer:
        if self.chance(0.3, "model"):
            return PlannedAnswer(takes=self.time(), fails=self.one(get_args(FailureKind)))
        return PlannedAnswer(
            calls=tuple(self.call() for _ in range(self.one((0, 1, 1, 2, 3)))),
            says=self.one(("nothing", "refusal", "cut", "call_as_text"))
            if self.chance(0.4, "model")
            else "wrong"
            if self.chance(0.3, "hooks")
            else "text",
            size=self.size() // 4,
            thinks=self.chance(0.5),
            takes=self.time(),
            misses=self.chance(0.3, "bulk"),
        )

    def call(self) -> PlannedCall:
        tool = "agent" if self.chance(0.4, "agents") else self.one(("command", "command", "lookup", "action"))
        tool = "Recall" if self.chance(0.15, "bulk") else tool
        call = PlannedCall(
            tool="no such tool!" if self.chance(0.15, "bad_calls") else tool,
            takes=self.time() + self.one((0, 0, 3)),
            ends="never" if self.chance(0.2, "slow") else "failed" if self.chance(0.15) else "completed",
            size=self.size(),
            image=self.chance(0.4, "images"),
            background=self.chance(0.15),
            approval=self.chance(0.5, "approvals"),
            hook=self.one(("refuses", "changes", "changes", "raises"))
            if self.chance(0.5, "hooks")
            else "passes",
            lane=self.chance(0.15),
            after_lane=self.chance(0.3),
            outage=self.chance(0.3, "model"),
            timeout=self.one((0, 1, 2)) if self.chance(0.1) else None,
            wire_id=self.one(("same", "call00002", "not legal!", "x" * 50))
            if self.chance(0.6, "bad_calls")
            else "",
            garbled=self.chance(0.15, "bad_calls"),
        )
        if call.tool in ("lookup", "action") and call.outage:  # Only a command can be out of reach.
            return evolve(call, waits=2 if call.takes % 2 else 700, sleeps=call.lane)
        serves = call.tool == "command" and call.after_lane and not call.background
        return evolve(call, serves=1.5 if call.takes % 2 else 10**5) if serves else call
