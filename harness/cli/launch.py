"""Makes the command's agent from its options.

An option that is not given comes from the session's log or, for a new session, from the user's defaults.
"""

import datetime
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from pathlib import Path
from typing import Any

import click
from attrs import evolve

import harness
from harness.actors.runtime import OpenOptions
from harness.agent import Agent
from harness.cli import briefing
from harness.cli.defaults import mistake, read_defaults
from harness.cli.environment import command_environment
from harness.cli.options import SETTING_FLAGS, agent_options
from harness.cli.sandboxing import SANDBOX_OPTIONS, default_sandbox, sandbox_from
from harness.cli.terminal import complain
from harness.cli.toolset import CommandTools, built_ins
from harness.config import AgentConfig
from harness.core import prompts
from harness.core.state import State
from harness.errors import ConfigError
from harness.llm.catalogue import HttpModel, default_model, model
from harness.logs.locking import lock_log
from harness.records.log import check_session_id
from harness.records.settings import Settings
from harness.session import Session, open_session
from harness.tools.registry import BUILT_IN
from harness.util.connections import Shared
from harness.util.repository import same_project
from harness.util.sources import SystemSources
from harness.util.workspace import workspace_from

REMEMBERED = (
    "base_url",
    "body",
    "flex",
    "instructions",
    "mcp",
    "ask",
    "output_schema",
    "worker",
    "preset",
    *SANDBOX_OPTIONS,
)
"""With `settings`, these are `Setup.launch`. The model, workspace and tools are in the setup itself."""
FLEX_SETTINGS = {"retry_timeout": 3600}
"""The flex tier refuses requests while it is busy, which may last much longer than an outage."""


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
                config_for(options, log.state, anywhere=not create),
                log,
                OpenOptions(metadata=options.get("metadata", {}), resume=resume, reset_model=True),
            ) as session,
        ):
            yield session


def foreign_tools(state: State) -> list[str]:
    """The tools that a program gave this session, and that the command does not have."""
    names = [tool.name for tool in state.setup.tools if tool.name not in BUILT_IN]
    return names if state.setup.launch is None else []


def _check_program(given: dict[str, Any], state: State) -> None:
    """Refuse a session whose program's safeguards the command would drop. No log holds all of them."""
    setup = state.setup
    if setup.hooks:
        raise ConfigError(f"the command lacks this session's {', '.join(setup.hooks)}: resume it from Python")
    if lacking := [name for name in foreign_tools(state) if not ("mcp" in given and "__" in name)]:
        raise ConfigError(
            f"the command lacks this session's tools {', '.join(lacking)}: resume it from Python"
        )
    if setup.launch is None and state.seq and not given.get("take_over"):
        raise ConfigError(
            "a program made this session, and the command lacks its approvals, budget and server: resume it "
            "from Python, or give --take-over with your own --ask, --max-cost and --base-url"
        )


def _check_project(state: State) -> None:
    there, here = state.setup.workspace, workspace_from(".")
    if there and not same_project(Path(there), here):
        raise ConfigError(
            f"this session works in {there}, but you are in {here}: choose another id, or name one with -C"
        )


def config_for(options: dict[str, Any], state: State, *, anywhere: bool = False) -> AgentConfig:
    """Make the agent for a session. Unless `anywhere`, one that belongs to another project is refused."""
    given = {name: value for name, value in options.items() if value is not None}
    setup = state.setup
    _check_program(given, state)
    if not (anywhere or "workspace" in given):
        _check_project(state)
    last = setup.model if state.private_model else state.first_model
    name = given.get("model") or last or os.environ.get("HARNESS_MODEL")
    if not state.seq:
        given = over_defaults(given, name)
    name = name or given.get("model") or default_model()
    logged = _logged(state, name)
    chosen = logged | {key: given[key] for key in REMEMBERED if key in given}
    if chosen.get("base_url", "") is None:
        # Continuing without it would send the conversation to the provider's own server.
        raise ConfigError(
            "this session's base URL may hold a secret, and was not kept: give --base-url again"
        )
    chosen.setdefault("sandbox", default_sandbox())
    for path in () if "worker" in chosen else given.get("writable", ()):
        if not os.path.isdir(path):
            raise ConfigError(f"--writable names {path}, which is not a directory")
    flags = {key: given[key] for key in SETTING_FLAGS if key in given}
    chosen["settings"] = logged.get("settings", {}) | given.get("settings", {}) | flags
    workspace = workspace_from(given.get("workspace") or setup.workspace or ".")
    moved = str(workspace) != setup.workspace
    tools = built_ins(workspace, given.get("tools"), state, moved=moved)
    same_prompt = (
        not moved
        and bool(tools or chosen.get("mcp")) == bool(setup.tools)
        and all(chosen.get(key) == logged.get(key) for key in ("instructions", "output_schema"))
    )
    guidance, instructions = briefing.agents_md(workspace), ""
    if not same_prompt:
        chosen["agents_md"] = briefing.digest(guidance)
        date = chosen.setdefault("date", datetime.date.today().isoformat())
        place = None if "worker" in chosen else workspace
        instructions = briefing.instructions(
            chosen.get("instructions"), guidance, place, date, works=bool(tools)
        )
    changed = setup.amendment or chosen.get("agents_md", "") != briefing.digest(guidance)
    chosen_model, settings = model_and_settings(name, chosen)
    agent = Agent(
        chosen_model,
        instructions=instructions,
        tools=[CommandTools(tools, chosen.get("mcp"), chosen.get("ask", []), workspace, setup.tools)],
        output=chosen.get("output_schema"),
        workspace=workspace,
        env={} if "worker" in chosen else command_environment(),
        sandbox=sandbox_from(chosen) or False,
        store=given["store"],
        settings=settings,
        operations=harness.Worker(chosen["worker"]) if "worker" in chosen else None,
    )
    if {"@", "?"} & set(chosen.get("base_url", "")):
        chosen["base_url"] = None
    return evolve(
        agent.config,
        launch=chosen,
        on_missing_sandbox=_say_no_sandbox,
        system_prompt=setup.instructions if same_prompt else None,
        amendment=prompts.agents_md_changed(guidance) if changed else "",
    )


def model_and_settings(name: str, options: dict[str, Any]) -> tuple[HttpModel, Settings]:
    body, settings = options.get("body"), options["settings"]
    if options.get("flex"):
        if not name.lower().startswith("openai/"):
            raise ConfigError(f"--flex is for openai/ models, not {name}")
        body, settings = {**(body or {}), "service_tier": "flex"}, FLEX_SETTINGS | settings
    chosen = model(name, base_url=options.get("base_url"), body=body)
    return chosen, Settings.preset(options.get("preset", "default"), **settings)


@cache
def _say_no_sandbox(problem: str) -> None:
    """Cached, since the chat opens its session again after each interruption."""
    complain(f"{problem}, so each command needs approval. To run them unasked, give --sandbox off.")


def over_defaults(given: dict[str, Any], model_name: str | None) -> dict[str, Any]:
    """Fill in what `given` leaves out from the user's file."""
    defaults = read_defaults(click.command()(agent_options(lambda: None)))
    if (own := defaults.get("model")) is not None:
        if model_name and model_name.partition("/")[0].lower() != own.partition("/")[0].lower():
            defaults.pop("base_url", None)  # One provider's key must not go to another's server.
            defaults.pop("body", None)
        elif not model_name:
            try:
                model(own, base_url=given.get("base_url", defaults.get("base_url")))
            except ConfigError as error:
                raise mistake("model", str(error)) from None
    flags = {key: defaults.pop(key) for key in SETTING_FLAGS if key in defaults}
    settings = defaults.get("settings", {}) | flags | given.get("settings", {})
    # An omitted switch or repeatable option is not `None`.
    typed = {key: value for key, value in given.items() if value is not False and value != ()}
    return given | defaults | typed | {"settings": settings}


def _logged(state: State, model_name: str) -> dict[str, Any]:
    setup = state.setup
    if setup.launch is not None:
        logged = dict(setup.launch)
        if model_name.partition("/")[0].lower() != setup.model.partition("/")[0]:
            logged.pop("base_url", None)  # One provider's key must not go to another's server.
            logged.pop("body", None)
            logged.pop("flex", None)
        return logged
    if not state.seq:
        return {}
    settings = {
        "effort": setup.effort,
        "max_output_tokens": setup.max_output_tokens,
        "cache_ttl": setup.cache_ttl,
    }
    return {"instructions": prompts.without_preamble(setup.instructions).strip(), "settings": settings}
