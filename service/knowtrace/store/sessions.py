"""Sign-ins to the console. Only the hashes of a session's token and of its key are stored."""

import sqlalchemy as sa

from knowtrace.store.bulk import Now
from knowtrace.store.schema import sessions


def add(connection: sa.Connection, hashed: str, key_hash: str, seconds: float) -> None:
    connection.execute(sessions.delete().where(sessions.c.expires_at < Now()))
    connection.execute(sessions.insert().values(hash=hashed, key_hash=key_hash, expires_at=Now() + seconds))


def key_hashes(connection: sa.Connection, hashes: list[str]) -> dict[str, str]:
    """The key of each of these sessions that has not ended."""
    query = sa.select(sessions.c.hash, sessions.c.key_hash).where(sessions.c.expires_at > Now())
    return {row[0]: row[1] for row in connection.execute(query.where(sessions.c.hash.in_(hashes)))}


def delete(connection: sa.Connection, hashed: str) -> None:
    connection.execute(sessions.delete().where(sessions.c.hash == hashed))
