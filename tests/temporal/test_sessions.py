"""Sessions through a real Temporal server, with the workers in this process."""

import asyncio
import io
from functools import partial

import PIL.Image
import pytest
import temporalio.worker
from temporalio.client import WorkflowExecutionStatus

import harness
import harness.temporal
from benchmarks.scale import orders
from benchmarks.scale.fleet import read, until
from harness import aio
from harness.protocols import Failure
from harness.temporal.workflow import SessionWorkflow
from harness.testing import ScriptedModel
from tests.temporal.kit import cluster, on_asyncio


@on_asyncio
async def test_an_idle_session_holds_no_slot_and_wakes_for_the_next_message(address):
    async with cluster(address) as c, c.worker(max_open=1):
        await c.client.send("a", "pay")
        assert (await c.client.wait("a")).status == "needs_approval"
        for number, session in enumerate("bcb"):
            await c.client.send(session, f"hello {number}", input_id=f"m{number}")
            assert (await c.client.wait(session)).text == f"re: hello {number}"
        assert (await c.client.wait("b", input_id="m0")).text == "re: hello 0"
        for session in "abc":
            await c.workflow(session).result()
            assert (await c.workflow(session).describe()).status == WorkflowExecutionStatus.COMPLETED


@on_asyncio
async def test_an_active_session_holds_its_slot_and_the_next_goes_to_another_worker(address):
    async with cluster(address) as c, c.worker(max_open=1):
        await c.client.send("a", "block")
        sending = asyncio.create_task(c.client.send("b", "hello"))
        assert not (await asyncio.wait([sending], timeout=0.5))[0]
        async with c.worker(max_open=1):
            await sending
            assert (await c.client.wait("b")).text == "re: hello"


@on_asyncio
async def test_a_message_is_logged_once_whether_idle_running_or_between_owners(address):
    async with cluster(address) as c, c.new_client() as other:

        async def send_twice(text):
            await asyncio.gather(*(each.send("s", text, input_id=text) for each in (c.client, other)))

        async with c.worker():
            await send_twice("block")
            await c.started.wait()
            await send_twice("running")
        between = asyncio.create_task(send_twice("between"))
        assert not (await asyncio.wait([between], timeout=0.3))[0]
        async with c.worker():
            await between
            await c.client.wait("s")
            await send_twice("running")
            await send_twice("idle")
            assert (await other.wait("s")).text == "re: idle"
        assert (await c.messages("s"), c.runs) == (["block", "running", "between", "idle"], 1)


@on_asyncio
async def test_more_senders_than_a_workflow_has_room_for_all_get_through(address):
    async with cluster(address) as c, c.worker():
        ids = [f"m{number:02}" for number in range(8)]
        await asyncio.gather(*(c.client.send("s", id, input_id=id) for id in ids))
        assert sorted(await c.messages("s")) == ids


@on_asyncio
async def test_history_is_bounded_holds_no_transcript_and_replays(address, tmp_path):
    agent, ids = orders.agent("here", tmp_path), [f"private-{number}" for number in range(24)]
    async with cluster(address) as c, c.worker(lambda id: agent, detach_timeout=30):
        try:
            await c.client.send("s", "run echo once >>ran; until [ -e go ]; do sleep 0.1; done", input_id="m")
            await until(lambda: asyncio.to_thread((tmp_path / "ran").exists))
            for id in ids:
                await c.client.send("s", f"{id} words " * 200, input_id=id)
        finally:
            (tmp_path / "go").touch()
        await c.workflow("s").result()
        assert (await c.messages("s"), (tmp_path / "ran").read_text()) == (["m", *ids], "once\n")
        assert "completed" in [getattr(event.record, "status", "") for event in await read(c.store, "s")]
        runs = await c.histories("s")
        assert len(runs) > 2 and max(len(run.events) for run in runs) < 150
        history = await c.history_bytes("s")
        assert b"harness.hold" in history
        assert not [word for word in (b"private", b"words", b"echo", b"Done") if word in history]
        for run in runs:
            await temporalio.worker.Replayer(workflows=[SessionWorkflow]).replay_workflow(run)


@on_asyncio
async def test_an_image_and_text_past_temporals_size_limit_reach_the_model(address):
    png, text = io.BytesIO(), "\0é" + "long " * 600_000
    PIL.Image.new("RGB", (4, 4)).save(png, "PNG")
    model = ScriptedModel(["Seen."])
    agent = harness.Agent(model, settings=harness.Settings(context_window=10**7))
    async with cluster(address) as c, c.worker(lambda id: agent):
        await c.client.send("s", [text, image := harness.image(png.getvalue())])
        assert (await c.client.wait("s")).text == "Seen."
        words, picture = model.requests[0].items[0].content
        assert words.text == text
        assert await aio.call(c.store.get_blob, "s", picture.sha256) == image.data


@on_asyncio
async def test_approve_deny_cancel_stop_and_events(address):
    async with cluster(address) as c, c.worker():
        client, events = c.client, c.client.events("s")
        for decide, answer in ((partial(client.approve, arguments={}), "re: paid"), (client.deny, "denied")):
            await client.send("s", "pay")
            await decide("s", (await client.wait("s")).approvals[0].id, by="ann")
            assert answer in (await client.wait("s")).text
        seq = (await client.wait("s")).seq
        heard = [await anext(events) for _ in range(seq)]
        assert [event.seq for event in heard] == list(range(1, seq + 1))
        decisions = [
            e.record.payload for e in heard if e.type == "input" and e.record.payload.tag == "approval"
        ]
        assert [(each.by, each.arguments) for each in decisions] == [("ann", {}), ("ann", None)]
        await client.send("s", "block")
        while not (event := await anext(events)).call:
            pass
        await events.aclose()
        await client.cancel("s", event.call, "too slow")
        assert "too slow" in (await client.wait("s")).text
        await client.send("s", "block")
        await client.stop("s")
        assert (await client.wait("s")).status == "stopped"


@on_asyncio
async def test_a_failed_model_is_a_rest_until_resume(address):
    agent = harness.Agent(ScriptedModel([Failure("final", "no credit"), "Back."]))
    async with cluster(address) as c, c.worker(lambda id: agent):
        await c.client.send("s", "hello")
        with pytest.raises(harness.ModelError, match="no credit"):
            await c.client.wait("s")
        for _ in range(2):  # The second finds nothing to do.
            await c.client.resume("s")
            assert (await c.client.wait("s")).text == "Back."


@on_asyncio
async def test_waiting_for_a_fork_finishes_it(address):
    async with cluster(address) as c, c.worker():
        await c.client.send("s", "hello")
        await c.client.wait("s")
        await aio.call(harness.fork, c.store, "s", turn=1, session="t")
        assert (await c.client.wait("t")).status == "done"


@on_asyncio
async def test_a_cancelled_sender_stops_waiting_and_may_send_again(address):
    async with cluster(address) as c:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(c.client.send("s", "hello", input_id="m"), 0.3)
        async with c.worker():
            await c.client.send("s", "hello", input_id="m")
            assert (await c.client.wait("s")).text == "re: hello"
        assert await c.messages("s") == ["m"]


@on_asyncio
async def test_a_session_goes_on_after_its_workflow_was_terminated(address):
    async with cluster(address) as c, c.worker():
        await c.client.send("s", "block")
        await c.started.wait()
        await c.workflow("s").terminate()
        c.go.set()
        assert ((await c.client.wait("s")).status, c.runs) == ("done", 1)
