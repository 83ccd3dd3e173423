"""Answers a `SessionQuery` from the table of sessions, without reading a log.

The columns `created`, `parent`, `metadata` and `workspace` are written with a log's first commit. A process
of release 0.1.0 leaves them null, also after the migration, so each search first fills in those it may need.
"""

import json
from typing import TYPE_CHECKING

from harness.records.listing import SessionEntry, SessionQuery
from harness.records.metadata import Metadata
from harness.stores import common

if TYPE_CHECKING:
    from harness.stores.postgres.database import Database

_STATUS = """(%(statuses)s::text[] IS NULL OR coalesce(closed, 'open') = ANY (%(statuses)s::text[])
        OR (closed IS NOT NULL AND wake_at <= %(due_by)s::float8))"""
_UNFILLED = f"""
SELECT s.id, s.log, (
    SELECT substring(body FOR {common.OPENING_SIZE}) FROM harness.commits
    WHERE session = s.id AND log = s.log ORDER BY last_seq LIMIT 1
)
FROM harness.sessions s WHERE created IS NULL AND last_seq > 0 AND {_STATUS} LIMIT 1000
"""
_FILL = """
UPDATE harness.sessions s SET created = new.created, parent = new.parent, workspace = new.workspace
FROM unnest(%(ids)b::text[], %(logs)b::bigint[], %(created)b::float8[], %(parent)b::text[],
    %(workspace)b::text[]) AS new (id, log, created, parent, workspace)
WHERE s.id = new.id AND s.log = new.log AND s.created IS NULL
"""
_WORKSPACES = "SELECT DISTINCT workspace FROM harness.sessions WHERE workspace IS NOT NULL"
_SEARCH = f"""
SELECT id, coalesce(closed, 'open'), created, updated, last_seq, metadata, parent, wake_at, workspace
FROM harness.sessions
WHERE last_seq > 0 AND created IS NOT NULL
    AND metadata @> %(metadata)s::text[]
    AND {_STATUS}
    AND (%(before)s::float8 IS NULL OR updated < %(before)s::float8)
    AND (%(workspaces)s::text[] IS NULL OR workspace IS NULL OR workspace = ANY (%(workspaces)s::text[]))
    AND (%(subagents)s OR parent = '')
    AND (%(time)s::float8 IS NULL OR {{order}} < %(time)s::float8
        OR ({{order}} = %(time)s::float8 AND id > %(id)s::text))
ORDER BY {{order}} DESC, id LIMIT %(limit)s::bigint
"""


def opening_columns(session_id: str, body: bytes) -> dict[str, object]:
    """The columns that a log's first commit sets."""
    created, record, workspace = common.read_opening(body)
    return {
        "created": created,
        "parent": record.parent_of(session_id) if record else "",
        "metadata": _pairs(record.metadata if record else {}),
        "workspace": None if workspace is None else json.dumps(workspace),
    }


async def search(database: "Database", query: SessionQuery) -> list[SessionEntry]:
    time, after_id = query.after or (None, None)
    values = {
        "metadata": _pairs(query.metadata),
        "statuses": None if query.statuses is None else sorted(query.statuses),
        "due_by": query.due_by,
        "before": query.updated_before,
        "workspaces": None,
        "subagents": query.subagents,
        "time": time,
        "id": after_id,
        "limit": query.limit,
    }
    while rows := await database.run(_UNFILLED, values):
        ids, logs, bodies = map(list, zip(*rows, strict=True))
        columns = [opening_columns(name, body or b"") for name, body in zip(ids, bodies, strict=True)]
        filled = {name: [each[name] for each in columns] for name in ("created", "parent", "workspace")}
        await database.run(_FILL, {"ids": ids, "logs": logs, **filled})
    if query.workspace:
        known = await database.run(_WORKSPACES, {})
        values["workspaces"] = [each for (each,) in known if query.workspace(json.loads(each))]
    statement = _SEARCH.format(order="created" if query.order == "created" else "updated")
    return [
        SessionEntry(
            id=name,
            status=status,
            created=first,
            updated=last,
            last_seq=last_seq,
            metadata=dict(map(json.loads, pairs)),
            parent=parent,
            wake_at=wake_at,
            workspace=workspace and json.loads(workspace),
        )
        for name, status, first, last, last_seq, pairs, parent, wake_at, workspace in await database.run(
            statement, values
        )
    ]


def _pairs(metadata: Metadata) -> list[str]:
    """As ASCII, since `jsonb` refuses NUL and any character that the database's encoding lacks."""
    return [json.dumps(pair) for pair in metadata.items()]
