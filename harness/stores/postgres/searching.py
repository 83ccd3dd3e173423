"""Answers a `SessionQuery` from the table of sessions, without reading a log.

The columns `created`, `parent` and `metadata` are written with a log's first commit. A process of release
0.1.0 leaves them null, also after the migration, so each search first fills in those that it may need.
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
    SELECT substring(body FOR 512) FROM harness.commits
    WHERE session = s.id AND log = s.log ORDER BY last_seq LIMIT 1
)
FROM harness.sessions s WHERE created IS NULL AND last_seq > 0 AND {_STATUS} LIMIT 5000
"""
"""That release's first record has no metadata, and so is short."""
_FILL = """
UPDATE harness.sessions s SET created = new.created, parent = new.parent
FROM unnest(%(ids)b::text[], %(logs)b::bigint[], %(created)b::float8[], %(parents)b::text[])
    AS new (id, log, created, parent)
WHERE s.id = new.id AND s.log = new.log AND s.created IS NULL
"""
_SEARCH = f"""
SELECT id, coalesce(closed, 'open'), created, updated, last_seq, metadata, parent, wake_at
FROM harness.sessions
WHERE last_seq > 0 AND created IS NOT NULL
    AND metadata @> %(metadata)s::text[]
    AND {_STATUS}
    AND (%(before)s::float8 IS NULL OR updated < %(before)s::float8)
    AND (%(subagents)s OR parent = '')
    AND (%(time)s::float8 IS NULL OR {{order}} < %(time)s::float8
        OR ({{order}} = %(time)s::float8 AND id > %(id)s::text))
ORDER BY {{order}} DESC, id LIMIT %(limit)s::bigint
"""


def opening_columns(session_id: str, body: bytes) -> dict[str, object]:
    """The columns that a log's first commit sets."""
    created, record = common.read_opening(body)
    return {
        "created": created,
        "parent": record.parent_of(session_id) if record else "",
        "metadata": _pairs(record.metadata if record else {}),
    }


async def search(database: "Database", query: SessionQuery) -> list[SessionEntry]:
    time, after_id = query.after or (None, None)
    values = {
        "metadata": _pairs(query.metadata),
        "statuses": None if query.statuses is None else sorted(query.statuses),
        "due_by": query.due_by,
        "before": query.updated_before,
        "subagents": query.subagents,
        "time": time,
        "id": after_id,
        "limit": query.limit,
    }
    while rows := await database.run(_UNFILLED, values):
        ids, logs, bodies = map(list, zip(*rows, strict=True))
        columns = [opening_columns(name, body or b"") for name, body in zip(ids, bodies, strict=True)]
        created, parents = ([each[name] for each in columns] for name in ("created", "parent"))
        await database.run(_FILL, {"ids": ids, "logs": logs, "created": created, "parents": parents})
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
        )
        for name, status, first, last, last_seq, pairs, parent, wake_at in await database.run(
            statement, values
        )
    ]


def _pairs(metadata: Metadata) -> list[str]:
    """As ASCII, since `jsonb` refuses NUL and any character that the database's encoding lacks."""
    return [json.dumps(pair) for pair in metadata.items()]
