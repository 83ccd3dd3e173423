"""Connects an agent's parts, and makes a session of them."""

import json
import os
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TypeVar, cast

import trio
from attrs import define, field, frozen

from harness.actors.assembly import Blueprint
from harness.core import prompts
from harness.core.state import State
from harness.errors import ConfigError
from harness.llm import catalogue
from harness.output import Output
from harness.protocols import (
    Connectable,
    ContextBuilder,
    Inbox,
    JsonObject,
    Model,
    OperationManager,
    Sources,
    Store,
    Tool,
    WakePolicy,
)
from harness.records.inputs import HardStop
from harness.records.log import Setup, check_session_id
from harness.records.settings import Settings
from harness.session import Session, running
from harness.util.checks import check_tool_name
from harness.util.connections import enter_shielded
from harness.util.environment import INHERITED
from harness.util.loops import require_trio

T = TypeVar("T")


@frozen
class Connected:
    store: Store
    operations: OperationManager
    tools: Sequence[Tool]
    run: trio.lowlevel.TrioToken = field(factory=trio.lowlevel.current_trio_token)


@define(kw_only=True, eq=False)
class Parts:
    """An agent's arguments, checked and with their defaults filled in."""

    model: Model
    instructions: str
    tools: Sequence[Tool | Connectable[Sequence[Tool]]]
    output: Output | None
    workspace: Path
    env: Mapping[str, str] = field(repr=False)
    store: Store | Connectable[Store]
    settings: Settings
    operations: OperationManager | Connectable[OperationManager]
    inbox: Callable[[Iterable[str]], Inbox]
    wake_policy: WakePolicy
    context_builder: ContextBuilder
    sources: Sources
    launch: JsonObject | None = None
    system_prompt: str | None = None
    """A logged one, to be kept word for word."""
    shared: Connected | None = None
    """Within `async with agent`."""

    async def connect(self, stack: AsyncExitStack, store: Store | None = None) -> Connected:
        tools: list[Tool] = []
        for source in self.tools:
            tools += [source] if isinstance(source, Tool) else await connected(stack, source)
        check_tools(tools)
        return Connected(
            store or await connected(stack, self.store), await connected(stack, self.operations), tools
        )

    def resolve_model(self, name: str) -> Model:
        if name == self.model.name:
            return self.model
        return (
            self.model.sibling(name) if isinstance(self.model, catalogue.HttpModel) else catalogue.model(name)
        )

    def setup(self, tools: Sequence[Tool]) -> Setup:
        schema = self.output and json.dumps(self.output.schema, separators=(",", ":"), ensure_ascii=False)
        sections = [tools and prompts.PREAMBLE, self.instructions, schema and prompts.answer_format(schema)]
        return Setup(
            model=self.model.name,
            instructions=self.system_prompt or "\n\n".join(section for section in sections if section),
            tools=tuple(tool.spec for tool in tools),
            workspace=str(self.workspace),
            effort=self.settings.effort,
            max_output_tokens=self.settings.max_output_tokens,
            cache_ttl=self.settings.cache_ttl,
            launch=self.launch,
        )


async def connected(stack: AsyncExitStack, part: T | Connectable[T]) -> T:
    if isinstance(part, Connectable):
        return cast(T, await stack.enter_async_context(enter_shielded(part.connect())))
    return part


def check_tools(tools: Sequence[Tool]) -> None:
    names = Counter(check_tool_name(tool.spec.name) for tool in tools)
    if twice := [name for name, count in names.items() if count > 1]:
        raise ConfigError(f"two tools are named {twice[0]}")


@asynccontextmanager
async def open_session(
    parts: Parts,
    session_id: str | None,
    *,
    deps: object = None,
    create: bool = True,
    store: Store | None = None,
    stop: HardStop | None = None,
    patience: Callable[[], float] | None = None,
    parent: str = "",
    depth: int = 0,
    known: State | None = None,
) -> AsyncIterator[Session]:
    """`store`, which is connected already, takes the place of the agent's. See also `running`."""
    require_trio()
    session_id = parts.sources.new_id() if session_id is None else check_session_id(session_id)
    async with AsyncExitStack() as stack:
        ready = parts.shared
        if ready is None or ready.run is not trio.lowlevel.current_trio_token():
            ready = await parts.connect(stack, store)
        plan = Blueprint(
            session_id=session_id,
            create=create,
            stop=stop,
            setup=parts.setup(ready.tools),
            settings=parts.settings,
            store=store or ready.store,
            manager=ready.operations,
            tools=ready.tools,
            executors=[tool.executor for tool in ready.tools],
            resolve_model=parts.resolve_model,
            inbox=parts.inbox,
            wake_policy=parts.wake_policy,
            builder=parts.context_builder,
            sources=parts.sources,
            check_answer=parts.output.problem if parts.output else None,
            workspace=parts.workspace,
            env={name: os.environ[name] for name in INHERITED if name in os.environ} | dict(parts.env),
            deps=deps,
            depth=depth,
            parent=parent,
            known=known,
        )
        async with running(plan, parts.output, patience) as session:
            yield session
