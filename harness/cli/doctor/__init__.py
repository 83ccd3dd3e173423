"""`harness doctor`: checks the store, the shell and a model from end to end."""

import os
from functools import partial
from typing import Any

import click
import trio
from attrs import asdict

from harness.cli.doctor.findings import Finding
from harness.cli.doctor.machine import check_shell, check_store
from harness.cli.doctor.models import ModelChecks
from harness.cli.options import json_option, parse_body, store_option
from harness.cli.terminal import describe_spend, json_line, one_line, show
from harness.errors import ConfigError
from harness.llm.catalogue import HttpModel, default_model, default_models, model
from harness.protocols import Store
from harness.records.settings import Settings


@click.command()
@click.option(
    "-m",
    "--model",
    "name",
    metavar="PROVIDER/NAME",
    help="Defaults to $HARNESS_MODEL, or each whose key is set.",
)
@click.option("--base-url", metavar="URL", help="Send requests to this server.")
@click.option("--body", metavar="JSON", callback=parse_body, help="Fields to merge into each request.")
@click.option("--effort", metavar="LEVEL", help="Reasoning effort, such as low or high.")
@click.option("--context-window", type=int, metavar="TOKENS", help="The window that your sessions are given.")
@json_option
@store_option
def doctor(
    name: str | None,
    base_url: str | None,
    body: dict[str, Any] | None,
    effort: str | None,
    context_window: int | None,
    as_json: bool,
    store: Store,
) -> None:
    """Check the store, the shell and a model, with a few small requests. Exits with status 1 on a failure."""
    name = name or os.environ.get("HARNESS_MODEL")
    if base_url and not name:  # Otherwise every provider's key would go to that one server.
        raise ConfigError("--base-url needs a model: give -m")
    names = [name] if name else default_models()
    models = [model(each, base_url=base_url, body=body, window=context_window) for each in names]
    report = _Report(as_json)
    trio.run(_examine, store, models, Settings(effort=effort, cache_ttl="5m"), report)
    if report.failed:
        raise click.exceptions.Exit(1)


class _Report:
    def __init__(self, as_json: bool) -> None:
        self.failed = False
        self._as_json = as_json
        self._model: str | None = None

    def add(self, finding: Finding, model: str | None = None) -> None:
        self.failed |= finding.verdict == "failed"
        if self._as_json:
            return show(json_line({"model": model, **asdict(finding)}))
        if model != self._model:
            self._model = model
            show(f"\n{one_line(model or '')}")
        show(f"{finding.verdict:<8} {finding.check:<12} {one_line(finding.detail, 700)}")
        if finding.remedy:
            show(f"{'':<21} Remedy: {finding.remedy}")
        return None


async def _examine(store: Store, models: list[HttpModel], settings: Settings, report: _Report) -> None:
    report.add(await check_store(store))
    report.add(await check_shell())
    if not models:
        try:
            default_model()
        except ConfigError as error:
            report.add(Finding("model", "failed", str(error)))
    for each in models:
        async with each.connect() as connection:
            checks = ModelChecks(each, connection, settings, partial(report.add, model=each.name))
            await checks.run()
        report.add(Finding("spent", "ok", describe_spend(checks.usage, checks.cost)), each.name)
