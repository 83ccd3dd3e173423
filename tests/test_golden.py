"""A log of each format must open, whole, for good. Never change these files: add one for a new record."""

import json
import shutil
from pathlib import Path
from typing import get_args

import pytest

import harness
from harness.protocols import Input, Record
from harness.records.inputs import Payload
from harness.records.log import FORMAT_VERSION
from harness.testing import ScriptedModel, audit

GOLDEN = Path(__file__).with_name("golden")


@pytest.fixture
def store(tmp_path):
    return harness.FileStore(shutil.copytree(GOLDEN, tmp_path / "golden"))


@pytest.mark.parametrize("name", [f"v{version}" for version in range(1, FORMAT_VERSION + 1)])
async def test_it_passes_the_audit_and_resumes_with_what_the_model_saw(store, name):
    assert (await audit(store, name)).breaches == ()
    model = ScriptedModel(["Still here."])
    async with harness.Agent(model, store=store).open(name) as session:
        before = await session.wait()
        assert not await session.send("A redelivery.", input_id="m1")
        await session.send("And now?")
    assert (before.text, before.turns, before.usage) == (
        "All done.",
        10,
        harness.Usage(4625, 20, 30, 124, 50),
    )
    saw = json.loads((GOLDEN / f"{name}.request.json").read_bytes())
    assert [item.text for item in model.requests[0].items] == [*saw, "All done.", "And now?"]
    assert (store.path / f"{name}.jsonl").read_bytes().startswith((GOLDEN / f"{name}.jsonl").read_bytes())


LOGS = sorted(path.stem for path in GOLDEN.glob("*.jsonl"))


async def test_together_they_hold_every_kind_of_record(store):
    records = [event.record for name in LOGS async for event in harness.read_events(store, name)]
    assert {type(record) for record in records} == set(get_args(Record))
    assert {type(record.payload) for record in records if isinstance(record, Input)} == set(get_args(Payload))


@pytest.mark.parametrize("name", LOGS)
async def test_each_passes_the_audit_and_is_what_this_release_writes(store, tmp_path, name):
    assert (await audit(store, name)).breaches == ()
    await harness.copy_session(store, harness.FileStore(tmp_path / "copy"), name)
    assert (tmp_path / "copy" / f"{name}.jsonl").read_bytes() == (GOLDEN / f"{name}.jsonl").read_bytes()
