"""An agent's configuration: checked once, frozen, and shared by all of its sessions."""

import json
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

from attrs import field

from harness.core import prompts
from harness.core.policies import GraceWindow, WholeContext
from harness.errors import ConfigError
from harness.hooks import Hooks
from harness.output import Output
from harness.primitives.descriptors import with_descriptors
from harness.primitives.process.probe import sandbox_problem
from harness.protocols import (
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
from harness.records.classes import frozen
from harness.records.log import Setup
from harness.records.sandbox import Sandbox
from harness.records.settings import Settings
from harness.sandbox.layout import layout_for
from harness.util.checks import check_tool_name
from harness.util.connections import Shared
from harness.util.containment import call_for_program
from harness.util.environment import inherited_environment
from harness.util.sources import SystemSources

Instructions: TypeAlias = str | Callable[[Any], str | Awaitable[str]]


@runtime_checkable
class Confinable(Protocol):
    """A tool that starts programs, and so has another form in a session with a sandbox."""

    def confined(self, sandbox: Sandbox, *, enforced: bool) -> Tool: ...


def _log_missing_sandbox(problem: str) -> None:
    logging.getLogger("harness").warning("%s, so each command needs approval", problem)


@frozen(kw_only=True)
class AgentConfig:
    model: str
    resolve_model: Callable[[str], Model]
    """Finds `model`, or another that a session changes to, by its name."""
    store: Shared[Store]
    operations: Shared[OperationManager]
    workspace: Path
    name: str = ""
    fallbacks: tuple[str, ...] = ()
    instructions: Instructions = ""
    tools: Sequence[Tool | Shared[Sequence[Tool]]] = ()
    output: Output | None = None
    hooks: Hooks = Hooks()
    env: Mapping[str, str] = field(factory=dict, repr=False)
    sandbox: Sandbox | None = None
    runs_here: bool = True
    """Whether commands are known to run on this machine, so that its sandbox is the one to try."""
    on_missing_sandbox: Callable[[str], None] = _log_missing_sandbox
    settings: Settings = Settings()
    inbox: Callable[[Iterable[str]], Inbox] | None = None
    wake_policy: WakePolicy = field(factory=GraceWindow)
    context_builder: ContextBuilder = field(factory=WholeContext)
    sources: Sources = field(factory=SystemSources)
    launch: JsonObject | None = None
    """The command's options, which are logged for `harness resume`."""
    program: str = ""
    """The program that opens the sessions. Only a host of the same name resumes them."""
    system_prompt: str | None = None
    """A logged system prompt to keep word for word, instead of building one."""
    amendment: str = ""
    """See `Setup.amendment`."""

    @property
    def local_tools(self) -> list[Tool]:
        """The tools that need no connection."""
        return [each for each in self.tools if not isinstance(each, Shared)]

    async def connect_tools(self, stack: AsyncExitStack, *, hold: bool = False) -> list[Tool]:
        tools: list[Tool] = []
        for each in self.tools:
            if isinstance(each, Shared):
                tools += await (each.hold(stack) if hold else each.enter(stack))
            else:
                tools.append(each)
        check_tools(tools)
        return tools

    async def confine(self, tools: list[Tool], store: Store, *, probe: bool) -> list[Tool]:
        """Return the tools as the sandbox has them. With `probe`, first try whether one works here."""
        if not ((sandbox := self.sandbox) and any(isinstance(tool, Confinable) for tool in tools)):
            return tools
        env, problem = inherited_environment() | dict(self.env), ""
        if probe and self.runs_here:
            problem = await with_descriptors(
                lambda: sandbox_problem(layout_for(sandbox, self.workspace, env, store))
            )
        if problem:
            self.on_missing_sandbox(problem)
        return [t.confined(sandbox, enforced=not problem) if isinstance(t, Confinable) else t for t in tools]

    async def setup(self, tools: Sequence[Tool], deps: object) -> Setup:
        given = self.instructions
        instructions = given if isinstance(given, str) else await call_for_program(given, deps)
        if not isinstance(instructions, str):
            raise ConfigError(f"instructions() must return text, not {type(instructions).__name__}")
        schema = self.output and json.dumps(self.output.schema, separators=(",", ":"), ensure_ascii=False)
        sections = [tools and prompts.PREAMBLE, instructions, schema and prompts.answer_format(schema)]
        return Setup(
            model=self.model,
            instructions=self.system_prompt or "\n\n".join(section for section in sections if section),
            tools=tuple(tool.spec for tool in tools),
            workspace=str(self.workspace),
            effort=self.settings.effort,
            max_output_tokens=self.settings.max_output_tokens,
            cache_ttl=self.settings.cache_ttl,
            launch=self.launch,
            program=self.program if self.launch is None else "",
            hooks=self.hooks.names,
            amendment=self.amendment,
        )


def check_tools(tools: Sequence[Tool]) -> None:
    names = Counter(check_tool_name(tool.spec.name) for tool in tools)
    if twice := [name for name, count in names.items() if count > 1]:
        raise ConfigError(f"two tools are named {twice[0]}")
