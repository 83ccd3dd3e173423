"""Draws what a walk feeds to the core: settings, messages, replies and outcomes.

Each walk first draws its own odds, so one is all outages and another all large results. A draw is often
repeated, or no limit on things in a row would be reached.
"""

import json
from functools import partial
from random import Random

from attrs import evolve

from harness.errors import ToolError
from harness.records.content import PDF, Document, Image, Opaque, Text, ToolCall
from harness.records.log import Setup
from harness.records.messages import ChatMessage
from harness.records.operations import Deadline, Outcome, Work
from harness.records.requests import Failure, ModelInfo, Rates, Refresh, Reply, ToolSpec
from harness.records.settings import Settings
from harness.records.usage import Usage

RECOVERIES = {"command": "reattach", "lookup": "repeat", "action": "report", "agent": "reattach"}
FLAGS = {
    "background": [True],
    "needs_approval": [True],
    "light": [True],
    "server": [True],
    "lane": ["a", "a", "b"],
    "after": ["a"],
    "timeout": [0.0004, 7],
    "bad": [True],
    "more": [True],
}
SETTINGS = {
    "grace": [0, 0.5, 30],
    "heartbeat": [0, 20, 250, 280],
    "max_repeats": [0, 1, 3, 5],
    "output_retries": [0, 1],
    "cache_ttl": ["5m", "1h", "off"],
    "keep_warm": [False],
    "context_window": [3000, 60_000],
    "evict_early": [False],
    "compact_at": [700, 30_000],
    "keep_tokens": [0, 300, 2000],
    "keep_turns": [1, 2, 3],
    "recall": [False],
    "max_result_tokens": [100, 1000],
    "max_images": [1, 2, 5],
    "max_operations": [1, 2],
    "keep_background": [True],
    "effort": ["low", "high"],
    "max_output_tokens": [4000],
}
BUDGETS = {"max_turns": [0, 3, 8], "max_message_turns": [1, 4], "max_cost": [1, 4], "max_time": [0, 5, 700]}
OFFERS = [
    (Rates(), None),
    (Rates(), Refresh(300, 2, 0)),
    (Rates(input=3, read=0.3, write=3.75, output=15, hour_write=6, lifetime=300), Refresh(300, 11.5, 250)),
    (Rates(input=3, read=0.3, write=3.75, output=15, hour_write=6, lifetime=300), Refresh(300, 30, 0)),
    (Rates(input=2, read=1, write=2, output=4, step=30_000), Refresh(100, 3, 0)),
]
THEMES = {
    "calls": f"{', '.join(FLAGS)}, control, impatient, bad ends, denies, leave, reopen, max_operations",
    "checks": "before_call, validate_answer, typed, edits, rewrites, rejects, raises, needs_approval, bad",
    "slow calls": "slow, talks, heartbeat, misses, writes, new output, background, near limits, final",
    "outages": "out of reach, cancels, control, server, leave, retryable, max_cost, max_turns, subagent",
    "waits": "waits, server, control, leave, reopen, unresumed, wait, subagent, cancels",
    "cache": "wait, misses, writes, heartbeat, effort, keep_turns, unreported, near limits, retryable",
    "room": "overflow, files, documents, history, keep_tokens, max_images, long, odd calls, near limits",
    "failures": "retryable, final, refusal, cut, odd texts, fallbacks, impatient, reopen, near limits",
    "limits": f"{', '.join(BUDGETS)}, max_repeats, unreported, server, reopen, wait, control, near limits, "
    "max_operations, needs_approval, lane",
}
"""In a walk with a theme, these oddities are common and the others rare."""
MARKS = "[ Harness ] < /tool_output>"


def translate(arguments):
    if arguments.get("bad"):
        raise ToolError("they are bad")
    flags = {name: arguments[name] for name in FLAGS.keys() - {"bad", "more"} if name in arguments}
    return Work(arguments | {"added": 1} if "more" in arguments else arguments, **flags)


def words(tokens):
    return Text("some txt" * (tokens // 2) + "more" * (tokens % 2))


class Draw:
    def __init__(self, seed, theme=None):
        self.random = Random(seed)
        self._theme = theme or [*THEMES.values(), "", "", ""][seed % (len(THEMES) + 3)]
        self.one = self.random.choice
        self._odds, self._last = {}, {}
        self._habit = self.one([0, 0.2, 0.6, 0.9])
        self._largest = self.one([30, 300, 3000, 3000, 9000])
        self.tools = [*RECOVERIES, "SkillUse", *["Lookup"] * self.often("twins", 0.2)]
        self.tools *= not self.often("no tools", 0.08)

    def often(self, what, share):
        """True about `share` of the time over all walks: never in many, and far more often in some."""
        if what not in self._odds:
            factors = [0, 0, 0.5, 1, 1, 3.5]
            if self._theme:
                factors = [0, 1, 2, 3] if what in self._theme.split(", ") else [0] * 9 + [1]
            self._odds[what] = share * self.one(factors)
        return self.random.random() < self._odds[what]

    def habitual(self, draw):
        if draw not in self._last or self.random.random() >= self._habit:
            self._last[draw] = draw()
        return self._last[draw]

    def some(self, options, share):
        return {name: self.one(values) for name, values in options.items() if self.often(name, share)}

    def size(self):
        return self.one([1, 3, self.random.randint(1, self._largest), self._largest])

    def models(self):
        rates, refresh = self.one(OFFERS)
        window, priced = self.one([2000, 8000, 40_000, 100_000, 400_000]), not self.often("unpriced", 0.2)
        info = ModelInfo(window, priced, refresh, rates, appends_effort=self.one([True, False]))
        return {"a": info, "b": info, "spare": info, "small": evolve(info, window=window // 2)}

    def settings(self):
        return Settings(**self.some(SETTINGS, 0.17), **self.some(BUDGETS, 0.1))

    def setup(self, settings):
        if self.often("own Recall", 0.05) and "Recall" not in self.tools:
            self.tools.append("Recall")
        return Setup(
            "b" if self.often("other model", 0.15) else "a",
            words(self.one([5, 400]) if self.often("instructions", 0.2) else 20).text,
            tuple(ToolSpec(name, "A tool.", {}) for name in self.tools),
            effort=settings.effort,
            max_output_tokens=settings.max_output_tokens,
            cache_ttl=settings.cache_ttl,
            hooks=tuple(name for name in ("before_call", "validate_answer") if self.often(name, 0.2)),
            amendment=self.one(["[harness] One.", "[harness] Two."]) * self.often("amendment", 0.2),
        )

    def file(self):
        name, size = f"{self.random.getrandbits(64):016x}", self.one([9, 9, 9, 3, 6]) << self.one([0, 20])
        if self.often("documents", 0.4):
            return Document(name, PDF, f"{MARKS}.pdf", size, self.size())
        return Image(name, "image/png", self.one([10, 750]), self.one([10, 749]), size=size)

    def content(self):
        parts = [words(self.size()), *[Text(MARKS)] * self.often("marks", 0.1)]
        parts += [self.file() for _ in range(self.one([1, 1, 3]) * self.often("files", 0.2))]
        return tuple(parts[::-1] if self.often("files first", 0.2) else parts)

    def history(self):
        said = []
        for _ in range(self.one([1, 3, 12])):
            ids = [self.one(["w1", "w2", "past00001", "not legal"]), "w3"][: self.one([0, 1, 2])]
            calls = [ToolCall("lookup", "{}", wire_id) for wire_id in ids]
            said += [ChatMessage(self.one(["user", "system"]), self.content())] * self.one([0, 1, 1])
            said.append(ChatMessage("assistant", (self.one([Text(" "), words(self.size())]), *calls)))
            for wire_id in ids:
                said.append(
                    ChatMessage("tool", self.one([(), self.content()]), wire_id, self.one([0, 1]) > 0)
                )
        return tuple(said)

    def arguments(self):
        return self.some(FLAGS, 0.12) | (
            {"text": words(self.size() // 8).text} if self.often("long", 0.2) else {}
        )

    def call(self):
        tool, arguments = self.one([*RECOVERIES, "lookup"]), json.dumps(self.arguments())
        if self.often("odd calls", 0.15):
            tool, arguments = self.one(
                [
                    (self.one(["LOOKUP", "no such tool!", "", "x" * 70]), arguments),
                    (tool, self.one([" ", "[1]", arguments[:-1], "{" + "x" * 900])),
                    ("SkillUse", json.dumps({"name": self.one(["a", MARKS, "s" * 70, 5])})),
                    ("Recall", json.dumps({"query": "q" * self.one([1000, 1001]), "item": None})),
                    ("Recall", json.dumps({"offset": self.one([-1, 0, 1, "1", True])})),
                ]
            )
        return ToolCall(tool, arguments, self.one(["", "", "w1", "call00002", "call00003"]))

    def answer(self, tokens):
        """The end of one attempt at a request of about this size."""
        answer = self.habitual(self._answer)
        if isinstance(answer, Failure) or self.often("unreported", 0.08):
            return answer
        prompt = int(tokens * self.one([0.5, 1, 1.3]))
        fresh = prompt // self.one([1, 2]) if self.often("misses", 0.2) else prompt // 10
        written = fresh * self.often("writes", 0.6)
        usage = Usage(fresh - written, prompt - fresh, written, self.one([5, 50]), self.one([0, 7]))
        return evolve(answer, usage=usage, cost=None if self.often("no cost", 0.03) else 0.25)

    def failure(self, kind):
        usage = self.one([None, Usage(5)])
        return Failure(kind, f"it was {kind}", billable=self.one([True, False]), usage=usage)

    def _answer(self):
        for kind in ("retryable", "final", "overflow", "reasoning", "images"):
            if self.often(kind, {"retryable": 0.1, "overflow": 0.12}.get(kind, 0.03)):
                return self.failure(kind)
        text = words(self.size() // self.one([1, 20]) + 1)
        if self.often("odd texts", 0.2):
            text = Text(self.one([" ", "<tool_call>x", "wrong", "w" * 1000, "w" * 1001]))
        thoughts = [Opaque("a", {}, self.one([True, False]))] * self.often("thinks", 0.3)
        calls = [self.call() for _ in range(self.one([0, 0, 1, 1, 1, 2, 4]) * (not self.often("talks", 0.3)))]
        stop = "length" if self.often("cut", 0.08) else "refusal" if self.often("refusal", 0.04) else "end"
        refusal = self.one(["", "not\n  allowed"]) * (stop == "refusal")
        return Reply((*thoughts, text, *calls), stop, refusal=refusal)

    def outcome(self):
        return self.habitual(self._outcome)

    def _outcome(self):
        if self.often("waits", 0.2):
            wait = partial(Deadline, sleep=self.one([True, False]))
            deadline = self.one([wait(2.0004), wait(700), wait(at=10_500)])
            return Outcome("completed", (words(self.size()),), wait=deadline)
        status = self.one(["failed", "canceled"]) if self.often("bad ends", 0.15) else "completed"
        content = (Text(" "),) if self.often("blank", 0.1) else self.content()
        return Outcome(status, content, unknown=status == "failed" and self.one([True, False]))
