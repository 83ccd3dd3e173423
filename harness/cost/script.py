"""The scripted model and tool that replay a workload.

The model knows only what is in its requests. Each reply takes every step whose results it has read, so all
policies batch in the same way. When woken with no step to take, the model polls or gives a short reply.
If a step quotes something that has left the context, the model first spends a request on recalling it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, repeat, takewhile
from typing import Literal, TypeAlias

import trio
from attrs import frozen

from harness import Settings
from harness.core.items import TOKENS_PER_ITEM, content_tokens
from harness.cost.billing import Purpose
from harness.cost.view import RECALLED, View, label
from harness.cost.workload import MAX_SECONDS, Reuse, Step, Workload
from harness.protocols import (
    AssistantItem,
    Item,
    Job,
    JsonObject,
    Opaque,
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
RECALL_TOKENS, RECALL_FRAME, RECALL_SECONDS = 30, 20, 4.0
"""The output for each item that is recalled, the tokens around it when it returns, and the reply's time."""
RECALLS_PER_STEP = 2
"""An eviction may come between a recall and its step, and make another necessary."""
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
    names: str = ""
    """The labels of the reply's text."""

    @property
    def content(self) -> tuple[Opaque | Text | ToolCall, ...]:
        """Reasoning is signed, so it stays in the context until the prefix changes."""
        thought = (Opaque("scripted", {"tokens": self.reasoning}),) if self.reasoning else ()
        rest = self.output - self.reasoning - content_tokens(self.calls)
        text = self.names.ljust(rest * BYTES_PER_TOKEN, "x") or "x" * (not self.calls)
        return (*thought, *([Text(text)] if text else []), *self.calls)


class Script:
    """Which steps have been taken, and which can be."""

    def __init__(self, workload: Workload, *, polls: Polls) -> None:
        self.taken = 0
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
        self._reuse = workload.reuse or (Reuse(),) * len(self._steps)
        self._quoted = {name for each in workload.reuse for holders in each.quotes for name in holders}
        self._view = View(whole_above=Settings().max_result_tokens * 9 // 10)
        self._held: list[int] = []
        """Steps that are ready but for a recall."""
        self._recalls = 0

    @property
    def upcoming(self) -> Step | None:
        return self._steps[self._next][0] if self._next < len(self._steps) else None

    def message(self) -> str:
        """Return the user's message before the next step."""
        self._told = True
        return filler(self._steps[self._next][0].user_tokens, label(f"u{self._next}.0"))

    def move(self, items: Sequence[Item]) -> Move:
        news = takewhile(lambda item: not isinstance(item, AssistantItem), reversed(items))
        results = [int(found[1]) for item in news if (found := _RESULT.search(item.text, 0, 100))]
        if ready := [*self._held, *self._ready(results)]:
            return self._recall(ready, items) or self._work(ready)
        if self._polls and self._unread:
            since = max(self._unread.values()) if self._polls == "newest" else 0
            running = sorted(number for number, began in self._unread.items() if began >= since)
            polls = tuple(ToolCall("Run", json.dumps({"poll": number})) for number in running)
            return Move("poll", IDLE_SECONDS, POLL_TOKENS * len(polls), calls=polls)
        purpose: Purpose = "work" if not self._unread else "early wake" if results else "heartbeat"
        return Move(purpose, IDLE_SECONDS, IDLE_TOKENS)

    def _recall(self, ready: list[int], items: Sequence[Item]) -> Move | None:
        if not self._quoted or self._recalls == RECALLS_PER_STEP:
            return None
        self._view.see(items)
        if not (missing := self._view.missing(each for index in ready for each in self._reuse[index].quotes)):
            return None
        self._held, self._recalls = ready, self._recalls + 1
        asked = ({"recall": self._view.sizes[name] + RECALL_FRAME, "item": name} for name in missing)
        calls = tuple(ToolCall("Run", json.dumps(each)) for each in asked)
        return Move("recall", RECALL_SECONDS, RECALL_TOKENS * len(calls), calls=calls)

    def _work(self, ready: list[int]) -> Move:
        self._held, self._recalls = [], 0
        self.taken += len(ready)
        calls, thinking = [], 0
        for index in ready:
            (step, numbers), reuse = self._steps[index], self._reuse[index]
            self._unread |= dict.fromkeys(numbers, len(self._read))
            thinking += min(step.output_tokens, max(step.reasoning_tokens, reuse.thinking_tokens))
            for place, (number, tokens) in enumerate(
                zip(numbers, chain(reuse.argument_tokens, repeat(0)), strict=False)
            ):
                # The call's name, its number and its punctuation take about ten tokens.
                text = filler(tokens - 10 + TOKENS_PER_ITEM, self._label(f"a{index}.{place}"))
                arguments = {"start": number, "text": text} if tokens else {"start": number}
                calls.append(ToolCall("Run", json.dumps(arguments)))
        steps = [self._steps[index][0] for index in ready]
        return Move(
            "work",
            max(step.model_s for step in steps),
            sum(step.output_tokens for step in steps),
            thinking,
            tuple(calls),
            "".join(self._label(f"t{index}.0") for index in ready),
        )

    def _label(self, name: str) -> str:
        return label(name) if name in self._quoted else ""

    def _ready(self, results: list[int]) -> list[int]:
        self._read.update(results)
        for number in results:
            self._unread.pop(number, None)
        candidates = [index for number in results for index in self._blocked.pop(number, ())]
        busy = candidates or self._unread or self._blocked or self._held
        if self.upcoming and not busy and self._may_go_on():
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
        self._calls: list[tuple[float, int, bool, str]] = []
        for index, (step, after) in enumerate(zip(workload.steps, (*workload.steps[1:], None), strict=True)):
            wait, typed = (
                (after.user_wait_s, after.user_tokens) if after and _waits_within(step, after) else (0, 0)
            )
            for place, call in enumerate(step.calls):
                asks = wait >= LEAST_PAUSE
                names = label(f"r{index}.{place}", *[f"u{index + 1}.0"] * bool(typed)) * bool(workload.reuse)
                self._calls.append(
                    (call.run_s + (0 if asks else wait), call.result_tokens + typed, asks, names)
                )
                typed = 0

    def translate(self, arguments: JsonObject) -> Work:
        asks = "start" in arguments and self._calls[_number(arguments)][2]
        return Work(arguments, timeout=2 * MAX_SECONDS, needs_approval=asks)

    async def run(self, job: Job) -> Outcome:
        number = _number(job.state)
        if "recall" in job.state:
            return Outcome.of("completed", filler(number, RECALLED + label(str(job.state["item"]))))
        seconds, tokens, _, names = self._calls[number]
        # Time must pass, or a call could end before its siblings were approved.
        end = self._ends.setdefault(number, trio.current_time() + max(seconds, 1e-4))
        max_wait = FIRST_WAIT if "start" in job.state else POLL_WAIT
        if self._polls and end > trio.current_time() + max_wait:
            await trio.sleep(max_wait)
            return Outcome.of("completed", f"Still running as {number}.")
        await trio.sleep_until(end)
        return Outcome.of("completed", filler(tokens, f"#{number};{names}"))


def _number(arguments: JsonObject) -> int:
    number = next(iter(arguments.values()))
    assert isinstance(number, int)
    return number
