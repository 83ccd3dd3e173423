"""The PostgreSQL store, for sharing sessions between machines. Creating one imports psycopg."""

from harness.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
