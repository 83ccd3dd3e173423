"""Sessions in PostgreSQL, for several machines. psycopg is imported when a store is made."""

from harness.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
