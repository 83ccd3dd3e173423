"""The real PostgreSQL store and its leases, over a stand-in for the server and the connections to it.

Each statement of `harness.stores.postgres.sql` is restated here in Python. The store's conformance suite
keeps the two in step.
"""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias, cast

import trio
from attrs import define, field

from harness.errors import StorageError
from harness.stores.postgres import PostgresStore, sql
from harness.testing.simulator.world import Process, World

Rows: TypeAlias = list[tuple[Any, ...]]

LEASE, TIMEOUT = 5.0, 10.0
"""The store's arguments, in seconds. The defaults would make plans longer, and reach nothing more."""
RETRY_EVERY = 1
_POINTS = {
    sql.ACQUIRE: ("open", "size"),
    sql.RELEASE: ("close", ""),
    sql.READ: ("read", ""),
    sql.PUT_SNAPSHOT: ("write", "rename"),
    **dict.fromkeys((sql.APPEND, sql.APPEND_FIRST, sql.PUBLISH, sql.PUT_BLOB), ("write", "sync")),
}
"""The crash points before a statement, and between its effect and its answer."""


@define
class _Row:
    log: int
    format: int
    token: int | None = None
    expires: float = 0
    last_seq: int = 0
    tip: tuple[object, ...] = ()
    commits: dict[int, bytes] = field(factory=dict)
    snapshot: bytes | None = None


@define
class Tables:
    """The server. Its clock is never wrong, and it loses nothing that it has answered for."""

    rows: dict[str, _Row] = field(factory=dict)
    blobs: dict[str, dict[str, bytes]] = field(factory=dict)

    def execute(self, statement: str, values: Mapping[str, Any], now: float) -> Rows:
        row = self.rows.get(name := values.get("id", ""))
        match statement:
            case sql.ACQUIRE:
                return self._acquire(values, now)
            case sql.GET_STATUS:
                return [(row.last_seq, math.ceil(row.expires - now))] if row else []
            case sql.RENEW:
                held = [each for each in self.rows.values() if each.token in values["tokens"]]
                for each in held:
                    each.expires = now + values["lease"]
                return [(each.token,) for each in held]
            case sql.READ:
                if not (row and row.last_seq):
                    return []
                bodies = [
                    body for last, body in row.commits.items() if values["after"] < last <= values["until"]
                ]
                head = row.log, row.format, row.last_seq
                return [(*head, body) for body in bodies] or [(*head, None)]
            case sql.LIST:
                return [(name, *each.tip) for name, each in self.rows.items() if each.last_seq]
            case sql.PUT_BLOB:
                self.blobs.setdefault(name, {})[values["sha256"]] = values["data"]
                return []
            case sql.GET_SNAPSHOT:
                return [(row.snapshot,)] if row and row.snapshot is not None else []
            case sql.GET_BLOB:
                return [] if (data := self.blobs.get(name, {}).get(values["sha256"])) is None else [(data,)]
        return self._as_owner(statement, values, row, now) if row and row.token == values["token"] else []

    def _acquire(self, values: Mapping[str, Any], now: float) -> Rows:
        name, token = values["id"], values["token"]
        if not (values["create"] or name in self.rows):
            return []
        row = self.rows.setdefault(name, _Row(token, values["format"]))
        if not (
            row.token in (None, token) or (row.expires < now and values["since_outage"] > values["lease"])
        ):
            return []
        if not row.last_seq:
            row = self.rows[name] = _Row(token, values["format"])
        row.token, row.expires = token, now + values["lease"]
        return [(row.format, row.last_seq)]

    def _as_owner(self, statement: str, values: Mapping[str, Any], row: _Row, now: float) -> Rows:
        match statement:
            case sql.APPEND | sql.APPEND_FIRST if row.last_seq != values["seq"] - 1:
                return []
            case sql.APPEND | sql.APPEND_FIRST | sql.PUBLISH:
                row.last_seq, row.expires = values["last_seq"], now + values["lease"]
                row.tip = values["updated"], row.last_seq, values["closed"], values["wake_at"]
                row.commits |= {row.last_seq: values["body"]} if "body" in values else {}
            case sql.COMPARE_LAST:
                return [(row.last_seq, row.commits.get(row.last_seq) == values["body"])]
            case sql.PUT_SNAPSHOT:
                row.snapshot = values["data"]
            case sql.STAGE:
                row.commits |= zip(values["ends"], values["bodies"], strict=True)
            case sql.RELEASE if row.last_seq:
                row.token = None
            case sql.RELEASE:
                del self.rows[values["id"]]
            case sql.ERASE:
                del self.rows[values["id"]]
                self.blobs.pop(values["id"], None)
            case _:
                raise NotImplementedError(f"the simulated database lacks the statement {statement}")
        return [(values["id"],)]


class Connection:
    """One process's way to the tables. Like the real one, it repeats a statement whose answer was lost."""

    name = "the simulated database"

    def __init__(self, world: World, tables: Tables) -> None:
        self._world, self._tables = world, tables
        self._last_outage = -math.inf

    def in_use(self) -> AbstractContextManager[None]:
        return nullcontext()

    async def run(self, statement: str, values: Mapping[str, Any], *, urgent: bool = False) -> Rows:
        world, line = self._world, values.get("body", b"")
        before, after = _POINTS.get(statement, ("", ""))
        with trio.move_on_after(TIMEOUT):
            while True:
                if await self._travel(before, line):
                    rows = self._execute(
                        statement, {**values, "since_outage": world.time - self._last_outage}
                    )
                    if await self._travel(after, line):
                        return rows
                self._last_outage = world.time
                await trio.sleep(RETRY_EVERY)
        raise StorageError(f"gave up on {self.name} after {TIMEOUT:g} s")

    async def _travel(self, point: str, line: bytes) -> bool:
        """Whether the statement, or its answer, gets through."""
        world = self._world
        if point and world.point(point, line, in_store=True):
            raise StorageError(f"cannot use {self.name}: a planned failure")
        await trio.sleep(world.plan.latency / 2)
        world.alive()
        return not world.is_down("store")

    def _execute(self, statement: str, values: Mapping[str, Any]) -> Rows:
        world, name = self._world, values.get("id", "")
        former = (row := self._tables.rows.get(name)) and row.token
        rows = self._tables.execute(
            statement,
            {**values, "since_outage": world.time - self._last_outage},
            world.time,
        )
        if statement is sql.ACQUIRE and rows and former and former != values["token"]:
            self._lapse(name, former)
        if world.promised is not None and (row := self._tables.rows.get(name)):
            world.promised[name] = row.last_seq
        return rows

    def _lapse(self, session: str, token: int) -> None:
        """An owner that was not away stays the holder for `single_writer`, since it should have renewed."""
        world = self._world
        holder = next((each for each in world.processes if (session, token) in each.sessions), None)
        if holder and not self._was_away(holder):
            return
        world.lapsed.add(token)
        world.remark(session, f"a lease is taken from a {'live' if holder else 'former'} owner")
        if holder:
            world.release(holder, session, token)
            holder.lost.add((session, token))

    def _was_away(self, process: Process) -> bool:
        """A renewal that was under way at the end of an outage may take a while longer to arrive."""
        now = self._world.time
        return any(
            each.at <= now <= each.at + each.lasts + LEASE
            for each in self._world.outages
            if each.of in ("process", "store") and each.life in (None, process.life)
        )


class LeasedStore(PostgresStore):
    def __init__(self, connection: Connection) -> None:
        self._database = cast(Any, connection)
        self._lease, self._leases_var = LEASE, trio.lowlevel.RunVar("leases", None)
