"""The audit trail."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from knowtrace.store.bulk import Now
from knowtrace.store.schema import audit


class AuditRow(NamedTuple):
    id: int
    at: float
    key_id: int | None
    action: str
    course: str | None
    details: dict[str, Any]
    status: int | None
    request_id: str


class Actor(NamedTuple):
    """Who is behind a change: a key, or None for the admin key of the start, and its request."""

    key_id: int | None = None
    request_id: str = ""


def record(connection: sa.Connection, actor: Actor, action: str, course: str, **details: object) -> None:
    """Put a change on record in the transaction that makes it."""
    begin(connection, **actor._asdict(), action=action, course=course, details=details, status=200)


def begin(connection: sa.Connection, **values: object) -> int:
    return int(connection.execute(audit.insert().values(at=Now(), **values).returning(audit.c.id)).scalar_one())


def finish(connection: sa.Connection, entry: int, status: int) -> None:
    connection.execute(audit.update().where(audit.c.id == entry).values(status=status))


def newest_first(connection: sa.Connection, course: str | None, first: int | None, limit: int) -> list[AuditRow]:
    query = sa.select(*audit.c[AuditRow._fields]).order_by(audit.c.id.desc()).limit(limit)
    query = query.where(audit.c.course == course) if course else query
    return [AuditRow(*row) for row in connection.execute(query.where(audit.c.id <= first) if first else query)]
