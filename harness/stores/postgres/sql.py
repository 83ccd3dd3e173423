"""Every SQL statement that the store sends.

- Each change is one autocommitted statement, so a paused client holds no lock.
- Each change to a log locks the session's row and checks its `token`. This fences out former owners. A lease
  only decides when another writer may replace the token, and uses the database's clock.
- No statement relies on its connection's state, so a pooler may run each on a different server connection.
  Under a stricter default isolation level, a conflict is an error that `Database` retries.
- Each statement is safe to retry, since its response may be lost.
- A log consists of the commits that carry the row's `log`, up to the row's `last_seq`. The commits of an
  unfinished `create` are therefore invisible, and a reader can tell a session from a later one with the same
  id.
"""

_DURABLE = """
set_config('synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), true)
IS NOT NULL"""
"""A condition that is always true, and makes the commit of its own statement wait for the disk."""
_RENEWED = "clock_timestamp() + make_interval(secs => %(lease)s)"
_OWNED = f"id = %(id)s AND token = %(token)s AND {_DURABLE}"
_TIP = "last_seq = %(last_seq)s, updated = %(updated)s, closed = %(closed)s, wake_at = %(wake_at)s"
_OPENING = """
created = %(created)s, parent = %(parent)s, metadata = %(metadata)s::text[], workspace = %(workspace)s"""

# Ownership

ACQUIRE = f"""
WITH taken AS (
    INSERT INTO harness.sessions AS s (id, log, format, token, expires)
    SELECT %(id)s, %(token)s, %(format)s, %(token)s, {_RENEWED}
    WHERE (%(create)s OR EXISTS (SELECT FROM harness.sessions WHERE id = %(id)s)) AND {_DURABLE}
    ON CONFLICT (id) DO UPDATE SET
        token = excluded.token,
        expires = excluded.expires,
        log = CASE s.last_seq WHEN 0 THEN excluded.log ELSE s.log END,
        format = CASE s.last_seq WHEN 0 THEN excluded.format ELSE s.format END
    WHERE s.token IS NULL OR s.token = excluded.token
        -- After an outage, owners get one lease period to renew what it kept them from renewing.
        OR (s.expires < clock_timestamp() AND %(since_outage)s > %(lease)s)
    RETURNING log, format, last_seq
), swept AS (
    DELETE FROM harness.commits c USING taken
    WHERE taken.last_seq = 0 AND c.session = %(id)s AND c.log <> taken.log
)
SELECT format, last_seq FROM taken
"""
GET_STATUS = """
SELECT last_seq, ceil(extract(epoch FROM expires - clock_timestamp()))::integer
FROM harness.sessions WHERE id = %(id)s
"""
RENEW = f"""
UPDATE harness.sessions s SET expires = {_RENEWED}
FROM unnest(%(ids)s::text[], %(tokens)s::bigint[]) AS held (id, token)
WHERE s.id = held.id AND s.token = held.token
RETURNING s.token
"""
RELEASE = f"""
WITH unused AS (DELETE FROM harness.sessions WHERE {_OWNED} AND last_seq = 0)
UPDATE harness.sessions SET token = NULL WHERE {_OWNED} AND last_seq > 0
"""

# Writing

APPEND = f"""
WITH mine AS (
    UPDATE harness.sessions SET {_TIP}, expires = {_RENEWED}
    WHERE {_OWNED} AND last_seq = %(seq)s::bigint - 1
    RETURNING id, log, last_seq
)
INSERT INTO harness.commits SELECT id, log, last_seq, %(body)s FROM mine RETURNING last_seq
"""
APPEND_FIRST = APPEND.replace(_TIP, f"{_TIP}, {_OPENING}")
COMPARE_LAST = f"""
SELECT s.last_seq, EXISTS (
    SELECT FROM harness.commits c
    WHERE (c.session, c.log, c.last_seq) = (s.id, s.log, s.last_seq) AND c.body = %(body)s
)
FROM harness.sessions s WHERE {_OWNED}
"""
STAGE = f"""
WITH mine AS (UPDATE harness.sessions SET expires = {_RENEWED} WHERE {_OWNED} RETURNING id, log)
INSERT INTO harness.commits
SELECT id, log, new.* FROM mine, unnest(%(ends)s::bigint[], %(bodies)b::bytea[]) AS new
ON CONFLICT DO NOTHING
"""
PUBLISH = f"UPDATE harness.sessions SET {_TIP}, {_OPENING} WHERE {_OWNED} RETURNING id"
ERASE = f"""
WITH mine AS (DELETE FROM harness.sessions WHERE {_OWNED} RETURNING id),
     commits AS (DELETE FROM harness.commits WHERE session = (SELECT id FROM mine)),
     blobs AS (DELETE FROM harness.blobs WHERE session = (SELECT id FROM mine))
SELECT id FROM mine
"""
PUT_BLOB = f"""
INSERT INTO harness.blobs AS b SELECT %(id)s, %(sha256)s, %(data)s WHERE {_DURABLE}
ON CONFLICT (session, sha256) DO UPDATE SET data = excluded.data WHERE b.data <> excluded.data
"""
PUT_SNAPSHOT = """
INSERT INTO harness.snapshots
SELECT id, log, %(data)s FROM harness.sessions WHERE id = %(id)s AND token = %(token)s FOR SHARE
ON CONFLICT (session) DO UPDATE SET log = excluded.log, data = excluded.data
RETURNING session
"""

# Reading

READ = """
SELECT s.log, s.format, s.last_seq, page.body
FROM harness.sessions s LEFT JOIN LATERAL (
    SELECT last_seq, body,
           sum(length(body)) OVER (ORDER BY last_seq ROWS UNBOUNDED PRECEDING) - length(body) AS start
    FROM harness.commits
    WHERE session = s.id AND log = s.log AND last_seq > %(after)s AND last_seq <= %(until)s
) page ON page.start < %(bytes)s
WHERE s.id = %(id)s AND s.last_seq > 0
ORDER BY page.last_seq
"""
"""With a LIMIT for `until`, a planner that takes the log for a short one would sort all the rest of it."""
LIST = "SELECT id, updated, last_seq, closed, wake_at FROM harness.sessions WHERE last_seq > 0"
GET_BLOB = "SELECT data FROM harness.blobs WHERE session = %(id)s AND sha256 = %(sha256)s"
GET_SNAPSHOT = """
SELECT data FROM harness.snapshots p JOIN harness.sessions s ON (s.id, s.log) = (p.session, p.log)
WHERE s.id = %(id)s
"""

# The relay

POST = """
WITH posted AS (INSERT INTO harness.relay (address, message) VALUES (%(address)s, %(message)s))
SELECT FROM pg_notify('harness', %(address)s)
"""
LISTEN = "LISTEN harness"
"""The one statement that relies on its connection. It is never sent through a pooler."""
COLLECT = """
WITH taken AS (
    DELETE FROM harness.relay WHERE number IN (
        SELECT number FROM harness.relay
        WHERE address = ANY (%(addresses)s) OR posted < clock_timestamp() - make_interval(secs => %(expiry)s)
        FOR UPDATE SKIP LOCKED
    ) RETURNING *
)
SELECT address, message FROM taken WHERE address = ANY (%(addresses)s) ORDER BY number
"""
