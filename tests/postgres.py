"""A real PostgreSQL server for tests, in a temporary folder, on a Unix socket there.

Import the fixtures `postgres` (the server) and `postgres_url` (a new, empty database) where they are needed.
With HARNESS_TEST_PGBOUNCER=1, every test reaches the server through PgBouncer.
"""

import copy
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import pytest

PASSWORD = "pw-7f3a91"
POOLER = """
[databases]
* = host={server} port=5432
[pgbouncer]
unix_socket_dir = {here}
listen_port = 5432
auth_type = scram-sha-256
auth_file = {here}/users
pool_mode = transaction
default_pool_size = 3
server_reset_query_always = 1
server_login_retry = 1
server_idle_timeout = 2
"""


def missing(reason):
    if os.environ.get("HARNESS_TEST_SERVERS") == "1":
        pytest.fail(f"{reason}, and HARNESS_TEST_SERVERS=1 forbids skipping", pytrace=False)
    pytest.skip(reason)


def find_programs():
    """Debian keeps them off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (debian and debian[-1])
    return Path(initdb).resolve().parent if initdb else None


class Server:
    def __init__(self, programs, folder):
        self.folder = self.host = folder
        self._programs, self._names, self._process = programs, count(1), None
        self._options = {"cwd": folder, "env": {"LC_ALL": "C"}}
        if os.geteuid() == 0:  # The server refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        flags = [
            "-D",
            "data",
            "-U",
            "tester",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-EUTF8",
            "--no-sync",
        ]
        subprocess.run([programs / "initdb", *flags], check=True, stdout=subprocess.DEVNULL, **self._options)

    @property
    def socket(self):
        return self.host / ".s.PGSQL.5432"

    def url(self, database="postgres"):
        return f"postgresql://tester:{PASSWORD}@/{database}?host={self.host}&port=5432"

    def new_database(self):
        """The URL of an empty one."""
        name = f"test{next(self._names)}"
        execute(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    @contextmanager
    def pooled(self):
        """Yield this server as seen through PgBouncer, which forgets all state after each transaction."""
        if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
            missing("pgbouncer was not found: on Debian, install the package pgbouncer")
        pooled = copy.copy(self)
        pooled.host = Path(tempfile.mkdtemp(dir=self.folder))
        pooled.start, pooled.stop = self.start, self.stop
        pooled.host.chmod(0o777)
        (pooled.host / "users").write_text(f'"tester" "{PASSWORD}"\n"modest" "{PASSWORD}"\n')
        (pooled.host / "ini").write_text(POOLER.format(server=self.folder, here=pooled.host))
        with subprocess.Popen([program, "-q", pooled.host / "ini"], **self._options) as process:
            try:
                while not pooled.socket.exists():
                    assert process.poll() is None, "PgBouncer did not start"
                    time.sleep(0.02)
                yield pooled
            finally:
                process.kill()

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-k", self.folder, "-c", "listen_addresses="]
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._options)
        ready = [self._programs / "pg_isready", "-q", "-h", self.folder, "-U", "tester", "-d", "postgres"]
        deadline = time.monotonic() + 120
        while subprocess.run(ready, **self._options).returncode:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PostgreSQL did not start:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.05)

    def stop(self, *, crash=False):
        """With `crash` there is no checkpoint, so the next start recovers from the write-ahead log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()

    def restart(self, *, crash=False):
        """This blocks until the server is back: from Trio, call it in a thread."""
        self.stop(crash=crash)
        self.start()


def execute(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def running_server():
    if not find_spec("psycopg"):
        missing("psycopg is not installed: it comes with the extra `postgres`")
    if not (programs := find_programs()):
        missing("PostgreSQL's initdb was not found: on Debian, install the package postgresql")
    # Not pytest's folder: that is closed to other users, and too long a path for a socket.
    with tempfile.TemporaryDirectory(prefix="pg-", dir="/tmp") as folder:
        server = Server(programs, Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop(crash=True)


@pytest.fixture(scope="session")
def postgres():
    pooled = os.environ.get("HARNESS_TEST_PGBOUNCER")
    with running_server() as server, server.pooled() if pooled else nullcontext(server) as reached:
        yield reached


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()
