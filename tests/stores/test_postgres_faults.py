"""The PostgreSQL store with owners that pause or die, answers that get lost, and a server that restarts."""

import signal
import subprocess
import sys
import tempfile
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

import pytest
import trio

from harness.errors import SessionBusy, StorageError
from harness.stores.postgres import PostgresStore
from tests.postgres import PASSWORD, execute
from tests.stores.logs import LOG, commit, read, stream, write

EXPIRE = "UPDATE harness.sessions SET expires = '-infinity'"
ROWS = " + ".join(f"(SELECT count(*) FROM harness.{table})" for table in ("sessions", "commits", "blobs"))

OWNER = """
import sys, trio
from harness.errors import StorageError
from harness.records.log import Commit, Notice
from harness.stores.postgres import PostgresStore

async def main():
    store = PostgresStore(sys.argv[1], lease=0.3)
    owner = await store.acquire("s", create=False)
    print("owner", flush=True)
    for step in (store.guard, lambda owner: store.append(owner, Commit(4, 1, (Notice("length", "late"),)))):
        try:
            await step(owner)
        except StorageError as error:
            print(error)
    await store.release(owner)

trio.run(main)
"""


async def take_over(store):
    with trio.fail_after(60):
        while True:
            with suppress(SessionBusy):
                return await store.acquire("s", create=False)
            await trio.sleep(0.05)


@pytest.mark.parametrize("how", [signal.SIGSTOP, signal.SIGKILL])
async def test_a_silent_owner_loses_its_session_and_then_commits_nothing(postgres_url, how):
    store = PostgresStore(postgres_url)
    await write(store, LOG)
    with subprocess.Popen([sys.executable, "-c", OWNER, postgres_url], stdout=subprocess.PIPE) as former:
        try:
            assert former.stdout.readline() == b"owner\n"
            former.send_signal(how)
            owner = await take_over(store)
            former.send_signal(signal.SIGCONT)
            said = former.communicate(timeout=60)[0]
        finally:
            former.kill()
    assert said == b"this writer no longer owns session s\n" * (2 if how == signal.SIGSTOP else 0)
    await store.append(owner, commit(4))
    await store.release(owner)
    assert await read(store) == [*LOG, commit(4)]


async def test_an_idle_owner_renews_its_lease(postgres_url):
    store = PostgresStore(postgres_url, lease=0.2)
    owner = await store.acquire("s", create=True)
    with trio.fail_after(60):
        for _ in range(2):
            execute(postgres_url, EXPIRE)
            while execute(postgres_url, "SELECT expires > now() FROM harness.sessions") != [(True,)]:
                await trio.sleep(0.02)
    await store.release(owner)
    tasks = [
        task for nursery in trio.lowlevel.current_root_task().child_nurseries for task in nursery.child_tasks
    ]
    assert "renew leases" not in [task.name for task in tasks]


async def test_a_lease_keeps_others_out_and_outlasts_its_time_until_one_takes_it(postgres_url):
    store, other = PostgresStore(postgres_url, lease=1000), PostgresStore(postgres_url)
    owner = await store.acquire("s", create=True)
    execute(postgres_url, EXPIRE)
    await store.append(owner, LOG[0])
    with pytest.raises(SessionBusy, match=r"if that writer has died, try again in (9..|1000) s"):
        await other.acquire("s", create=False)
    await store.release(owner)


async def test_a_takeover_amid_appends_finds_every_one_that_was_acknowledged(postgres_url):
    acknowledged = 0

    async def append_until_fenced(store, owner, task_status):
        nonlocal acknowledged
        with pytest.raises(StorageError, match="no longer owns"):
            for seq in count(owner.last_seq + 1):
                await store.append(owner, commit(seq))
                acknowledged = seq
                if seq == owner.last_seq + 1:
                    task_status.started()
        await store.release(owner)

    async with PostgresStore(postgres_url).connect() as store:
        store._lease = -1e4  # Every lease has already run out, and none is renewed.
        store._leases._seconds = 1e4
        owner = await store.acquire("s", create=True)
        for _ in range(25):
            async with trio.open_nursery() as nursery:
                await nursery.start(append_until_fenced, store, owner)
                owner = await store.acquire("s", create=False)
            assert owner.last_seq == acknowledged
        await store.release(owner)
        assert await read(store) == [commit(seq + 1) for seq in range(acknowledged)]


async def test_a_create_that_lost_its_lease_leaves_no_trace_in_the_session_that_won(postgres_url):
    store, other = PostgresStore(postgres_url, lease=1000), PostgresStore(postgres_url)

    async def commits():
        yield commit(1, "x" * 2_000_000)
        yield commit(2, "loser")
        execute(postgres_url, EXPIRE)
        await write(other, LOG[:1])
        yield commit(3, "loser")

    with pytest.raises(StorageError, match="no longer owns"):
        await store.create("s", commits())
    await write(other, LOG[1:])
    assert await read(store) == LOG
    assert execute(postgres_url, f"SELECT {ROWS}") == [(4,)]


class Link:
    """Carries connections to the server, and calls `on_answer` before each answer to a statement."""

    def __init__(self, server_socket):
        self.server_socket, self.on_answer = str(server_socket), None

    async def serve(self, client):
        async def carry(source, sink):
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    committed = source is server and data.endswith(b"Z\0\0\0\5I")  # ReadyForQuery, idle
                    if committed and self.on_answer and await self.on_answer() == "cut":
                        break
                    await sink.send_all(data)
            nursery.cancel_scope.cancel()

        async with client, await trio.open_unix_socket(self.server_socket) as server:  # noqa: SIM117
            async with trio.open_nursery() as nursery:
                nursery.start_soon(carry, client, server)
                nursery.start_soon(carry, server, client)


@asynccontextmanager
async def linked(postgres, url, **options):
    link = Link(postgres.socket)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, trio.socket.socket(trio.socket.AF_UNIX) as socket:
        await socket.bind(str(Path(folder, postgres.socket.name)))
        socket.listen()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.serve_listeners, link.serve, [trio.SocketListener(socket)])
            async with PostgresStore(url.replace(str(postgres.host), folder), **options).connect() as store:
                await store.sessions()
                yield store, link
            nursery.cancel_scope.cancel()


async def test_any_answer_may_be_lost_and_nothing_is_doubled_or_left_locked(postgres, postgres_url):
    async def on_answer():
        nonlocal left
        left -= 1
        return "cut" if left == 0 else None

    async with linked(postgres, postgres_url, lease=1000) as (store, link):
        link.on_answer = on_answer
        for number in count(1):
            left = number
            await store.create("s", stream(LOG[:1]))
            await write(store, LOG[1:])
            sha256 = await store.put_blob("s", b"image")
            assert (await read(store), await store.get_blob("s", sha256)) == (LOG, b"image")
            await store.delete("s")
            assert execute(postgres_url, f"SELECT {ROWS}") == [(0,)]
            if left > 0:
                break
    assert number > 15


async def test_a_cancelled_acquire_leaves_the_session_free(postgres, postgres_url):
    async def cancel():
        scope.cancel()

    async with linked(postgres, postgres_url, lease=1000) as (store, link):
        link.on_answer = cancel
        with trio.CancelScope() as scope:
            await store.acquire("s", create=True)
        assert scope.cancelled_caught
        await write(store, LOG)


async def test_a_server_that_stops_answering_is_given_up(postgres, postgres_url):
    async with linked(postgres, postgres_url) as (store, link):
        link.on_answer, store._database._timeout = trio.sleep_forever, 0.2
        with pytest.raises(StorageError, match=r"gave up on .* after 0\.2 s: no answer") as caught:
            await store.sessions()
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize("crash", [False, True])
async def test_writers_and_followers_go_on_across_a_restart(postgres, postgres_url, crash):
    store, restarted = PostgresStore(postgres_url, lease=0.5), trio.Event()
    written, followed = {}, []

    async def keep_writing(name, task_status):
        owner = await store.acquire(name, create=True)
        log = written[name] = [commit(1)]
        await store.append(owner, log[0])
        task_status.started()
        while log[-1] != commit(len(log), "end"):
            log.append(commit(len(log) + 1, "end" if restarted.is_set() else name))
            await store.append(owner, log[-1])
        await store.release(owner)

    async def follow():
        async with aclosing(store.read("a", follow=True)) as commits:
            while followed[-1:] != [commit(len(followed), "end")]:
                followed.append(await anext(commits))

    async with trio.open_nursery() as nursery:
        for name in "abcd":
            await nursery.start(keep_writing, name)
        nursery.start_soon(follow)
        await trio.to_thread.run_sync(partial(postgres.restart, crash=crash))
        restarted.set()
    assert {name: await read(store, name) for name in "abcd"} == written
    assert followed == written["a"]
