"""The scripted model and tool that replay a workload.

The model knows only what is in its requests. Each reply takes every step whose results it has read, so all
policies batch in the same way. When woken with no step to take, the model polls or gives a short reply.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import Literal, TypeAlias

import trio
from attrs import frozen

from benchmarks.cost.billing import Purpose
from benchmarks.cost.workload import MAX_SECONDS, Step, Workload
from harness.core.items import TOKENS_PER_ITEM, content_tokens
from harness.protocols import (
    AssistantItem,
    Item,
    Job,
    JsonObject,
    Outcome,
    Recovery,
    Text,
    ToolCall,
    ToolSpec,
    Work,
)
from harness.records.text import BYTES_PER_TOKEN

IDLE_TOKENS, IDLE_SECONDS = 10, 2.0
"""A reply that only goes back to sleep."""
POLL_TOKENS = 30
SUMMARY_TOKENS, SUMMARY_SECONDS = 3000, 45.0
FIRST_WAIT, POLL_WAIT = 30.0, 290.0
"""The longest first wait that Codex allows, and the longest poll that keeps a 5-minute cache alive."""
LEAST_PAUSE = 1.0
"""A shorter wait after calls is treated as the recorded harness's own delay, not as an approval."""

Polls: TypeAlias = Literal["all", "newest"] | None
"""Which running calls the model polls: all of them, or those of the newest batch that has any."""

_RESULT = re.compile(r"#(\d+);")


def filler(tokens: int, start: str = "") -> str:
    """Text that makes an item of this size."""
    return start.ljust(max(1, tokens - TOKENS_PER_ITEM) * BYTES_PER_TOKEN, "x")


@frozen
class Move:
    purpose: Purpose
    seconds: float
    output: int
    reasoning: int = 0
    calls: tuple[ToolCall, ...] = ()

    @property
    def content(self) -> tuple[Text | ToolCall, ...]:
        rest = self.output - content_tokens(self.calls)
        return (Text("x" * rest * BYTES_PER_TOKEN), *self.calls) if rest > 0 else self.calls or (Text("x"),)


class Script:
    """Which steps have been taken, and which can be."""

    def __init__(self, workload: Workload, *, polls: Polls) -> None:
        self._steps = list(workload.numbered())
        self._polls = polls
        self._next = 0
        """The first step that the model has not reached."""
        self._blocked: defaultdict[int, list[int]] = defaultdict(list)
        """Steps that have been reached, keyed by a call that they wait for."""
        self._unread: dict[int, int] = {}
        """Each running call, and how many results had been read when it began: the same for one batch."""
        self._read: set[int] = set()
        self._told = False

    @property
    def upcoming(self) -> Step | None:
        return self._steps[self._next][0] if self._next < len(self._steps) else None

    def message(self) -> str:
        """Return the user's message before the next step."""
        self._told = True
        return filler(self._steps[self._next][0].user_tokens)

    def move(self, items: Sequence[Item]) -> Move:
        news = takewhile(lambda item: not isinstance(item, AssistantItem), reversed(items))
        results = [int(found[1]) for item in news if (found := _RESULT.search(item.text, 0, 100))]
        if ready := [self._steps[index] for index in self._ready(results)]:
            numbers = [number for _, calls in ready for number in calls]
            self._unread |= dict.fromkeys(numbers, len(self._read))
            return Move(
                "work",
                max(step.model_s for step, _ in ready),
                sum(step.output_tokens for step, _ in ready),
                sum(step.reasoning_tokens for step, _ in ready),
                _calls("start", numbers),
            )
        if self._polls and self._unread:
            since = max(self._unread.values()) if self._polls == "newest" else 0
            polls = _calls("poll", sorted(number for number, began in self._unread.items() if began >= since))
            return Move("poll", IDLE_SECONDS, POLL_TOKENS * len(polls), calls=polls)
        purpose: Purpose = "work" if not self._unread else "early wake" if results else "heartbeat"
        return Move(purpose, IDLE_SECONDS, IDLE_TOKENS)

    def _ready(self, results: list[int]) -> list[int]:
        self._read.update(results)
        for number in results:
            self._unread.pop(number, None)
        candidates = [index for number in results for index in self._blocked.pop(number, ())]
        if self.upcoming and not (candidates or self._unread or self._blocked) and self._may_go_on():
            self._told = False
            while not candidates or (self.upcoming and self.upcoming.needs is not None):
                candidates.append(self._next)
                self._next += 1
        ready = []
        for index in sorted(candidates):
            if missing := set(self._steps[index][0].needs or ()) - self._read:
                self._blocked[max(missing)].append(index)
            else:
                ready.append(index)
        return ready

    def _may_go_on(self) -> bool:
        """Return whether the model continues, rather than waiting for the user."""
        last, step = (self._steps[index][0] for index in (self._next - 1, self._next))
        return self._told or _waits_within(last, step)


def _waits_within(step: Step, after: Step) -> bool:
    """Return whether the user's action before `after` happens during the calls of `step`.

    This is never so for a step with `needs`, which may not be the last to finish.
    """
    return bool(step.calls) and (step.needs is None or not (after.user_wait_s or after.user_tokens))


def _calls(verb: str, numbers: Sequence[int]) -> tuple[ToolCall, ...]:
    return tuple(ToolCall("Run", json.dumps({verb: number})) for number in numbers)


class Run:
    """A tool and its executor: a call sleeps for its duration, and returns a result of its size.

    A wait for the user after calls counts as a wait for approval, and any text typed meanwhile arrives
    with the results.
    """

    spec = ToolSpec("Run", "", {"type": "object"})
    type, version = "run", 1
    recovery: Recovery = "report"

    def __init__(self, workload: Workload, *, polls: bool) -> None:
        self.executor = self
        self._polls = polls
        self._ends: dict[int, float] = {}
        self._calls: list[tuple[float, int, bool]] = []
        for step, after in zip(workload.steps, (*workload.steps[1:], None), strict=True):
            wait, typed = (
                (after.user_wait_s, after.user_tokens) if after and _waits_within(step, after) else (0, 0)
            )
            for call in step.calls:
                asks = wait >= LEAST_PAUSE
                self._calls.append((call.run_s + (0 if asks else wait), call.result_tokens + typed, asks))
                typed = 0

    def translate(self, arguments: JsonObject) -> Work:
        asks = "start" in arguments and self._calls[_number(arguments)][2]
        return Work(arguments, timeout=2 * MAX_SECONDS, needs_approval=asks)

    async def run(self, job: Job) -> Outcome:
        number = _number(job.state)
        seconds, tokens, _ = self._calls[number]
        # Time must pass, or a call could end before its siblings were approved.
        end = self._ends.setdefault(number, trio.current_time() + max(seconds, 1e-4))
        max_wait = FIRST_WAIT if "start" in job.state else POLL_WAIT
        if self._polls and end > trio.current_time() + max_wait:
            await trio.sleep(max_wait)
            return Outcome.of("completed", f"Still running as {number}.")
        await trio.sleep_until(end)
        return Outcome.of("completed", filler(tokens, f"#{number};"))


def _number(arguments: JsonObject) -> int:
    (number,) = arguments.values()
    assert isinstance(number, int)
    return number
