"""`harness doctor` passes a healthy server, and names each fault that the server is given."""

import json

import pytest
from attrs import evolve
from click.testing import CliRunner

from harness.cli import cli
from harness.cli.doctor.models import ModelChecks
from harness.errors import ConfigError
from harness.records.requests import Failure
from harness.records.settings import Settings
from harness.records.usage import Usage
from harness.testing import ProviderServer, call
from harness.testing.scripted import as_outcome
from harness.testing.server import HttpError, thinking
from tests.llm.kit import MODELS, client


def healthy(asked):
    if not asked.tools:
        return "yes"
    if len(asked.items) == 1:
        return [thinking("Look it up"), call("get_weather", city="Oslo")]
    return asked.items[-1].text


def refusing_reasoning():
    refusals = [Failure("reasoning", "Bad signature")]
    return lambda asked: refusals.pop() if len(asked.items) == 4 and refusals else healthy(asked)


def changed(**fields):
    return lambda asked: evolve(as_outcome(healthy(asked)), **fields)


async def examine(name, script=healthy, **options):
    found = []
    async with ProviderServer(script, **options) as server:
        model = client(server, name, prices=None, window=None)
        async with model.connect() as connection:
            checks = ModelChecks(model, connection, Settings(), found.append)
            await checks.run()
    return found, checks, server


async def test_a_healthy_server_passes_and_all_that_was_spent_is_counted(wire):
    found, checks, server = await examine(wire)
    skipped = {each.check for each in found if each.verdict != "ok"}
    assert skipped == ({"refresh", "price"} if wire == "chat" else set())
    assert {"tool call", "late result", "reasoning", "cache", "window"} < {each.check for each in found}
    assert checks.usage == server.usage
    assert wire == "chat" or 0 < checks.cost < 0.05


@pytest.mark.parametrize(
    ("check", "options", "words"),
    [
        ("connection", {"key": "another"}, "check the key"),
        ("connection", {"script": [HttpError(404)]}, "model's name"),
        ("tool call", {"script": lambda _: "It is sunny."}, "sunny"),
        ("late result", {"script": lambda r: "Waiting" if len(r.items) == 4 else healthy(r)}, "Waiting"),
        ("late result", {"script": lambda r: HttpError(400) if len(r.items) == 4 else healthy(r)}, "400"),
        ("reasoning", {"script": refusing_reasoning}, "Bad signature"),
        ("cache", {"min_cached": 10**6}, "0 of"),
        ("refresh", {"refreshes": False}, "keep_warm"),
        ("window", {"window": 32_000}, "--context-window 32000"),
        ("window", {"window": 4096, "truncate": True}, "read only"),
        ("usage", {"script": changed(usage=Usage())}, "report usage"),
        ("price", {"script": changed(cost=1.0)}, "charged $"),
    ],
)
async def test_each_fault_is_named_alone_and_with_a_remedy(check, options, words):
    if options.get("script") is refusing_reasoning:
        options = {"script": refusing_reasoning()}
    found, _, _ = await examine("responses", **options)
    (fault,) = (each for each in found if each.verdict in ("failed", "warning"))
    assert fault.check == check
    assert fault.remedy and words in fault.detail + fault.remedy


def doctor(*arguments):
    result = CliRunner().invoke(cli, ["doctor", "--json", *arguments], catch_exceptions=False)
    return result.exit_code, [json.loads(line) for line in result.stdout.splitlines()]


def test_only_models_whose_key_is_set_are_asked_and_the_store_is_left_empty(monkeypatch, tmp_path):
    with ProviderServer(healthy, key="k") as server:
        for variable in "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL":
            monkeypatch.setenv(variable, server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "k")
        code, lines = doctor("--store", str(tmp_path))
    assert (code, {line["verdict"] for line in lines}) == (0, {"ok"})
    assert {line["model"] for line in lines} == {None, MODELS["messages"]}
    assert {each.wire for each in server.requests} == {"messages"}
    assert CliRunner().invoke(cli, ["ls", "--json", "--store", str(tmp_path)]).stdout == ""


def test_a_store_that_cannot_be_written_a_broken_shell_and_no_model_are_each_named(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BASH_ENV", str(tmp_path / "rc"))
    (tmp_path / "rc").write_text("exit 3")
    code, lines = doctor("--store", str(tmp_path / "file/sessions"))
    assert code == 1
    assert [line["check"] for line in lines if line["verdict"] == "failed"] == ["store", "shell", "model"]


def test_an_address_without_a_model_is_refused_so_that_no_key_goes_there(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    with pytest.raises(ConfigError, match="give -m"):
        doctor("--base-url", "http://127.0.0.1:1")
