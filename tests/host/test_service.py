"""examples/service.py, killed with SIGKILL while it works."""

import os
import random
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest
import trio

import harness
from tests.host.kit import assert_sound, logged, messages, until, until_closed
from tests.host.service import Service
from tests.postgres import missing

KILLS = int(os.environ.get("HARNESS_TEST_KILLS", "2"))
GATED = "timeout 120 sh -c 'until [ -e gate ]; do sleep 0.2; done'"


@pytest.fixture
async def service():
    if not (find_spec("starlette") and find_spec("uvicorn")):
        missing("starlette or uvicorn is not installed: they come with the extra `dev`")
    # pytest's folder is too long a path for a socket.
    with tempfile.TemporaryDirectory(prefix="service-", dir="/tmp") as folder:
        service = Service(Path(folder))
        try:
            async with service.client:
                yield service
        finally:
            service.kill()
            (service.folder / "gate").touch()


async def for_each(names, work):
    async with trio.open_nursery() as nursery:
        for name in names:
            nursery.start_soon(work, name)


async def assert_whole(store, session, seen):
    """The reader got every record once, in order."""
    whole = [event.to_json() for event in await logged(store, session)]
    await until(lambda: any(event["seq"] == len(whole) for event in seen))
    assert [event for event in seen if event["seq"]] == whole


async def test_a_kill_during_builds_and_another_during_deploys_lose_and_repeat_nothing(service, nursery):
    names, denied, seen = list("abcdefgh"), "h", []
    store = harness.FileStore(service.folder / "sessions")

    async def submit(name):
        assert await service.put(f"/{name}/messages/1", text=name)

    async def redeliver(name):
        assert not await service.put(f"/{name}/messages/1", text=name)

    async def decide(name):
        (pending,) = (await service.result(name))["approvals"]
        assert pending["arguments"] == {"version": name}
        for new in (True, False):
            assert await service.put(f"/{name}/approvals/{pending['call']}", approved=name != denied) == new

    with trio.fail_after(120):
        service.start(BUILD=GATED)
        nursery.start_soon(service.follow, "a", seen)
        await for_each(names, submit)
        await until(lambda: service.builds() == names)
        service.kill()

        service.start(BUILD=GATED, ROLLOUT_SECONDS="1000")
        await for_each(names, redeliver)
        (service.folder / "gate").touch()
        await until_closed(store, "needs_approval", *names)
        assert not (service.folder / "deploys.db").exists()
        await for_each(names, decide)
        await until(lambda: any(event.get("text") == "rolling out a" for event in seen))
        await until(lambda: service.deploys() == names[:-1])
        service.kill()

        service.start(BUILD=GATED, ROLLOUT_SECONDS="0")
        await until_closed(store, "done", *names)
        await for_each(names, redeliver)
        for name in names[:-1]:
            assert (await service.result(name))["text"] == f"Noted: {name} is live"
            events = [event.to_json() for event in await logged(store, name)]
            assert sum(event.get("kind") == "crash" for event in events) == 2
            assert await messages(store, name) == [name]
        assert "denied" in (await service.result(denied))["text"]
        await assert_whole(store, "a", seen)

        for status, method, path, options in [
            (400, "PUT", "/a/messages/2", {"content": b"\xff"}),
            (400, "PUT", "/a/messages/2", {"json": {"text": " "}}),
            (400, "PUT", "/a b/messages/2", {"json": {"text": "hello"}}),
            (400, "PUT", "/a/approvals/none", {"json": {"approved": True}}),
            (400, "GET", "/a/events", {"headers": {"Last-Event-ID": "-1"}}),
            (404, "GET", "/nobody/result", {}),
        ]:
            assert (await service.request(method, path, **options)).status_code == status
        removed = await service.request("GET", "/nobody/events", headers={"Last-Event-ID": "5"})
        assert removed.text.startswith("event: refused") and "no session nobody" in removed.text
    assert (service.builds(), service.deploys()) == (names, names[:-1])
    await assert_sound(store)


async def test_kills_at_random_moments_lose_and_repeat_nothing(service):
    chance, released, seen = random.Random(7), [], {}
    store, calm = harness.FileStore(service.folder / "sessions"), trio.Event()
    env = {"BUILD": "sleep 0.1", "ROLLOUT_SECONDS": "0.1"}

    async def release(name):
        await service.put(f"/{name}/messages/1", text=name)
        await service.put(f"/{name}/messages/2", text="hurry")
        async with trio.open_nursery() as readers:
            readers.start_soon(service.follow, name, seen.setdefault(name, []))
            (pending,) = (await service.result(name))["approvals"]
            await service.put(f"/{name}/approvals/{pending['call']}", approved=True)
            assert f"{name} is live" in (await service.result(name))["text"]
            assert not await service.put(f"/{name}/messages/1", text=name)
            assert await messages(store, name) == [name, "hurry"]
            await assert_whole(store, name, seen[name])
            readers.cancel_scope.cancel()
        released.append(name)

    async def customer(letter):
        while not calm.is_set():
            await release(f"{letter}{len(released)}")

    with trio.fail_after(60 * (KILLS + 1)):
        service.start(**env)
        async with trio.open_nursery() as customers:
            customers.start_soon(for_each, "abcd", customer)
            for _ in range(KILLS):
                await service.request("GET", "/")
                await trio.sleep(chance.uniform(0, 0.6))
                service.kill()
                service.start(**env)
            calm.set()
    crashes = sum(event.get("kind") == "crash" for events in seen.values() for event in events)
    print(f"{KILLS} kills, {len(released)} releases, {crashes} recoveries of a session")
    assert service.builds() == service.deploys() == sorted(released) != []
    await assert_sound(store)
