"""The simulated model. Each request goes through a real encoder, as it would on its way to a provider."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

import trio
from attrs import asdict, evolve, fields

from harness.protocols import Exchange, Failure, ModelInfo, Opaque, Refresh, Reply, Request, Text, ToolCall
from harness.records.content import ReplyPart
from harness.records.requests import Rates, StopReason
from harness.records.settings import Settings
from harness.records.usage import Usage
from harness.testing.checkers.observations import Asked, Replied
from harness.testing.checkers.requests import MODELS, offline
from harness.testing.server.blocks import Block, Wire, flatten, signature
from harness.testing.server.rules import AFTER
from harness.testing.simulator.hooks import WRONG_ANSWER
from harness.testing.simulator.outside import padded
from harness.testing.simulator.plan import PlannedAnswer, PlannedCall
from harness.testing.simulator.world import SESSION, World

PRICE = 0.01
"""The price of every request, in dollars."""
TYPED_ANSWER = '{"count": 1}'
_NOT_ANSWERS = {
    "wrong": WRONG_ANSWER,
    "nothing": " ",
    "call_as_text": '<tool_call>{"name": "lookup"}</tool_call>',
}
_STOPS: dict[str, StopReason] = {"cut": "length", "refusal": "refusal"}
_OFFERS = {
    "unknown": (Rates(), Refresh(lifetime=300, per_miss=2, min_tokens=0)),
    "hourly": (
        Rates(input=3, read=0.3, write=3.75, output=15, hour_write=6, lifetime=300),
        Refresh(lifetime=300, per_miss=11.5, min_tokens=250),
    ),
    "stepped": (
        Rates(input=2, read=1, write=2, output=4, step=30_000),
        Refresh(lifetime=100, per_miss=3, min_tokens=0),
    ),
}
_DEFAULTS = {each.name: each.default for each in fields(PlannedCall)}


class Script:
    """The plan's answers, which all models and processes share."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.attempts = 0

    def next(self) -> PlannedAnswer | None:
        answers, self.attempts = self.world.plan.answers, self.attempts + 1
        return (
            answers[self.attempts - 1]
            if self.attempts <= len(answers) and not self.world.recovering
            else None
        )


class SimulatedModel:
    """No catalogue knows its name, so no resumed session can take it for a real one."""

    def __init__(self, script: Script, wire: Wire, fallback: int = 0) -> None:
        self.name = f"simulated/{wire}" + f"-fallback-{fallback}" * bool(fallback)
        self._fallback, self._window = fallback, script.world.plan.window // (2 if fallback else 1)
        self._script, self._world, self._wire = script, script.world, wire
        self._encoder = offline(MODELS[wire]).encoder()

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["SimulatedModel"]:
        """Each session has an encoder of its own."""
        yield SimulatedModel(self._script, self._wire, self._fallback)

    async def describe(self, settings: Settings) -> ModelInfo:
        await trio.lowlevel.checkpoint()
        return self.info

    @property
    def info(self) -> ModelInfo:
        rates, refresh = _OFFERS[prices := self._world.plan.prices]
        offer = None if self._wire == "chat" else refresh
        return ModelInfo(self._window, True, offer, rates, appends_effort=prices == "hourly")

    async def respond(self, request: Request, exchange: Exchange) -> Reply | Failure:
        outcome = await self._answer(request, exchange)
        self._world.see(Replied, SESSION.get(), outcome=outcome)
        return outcome

    async def _answer(self, request: Request, exchange: Exchange) -> Reply | Failure:
        world = self._world
        blocks = await self._send(request, exchange)
        if world.is_down("provider"):
            return Failure("retryable", "the provider is down")
        if (tokens := sum(block.tokens for block in blocks)) > self._window:
            return Failure("overflow", f"{tokens} tokens are too many")
        scripted, number = self._script.next(), self._script.attempts
        answer = scripted or PlannedAnswer()
        exchange.text("reply")
        await trio.sleep(answer.takes)
        world.point("reply")
        if answer.fails:
            failure = Failure(answer.fails, "a planned failure", answer.retry_after, billable=number % 2 == 0)
            failure = evolve(failure, unreachable=answer.unreachable)
            has_usage = number % 8 in (0, 3, 4)  # Whether or not it is billable.
            return evolve(failure, usage=Usage(tokens), cost=PRICE) if has_usage else failure
        text = padded(f"{request.purpose} reply {number}", answer.size if request.purpose == "regular" else 0)
        if world.plan.typed and not scripted:
            text = TYPED_ANSWER
        said: list[ReplyPart] = [Text(_NOT_ANSWERS.get(answer.says, text))]
        if request.purpose == "regular" or answer.says == "remark":
            said += map(_call, answer.calls)
        content = tuple(self._reasoned(said, number, blocks) if answer.thinks else said)
        fresh = tokens if answer.misses else tokens // 10
        written = fresh * (world.plan.prices == "hourly")
        output = answer.size + 10 * len(content)
        usage = Usage(fresh - written, tokens - fresh, written, output, 7 * answer.thinks)
        return Reply(
            content,
            _STOPS.get(answer.says, "end"),
            None if answer.bill == "unreported" else usage,
            PRICE if answer.bill == "priced" else None,
            "against\n the  rules" * (answer.says == "refusal" and answer.thinks),
        )

    async def _send(self, request: Request, exchange: Exchange) -> list[Block]:
        world, session = self._world, SESSION.get()
        blobs = {sha256: await exchange.blob(sha256) for sha256 in sorted(self._encoder.images(request))}
        await trio.lowlevel.checkpoint_if_cancelled()  # As sending on a socket does.
        parsed = json.loads(body := self._encoder.encode(request, blobs))
        blocks = flatten(self._wire, parsed)
        world.see(
            Asked,
            session,
            request=request,
            wire=self._wire,
            encoded_for=MODELS[self._wire],
            body=body,
            parsed=parsed,
            blocks=blocks,
            on_disk=world.on_disk(session),
        )
        world.point("request")
        return blocks

    def _reasoned(self, said: list[ReplyPart], number: int, prompt: list[Block]) -> Iterator[ReplyPart]:
        """Reasoning before each part, in the form that this protocol's decoder gives it."""
        origin = MODELS[self._wire]
        for index, part in enumerate(said):
            thought, id_ = f"thought {number}.{index}", f"rs_{number}_{index}"
            if self._wire == "messages":
                yield Opaque(
                    origin, {"type": "thinking", "thinking": thought, "signature": signature(thought, prompt)}
                )
            elif self._wire == "responses":
                summary = [{"type": "summary_text", "text": thought}]
                item = {"type": "reasoning", "id": id_, "summary": summary}
                yield Opaque(origin, {**item, "encrypted_content": signature(thought, prompt)})
                kind = "message" if isinstance(part, Text) else "function_call"
                yield Opaque(origin, {"type": kind, "id": f"item{AFTER}{id_}"}, signed=False)
            elif not index:
                yield Opaque(origin, {"message": {"reasoning_content": thought}}, signed=False)
            yield part


class UnpricedModel:
    """A session with a cost budget must refuse it, and then never use it."""

    def __init__(self, world: World, name: str) -> None:
        self._world, self.name = world, name

    async def respond(self, request: Request, exchange: Exchange) -> Failure:
        self._world.give_up("a request went to a model that had been refused")
        await trio.lowlevel.checkpoint()
        return Failure("final", "it was refused")


def _call(call: PlannedCall) -> ToolCall:
    if call.arguments is not None:
        return ToolCall(call.tool, call.arguments, call.wire_id)
    given = {name: value for name, value in asdict(call).items() if value != _DEFAULTS[name]}
    arguments = {name: given[name] for name in given if name not in ("tool", "wire_id", "garbled")}
    if call.tool == "agent":
        arguments = {"task": padded("a task" + " that needs approval" * call.approval, call.size)}
    elif call.tool == "Recall":
        arguments = {"query": "c"} if call.size else {"item": "c1"}
    return ToolCall(call.tool, json.dumps(arguments)[: -1 if call.garbled else None], call.wire_id)
