"""`harness ls` on a terminal, and `-c`, read only the logs that they show."""

from contextlib import aclosing
from pathlib import Path

import pytest

import harness
from harness.cli.finding import in_project
from harness.core.state import State
from harness.logs.queries import cost_and_workspace, replay
from harness.logs.snapshots import save_snapshot
from harness.records.listing import SessionQuery
from harness.stores.common import OPENING_SIZE
from harness.stores.postgres import PostgresStore
from harness.testing import ScriptedModel
from tests.postgres import execute, postgres, postgres_url  # noqa: F401

GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.mark.parametrize("kind", ["memory", "files", "postgres"])
async def test_a_project_s_sessions_are_found_without_reading_the_others(kind, request, tmp_path):
    url = kind == "postgres" and request.getfixturevalue("postgres_url")
    store = PostgresStore(url) if url else harness.FileStore(tmp_path / "s") if kind == "files" else None
    store = store or harness.MemoryStore()
    for folder in ("é/.git", "é/src", "é/vendored/.git", "é2"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "é")
    places = {"top": "é", "below": "é/src", "linked": "link", "nested": "é/vendored", "near": "é2", "up": "."}
    for name, folder in (places | {"long-in": "é", "long-out": "é2"}).items():
        instructions = "x" * OPENING_SIZE * name.startswith("long")
        agent = harness.Agent(
            ScriptedModel(["Hi."]), store=store, workspace=tmp_path / folder, instructions=instructions
        )
        await agent.run("Hello.", session=name)
    if url:  # As release 0.1.0 writes a row.
        execute(url, "UPDATE harness.sessions SET created = NULL, workspace = NULL WHERE id < 'o'")
    read, original = set(), store.read
    store.read = lambda name, **options: read.add(name) or original(name, **options)
    async with aclosing(in_project(store, SessionQuery(), tmp_path / "é/src", 2)) as found:
        assert sorted([entry.id async for entry in found]) == ["below", "linked", "long-in", "top"]
    assert read == {"long-in", "long-out"}


async def test_the_listed_cost_is_the_state_s():
    store = harness.MemoryStore()
    for log in GOLDEN.glob("*.jsonl"):
        async with aclosing(harness.FileStore(GOLDEN).read(log.stem)) as commits:
            owner = await store.acquire(log.stem, create=True)
            async for commit in commits:
                await store.append(owner, commit)
                state = await replay(store, log.stem, State())
                expected = state.budget.bill.cost, state.setup.workspace
                assert await cost_and_workspace(store, log.stem) == expected
                if commit.seq % 3 == 0:
                    await save_snapshot(store, owner, state, commit)
