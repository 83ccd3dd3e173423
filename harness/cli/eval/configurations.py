"""Makes an evaluation's configurations from flags, a TOML file and `--vary`."""

import os
import platform
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import click
from attrs import fields_dict

from harness.agent import Agent
from harness.cli.defaults import parse_table, read_table
from harness.cli.environment import command_environment
from harness.cli.launch import model_and_settings, over_defaults
from harness.cli.options import SETTING_FLAGS, F, agent_options
from harness.cli.sandboxing import default_sandbox
from harness.cli.terminal import complain
from harness.cli.toolset import CommandTools
from harness.core import prompts
from harness.errors import ConfigError
from harness.llm.catalogue import default_model
from harness.records.sandbox import Sandbox
from harness.records.settings import Settings
from harness.stores.memory import MemoryStore
from harness.tools.registry import BUILT_IN, built_in_tools
from harness.tools.skills import find_skills, read_agents_md, skill_tool

Options = dict[str, Any]

_NOT_FOR_TRIALS = ("workspace", "store", "ask", "worker", "take_over")
"""Each trial has a workspace and a store of its own, on this machine, and nobody attends it."""
_TABLE = "configurations"


def configuration_options(command: F) -> F:
    """Add the options of `run` that apply to a trial."""
    params = agent_options(command).__click_params__  # type: ignore[attr-defined]
    params[:] = [each for each in params if each.name not in _NOT_FOR_TRIALS]
    return command


def uses_sandbox(flags: Options) -> bool:
    if not (on := (flags["sandbox"] or default_sandbox()) == "on") and flags["network"] == "off":
        raise ConfigError("only the sandbox can turn the network off: give --sandbox on, or --network on")
    return on


def configurations(
    flags: Options, file: str | None, vary: Iterable[str]
) -> dict[str, Callable[[Path], Agent]]:
    """Later sources win: the user's defaults, the file's top, flags, a configuration's table, `--vary`."""
    shared, tables = _read(Path(file).expanduser().absolute()) if file else ({}, {"": {}})
    found: dict[str, Callable[[Path], Agent]] = {}
    for parts in product(tables.items(), *(_values(each).items() for each in vary)):
        options = _merged(shared, flags, *(own for _, own in parts))
        model_name = options.get("model") or os.environ.get("HARNESS_MODEL")
        options = over_defaults(options, model_name)
        options["model"] = model_name or options.get("model") or default_model()
        found[" ".join(name for name, _ in parts if name) or "default"] = partial(_agent, options)
    return found


def _agent(options: Options, workspace: Path) -> Agent:
    """As `harness run` makes it, but with no date, and no AGENTS.md or skill from outside the workspace."""
    names = BUILT_IN if options.get("tools") is None else options["tools"]
    tools = built_in_tools(workspace, complain, (name for name in names if name.lower() != "skilluse"))
    if "skilluse" in map(str.lower, names):
        skills = find_skills(workspace, complain)
        own = {name: each for name, each in skills.items() if each[1].resolve().is_relative_to(workspace)}
        tools += [skill_tool(own)] if own else []
    guidance = read_agents_md(workspace, complain)
    system = f"{platform.system().replace('Darwin', 'macOS')} on {platform.machine()}"
    sections = [
        tools and prompts.HOW_TO_WORK,
        options.get("instructions"),
        guidance and prompts.agents_md(str(workspace), guidance),
        tools and prompts.place(str(workspace), "", system).strip(),
    ]
    model, settings = model_and_settings(options["model"], options)
    return Agent(
        model,
        instructions="\n\n".join(section for section in sections if section),
        tools=[CommandTools(tools, options.get("mcp"), [], workspace, [])],
        output=options.get("output_schema"),
        workspace=workspace,
        env=command_environment(),
        sandbox=Sandbox(writable=options.get("writable", ()), network=options.get("network") != "off"),
        store=MemoryStore(),
        settings=settings,
    )


def _merged(*layers: Options) -> Options:
    merged: Options = {"settings": {}}
    for layer in layers:
        given = {key: value for key, value in layer.items() if value is not None}
        old, new = (each.get("model", "").partition("/")[0].lower() for each in (merged, given))
        if old and new and old != new:  # One provider's key must not go to another's server.
            merged = {key: value for key, value in merged.items() if key not in ("base_url", "body", "flex")}
        own = given.pop("settings", {}) | {key: given.pop(key) for key in SETTING_FLAGS if key in given}
        merged |= given | {"settings": merged["settings"] | own}
    return merged


def _read(path: Path) -> tuple[Options, dict[str, Options]]:
    top = read_table(path)
    tables = top.pop(_TABLE, None)
    if not (isinstance(tables, dict) and tables and all(isinstance(each, dict) for each in tables.values())):
        raise ConfigError(f"cannot use {path}: it needs a table for each configuration, as [{_TABLE}.NAME]")
    if not all(map(str.strip, tables)):
        raise ConfigError(f"cannot use {path}: a configuration has no name")
    own = {name: _parse(table, f"{path}: {name:.100}", path.parent) for name, table in tables.items()}
    return _parse(top, str(path), path.parent), own


def _values(text: str) -> dict[str, Options]:
    name, _, listed = (part.strip() for part in text.partition("="))
    values = list(dict.fromkeys(value.strip() for value in listed.split(",")))
    if len(values) < 2 or not all(values):
        raise ConfigError(
            f"--vary needs a name and two or more values, as in preset=default,full, not {text!r}"
        )
    is_setting = name.lower().replace("-", "_") in fields_dict(Settings)
    return {
        value if name in ("model", "preset") else f"{name}={value}": _parse(
            {"set": {name: value}} if is_setting else {name: value}, "--vary", Path.cwd()
        )
        for value in values
    }


def _parse(table: Mapping[str, Any], source: str, directory: Path) -> Options:
    options = parse_table(table, _command(), source, directory)
    if "sandbox" in options:
        raise ConfigError(f"cannot use {source}: sandbox: it holds for a whole evaluation, so give --sandbox")
    return options


@cache
def _command() -> click.Command:
    return click.command()(configuration_options(lambda: None))
