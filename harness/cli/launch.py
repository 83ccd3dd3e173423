"""Makes the command's agent from its options. Options that are not given come from the session's log."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

import harness
from harness.actors.runtime import OpenOptions
from harness.agent import Agent, workspace_from
from harness.cli.options import SETTING_FLAGS, command_environment
from harness.cli.terminal import complain
from harness.config import AgentConfig
from harness.core import prompts
from harness.core.state import State
from harness.errors import ConfigError
from harness.llm.catalogue import default_model, model
from harness.logs.locking import lock_log
from harness.protocols import Executor, JsonObject, Tool, ToolSpec, Work
from harness.records.log import check_session_id
from harness.records.settings import Settings
from harness.session import Session, open_session
from harness.tools.registry import BUILT_IN, built_in_tools
from harness.tools.skills import read_agents_md, skill_tool
from harness.util.connections import Shared
from harness.util.sources import SystemSources

REMEMBERED = ("base_url", "body", "instructions", "mcp", "ask", "output_schema", "worker", "preset")
"""With `settings`, these are `Setup.launch`. The model, workspace and tools are in the setup itself."""


@asynccontextmanager
async def launch(
    session_id: str | None, options: dict[str, Any], *, create: bool, resume: bool
) -> AsyncIterator[Session]:
    """Open a session with `options`, which are those of `agent_options`."""
    session_id = SystemSources().new_id() if session_id is None else check_session_id(session_id)
    async with AsyncExitStack() as stack:
        store = await Shared(options["store"]).enter(stack)
        async with (
            lock_log(store, session_id, create=create) as log,
            open_session(
                config_for(options, log.state), log, OpenOptions(resume=resume, reset_model=True)
            ) as session,
        ):
            yield session


def foreign_tools(state: State) -> list[str]:
    """The tools that a program gave this session, and that the command does not have."""
    names = [tool.name for tool in state.setup.tools if tool.name not in BUILT_IN]
    return names if state.setup.launch is None else []


def config_for(options: dict[str, Any], state: State) -> AgentConfig:
    given = {name: value for name, value in options.items() if value is not None}
    setup = state.setup
    if setup.hooks:
        raise ConfigError(f"the command lacks this session's {', '.join(setup.hooks)}: resume it from Python")
    if lacking := [name for name in foreign_tools(state) if not ("mcp" in given and "__" in name)]:
        raise ConfigError(
            f"the command lacks this session's tools {', '.join(lacking)}: resume it from Python"
        )
    last = setup.model if state.private_model else state.first_model
    name = given.get("model") or last or os.environ.get("HARNESS_MODEL") or default_model()
    logged = _logged(state, name)
    chosen = logged | {key: given[key] for key in REMEMBERED if key in given}
    if chosen.get("base_url", "") is None:
        # Continuing without it would send the conversation to the provider's own server.
        raise ConfigError(
            "this session's base URL may hold a secret, and was not kept: give --base-url again"
        )
    flags = {key: given[key] for key in SETTING_FLAGS if key in given}
    chosen["settings"] = logged.get("settings", {}) | given.get("settings", {}) | flags
    workspace = workspace_from(given.get("workspace") or setup.workspace or ".")
    moved = str(workspace) != setup.workspace
    tools = _tools(workspace, given.get("tools"), state, moved=moved)
    same_prompt = (
        not moved
        and bool(tools or chosen.get("mcp")) == bool(setup.tools)
        and all(chosen.get(key) == logged.get(key) for key in ("instructions", "output_schema"))
    )
    sections = [] if same_prompt else [chosen.get("instructions"), read_agents_md(workspace, complain)]
    agent = Agent(
        model(name, base_url=chosen.get("base_url"), body=chosen.get("body")),
        instructions="\n\n".join(section for section in sections if section),
        tools=[_CommandTools(tools, chosen.get("mcp"), chosen.get("ask", []))],
        output=chosen.get("output_schema"),
        workspace=workspace,
        env={} if "worker" in chosen else command_environment(),
        store=given["store"],
        settings=Settings.preset(chosen.get("preset", "default"), **chosen["settings"]),
        operations=harness.Worker(chosen["worker"]) if "worker" in chosen else None,
    )
    if {"@", "?"} & set(chosen.get("base_url", "")):
        chosen["base_url"] = None
    return evolve(agent.config, launch=chosen, system_prompt=setup.instructions if same_prompt else None)


def _logged(state: State, model_name: str) -> dict[str, Any]:
    setup = state.setup
    if setup.launch is not None:
        logged = dict(setup.launch)
        if model_name.partition("/")[0].lower() != setup.model.partition("/")[0]:
            logged.pop("base_url", None)  # One provider's key must not go to another's server.
            logged.pop("body", None)
        return logged
    if not state.seq:
        return {}
    settings = {
        "effort": setup.effort,
        "max_output_tokens": setup.max_output_tokens,
        "cache_ttl": setup.cache_ttl,
    }
    return {"instructions": prompts.without_preamble(setup.instructions).strip(), "settings": settings}


def _tools(workspace: Path, names: list[str] | None, state: State, *, moved: bool) -> list[Tool]:
    logged = {spec.name: spec for spec in state.setup.tools if spec.name in BUILT_IN}
    if names is not None or not state.seq:
        tools = built_in_tools(workspace, complain, BUILT_IN if names is None else names)
    else:
        tools = [(built_in_tools(workspace, complain, [name]) or [skill_tool({})])[0] for name in logged]
    if "SkillUse" not in logged or moved:
        return tools
    # The list of skills is part of the prefix, so it stays as it was logged.
    return [_Overridden(tool, logged["SkillUse"]) if tool.spec.name == "SkillUse" else tool for tool in tools]


@frozen
class _Overridden:
    tool: Tool
    spec: ToolSpec
    needs_approval: bool = False

    @property
    def executor(self) -> Executor:
        return self.tool.executor

    def translate(self, arguments: JsonObject) -> Work:
        return evolve(self.tool.translate(arguments), needs_approval=self.needs_approval)


@frozen
class _CommandTools:
    built_in: Sequence[Tool]
    mcp: str | None
    ask: Sequence[str]

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Sequence[Tool]]:
        async with AsyncExitStack() as stack:
            tools = list(self.built_in)
            if self.mcp:
                tools += await stack.enter_async_context(harness.tools.mcp_servers(self.mcp).connect())
            asked = {name.lower() for name in self.ask}
            if unknown := asked - {"all", *(tool.spec.name.lower() for tool in tools)}:
                known = ", ".join(tool.spec.name for tool in tools) or "none"
                raise ConfigError(f"--ask names {min(unknown)!r}, but the tools are: {known}")
            yield [_Overridden(t, t.spec, True) if asked & {"all", t.spec.name.lower()} else t for t in tools]
