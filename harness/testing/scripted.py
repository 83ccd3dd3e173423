"""A model that says what it is told to."""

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

Said: TypeAlias = str | Text | ToolCall | Opaque
Step: TypeAlias = Said | Sequence[Said] | Reply | Failure
Script: TypeAlias = Iterable[Step] | Callable[[Request], Step | Awaitable[Step]]


def call(name: str, /, **arguments: object) -> ToolCall:
    """A tool call, for a script."""
    return ToolCall(name, json.dumps(arguments))


def as_outcome(step: Step) -> Reply | Failure:
    if isinstance(step, Reply | Failure):
        return step
    said = [step] if isinstance(step, str | Text | ToolCall | Opaque) else step
    return Reply(tuple(Text(each) if isinstance(each, str) else each for each in said))


class ScriptedModel:
    """`script` is a list of replies to give in order, or a function, sync or async, from request to reply.

    A reply is text, a `call(...)`, a list of those, a `Reply` or a `Failure`. A list is not used up by
    summary requests, and starts anew in a new process: across restarts, use a function.
    """

    def __init__(self, script: Script, *, name: str = "scripted", delay: float = 0) -> None:
        self.name = name
        self.requests: list[Request] = []
        """Every attempt so far."""
        self._script = script if callable(script) else iter([script] if isinstance(script, str) else script)
        self._delay = delay

    async def respond(self, request: Request, exchange: Exchange) -> Reply | Failure:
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
