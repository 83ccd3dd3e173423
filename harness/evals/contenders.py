"""Checks a configuration, and makes its agent for one trial."""

import hashlib
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from copy import copy
from pathlib import Path
from typing import Any, TypeAlias

import trio
from attrs import asdict, evolve, frozen

from harness.agent import Agent
from harness.config import AgentConfig
from harness.errors import ConfigError
from harness.evals.folders import Folder
from harness.evals.scripts import Room
from harness.limited import unlimited
from harness.llm.catalogue import HttpModel
from harness.operations import LocalOperations
from harness.protocols import Describable, Store
from harness.records.sandbox import Sandbox
from harness.records.settings import Settings
from harness.stores.file import FileStore
from harness.tools.subagent import Subagent
from harness.util.connections import Shared

Configuration: TypeAlias = Agent[Any] | Callable[[Path], Agent[Any]]
"""An agent, or a function that makes one for a trial's workspace."""

MAX_TIME, MAX_COST = 1800, 5.0
"""The limits of a trial whose settings have none."""
_FREE = ("max_attempts", "retry_timeout", "silence_timeout", "stall_timeout", "trace_content")
"""The settings that may change between runs, since they only decide how long an outage is borne."""


@frozen
class Contender:
    """A configuration that has been checked."""

    name: str
    make: Callable[[Path], Agent[Any]]
    sample: AgentConfig
    settings: Settings
    sandbox: Sandbox | None
    deps: object
    identity: Mapping[str, str]
    """A digest of each part that could change a result."""

    def room(self, folder: Folder) -> Room:
        return Room(folder, self.sandbox, self.sample.env, folder.path / "home")

    def agent(self, room: Room, store: Store, lost: float, system_prompt: str | None) -> Agent[Any]:
        """Make the trial's agent, with `lost` more seconds than its limit."""
        agent = copy(self.make(room.folder.workspace))
        agent.config = evolve(
            _inside(room, agent.config),
            sandbox=room.sandbox,
            store=Shared(store),
            settings=evolve(self.settings, max_time=(self.settings.max_time or 0) + lost),
            system_prompt=system_prompt,
        )
        return agent


def _inside(room: Room, config: AgentConfig) -> AgentConfig:
    """Move an agent and all of its subagents into the trial."""
    tools = [
        each.with_config(_inside(room, each.config)) if isinstance(each, Subagent) else each
        for each in config.tools
    ]
    return evolve(
        config,
        tools=tools,
        workspace=room.folder.workspace,
        env=evolve(room, variables=config.env).env,
        operations=Shared(LocalOperations(room.operations)),
    )


def _runs_here(config: AgentConfig) -> bool:
    children = (each.config for each in config.tools if isinstance(each, Subagent))
    return config.runs_here and all(map(_runs_here, children))


def store_in(folder: Folder) -> Store:
    return FileStore(folder.path / "session")


async def contender(
    name: str, given: Configuration, hidden: tuple[Path, ...] | None, deps: object
) -> Contender:
    """Check a configuration before anything is spent. With `hidden` as `None`, it gets no sandbox."""
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise ConfigError(f"a configuration needs a name that can be printed, not {name!r:.80}")
    make = (lambda _: given) if isinstance(given, Agent) else given
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Path(await trio.Path(scratch).resolve())
        if not isinstance(agent := make(workspace) if callable(make) else None, Agent):
            raise ConfigError(f"{name} must be an Agent, or a function from a workspace to one")
        config = agent.config
        if not _runs_here(config):
            raise ConfigError(
                f"{name} runs its commands elsewhere, but a trial's workspace is on this machine"
            )
        async with AsyncExitStack() as stack:
            setup = await config.setup(await config.connect_tools(stack), deps)
    models = [config.resolve_model(each) for each in (config.model, *config.fallbacks)]
    own = config.settings
    priced = all([isinstance(each, Describable) and (await each.describe(own)).priced for each in models])
    if own.max_cost is not None and not priced:
        raise ConfigError(f"{name} has a cost limit that cannot be kept, because its prices are unknown")
    settings = evolve(
        own,
        max_time=MAX_TIME if own.max_time is None else own.max_time,
        max_cost=MAX_COST if own.max_cost is None and priced else own.max_cost,
        keep_background=False,
    )
    base = config.sandbox or Sandbox()
    parts = {
        "model": (config.model, config.fallbacks),
        "server or body": [
            each.destination for each in map(unlimited, models) if isinstance(each, HttpModel)
        ],
        "instructions": setup.instructions,
        "tools": setup.tools,
        "hooks": setup.hooks,
        "policies": [type(each).__qualname__ for each in (config.wake_policy, config.context_builder)],
        "sandbox": hidden is not None and (base.writable, base.network),
        **{key: value for key, value in asdict(settings).items() if key not in _FREE},
    }
    identity = {key: _digest(value, workspace) for key, value in parts.items()}
    sandbox = None if hidden is None else evolve(base, hidden=(*base.hidden, *hidden))
    return Contender(name, make, config, settings, sandbox, deps, identity)


def _digest(value: object, workspace: Path) -> str:
    text = repr(float(value) if type(value) is int else value).replace(str(workspace), "")
    return hashlib.sha256(text.encode()).hexdigest()[:12]
