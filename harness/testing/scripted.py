"""A model that replies from a script."""

import inspect
import json
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeAlias

import trio
from attrs import evolve

from harness.core.items import content_tokens
from harness.protocols import Exchange, Failure, Opaque, Reply, Request, Text, ToolCall
from harness.records.content import text_of
from harness.records.text import count_tokens
from harness.records.usage import Usage

StepPart: TypeAlias = str | Text | ToolCall | Opaque
Step: TypeAlias = StepPart | Sequence[StepPart] | Reply | Failure
Script: TypeAlias = Iterable[Step] | Callable[[Request], Step | Awaitable[Step]]


def call(name: str, /, **arguments: object) -> ToolCall:
    """Return a tool call to use as a reply in a script.

    Args:
        name: The tool's name.
        **arguments: The call's arguments, which must be JSON-serialisable.
    """
    return ToolCall(name, json.dumps(arguments))


def as_outcome(step: Step) -> Reply | Failure:
    """Convert one step of a script to the `Reply` or `Failure` that it stands for."""
    if isinstance(step, Reply | Failure):
        return step
    parts = [step] if isinstance(step, str | Text | ToolCall | Opaque) else step
    return Reply(tuple(Text(each) if isinstance(each, str) else each for each in parts))


class ScriptedModel:
    """A `Model` for tests, which replies from a script and records each request.

    A reply is a string, a `call(...)`, a list of those, a `Reply` or a `Failure`. Token usage is estimated
    unless a `Reply` gives it.

    A list script gives a final `Failure` once it runs out. Summary requests get a fixed summary and do not
    consume it. A list starts again in a new process, so use a function in tests that restart.

    Args:
        script: The replies in order, or a function, sync or async, that maps a `Request` to a reply.
        name: The model name to log.
        delay: Seconds to wait before each reply, on Trio's clock.

    Attributes:
        requests: Every request so far, including retries.
    """

    def __init__(self, script: Script, *, name: str = "scripted", delay: float = 0) -> None:
        self.name = name
        self.requests: list[Request] = []
        self._script = script if callable(script) else iter([script] if isinstance(script, str) else script)
        self._delay = delay

    async def respond(self, request: Request, exchange: Exchange) -> Reply | Failure:
        """Record the request, wait for `delay`, then stream and return the next reply.

        A request that is cancelled during the delay is recorded, but consumes no reply. An exception from the
        script propagates.
        """
        self.requests.append(request)
        await trio.sleep(self._delay)
        outcome = as_outcome(await self._next(request))
        if isinstance(outcome, Failure):
            return outcome
        for word in re.findall(r"\S+\s*|\s+", text_of(outcome.content)):
            exchange.text(word)
        prompt = count_tokens(request.instructions) + sum(content_tokens(i.content) for i in request.items)
        return evolve(outcome, usage=outcome.usage or Usage(prompt, output=content_tokens(outcome.content)))

    async def _next(self, request: Request) -> Step:
        if callable(self._script):
            step = self._script(request)
            return await step if inspect.isawaitable(step) else step
        if request.purpose == "summary":
            return "A scripted summary."
        return next(
            self._script, Failure("final", f"the script has no reply for request {len(self.requests)}")
        )
