"""The relays of the built-in stores."""

import stat
import threading

import pytest
import trio

from harness import FileStore, MemoryStore, PostgresStore
from harness.testing import RelayConformance
from tests.host.kit import until
from tests.postgres import execute

ONE, OTHER = "a" * 32, "b" * 32
LISTENERS = """SELECT pid FROM pg_stat_activity
WHERE query LIKE '%SKIP LOCKED%' AND pid <> pg_backend_pid() AND datname = current_database()"""


class TestMemory(RelayConformance):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestFile(RelayConformance):
    @pytest.fixture
    def store(self, tmp_path):
        return FileStore(tmp_path / "sessions")


class TestPostgres(RelayConformance):
    @pytest.fixture
    def store(self, postgres):
        return PostgresStore(postgres.url())


class TestPooled(RelayConformance):
    @pytest.fixture
    def store(self, postgres):
        with postgres.pooled() as pooled:
            yield PostgresStore(pooled.url())


async def test_a_message_is_a_private_file_until_it_expires(tmp_path, monkeypatch):
    relay = FileStore(tmp_path).relay
    await relay.post(ONE, b"secret")
    (file,) = (tmp_path / ".relay").iterdir()
    assert [stat.filemode(each.stat().st_mode) for each in (file.parent, file)] == [
        "drwx------",
        "-rw-------",
    ]
    monkeypatch.setattr("harness.stores.relays.EXPIRY", 0)
    with relay.listen(OTHER):
        await until(lambda: not file.exists())


async def test_listening_writes_nothing_and_its_thread_ends(tmp_path):
    before = set(threading.enumerate())
    with FileStore(tmp_path / "sessions").relay.listen(ONE):
        (thread,) = set(threading.enumerate()) - before
    await until(lambda: not thread.is_alive())
    assert not (tmp_path / "sessions").exists()


async def test_a_row_that_nobody_collects_expires(postgres_url, monkeypatch):
    relay = PostgresStore(postgres_url).relay
    await relay.post(ONE, b"unread")
    monkeypatch.setattr("harness.stores.postgres.relay.EXPIRY", 0)
    with relay.listen(OTHER):
        await until(lambda: not execute(postgres_url, "SELECT 1 FROM harness.relay"))


async def test_a_notification_wakes_the_listener_also_after_its_connection_broke(postgres_url, monkeypatch):
    relay, sender = PostgresStore(postgres_url).relay, PostgresStore(postgres_url).relay
    with relay.listen(ONE) as mailbox, trio.fail_after(15):
        await until(lambda: execute(postgres_url, LISTENERS))
        ((pid,),) = execute(postgres_url, LISTENERS)
        execute(postgres_url, f"SELECT pg_terminate_backend({pid})")
        await until(lambda: execute(postgres_url, LISTENERS) not in ([], [(pid,)]))
        monkeypatch.setattr("harness.stores.postgres.relay.QUIET_POLL", 30)
        for message in (b"may be polled for", b"cannot be"):
            await sender.post(ONE, message)
            assert await mailbox.receive() == message
