"""API keys. Only their hashes are stored."""

from typing import NamedTuple

import sqlalchemy as sa

from knowtrace.errors import NotFoundError
from knowtrace.replies import Scope
from knowtrace.store.bulk import Now
from knowtrace.store.schema import keys


class KeyRow(NamedTuple):
    id: int
    hash: str
    prefix: str
    name: str
    scopes: list[Scope]
    courses: list[str] | None
    groups: list[str] | None
    created_at: float
    revoked_at: float | None
    expires_at: float | None
    suspended_at: float | None
    last_used_at: float | None


_COLUMNS = tuple(keys.c[KeyRow._fields])
_WITH_HASHES = sa.select(*_COLUMNS).where(keys.c.hash.in_(sa.bindparam("hashes")))


def add(connection: sa.Connection, hashed: str, prefix: str, **columns: object) -> KeyRow:
    insert = keys.insert().values(hash=hashed, prefix=prefix, **columns, created_at=Now())
    return KeyRow(*connection.execute(insert.returning(*_COLUMNS)).one())


def find(connection: sa.Connection, hashes: list[str]) -> list[KeyRow]:
    return [KeyRow(*row) for row in connection.execute(_WITH_HASHES, {"hashes": hashes})]


def oldest_first(connection: sa.Connection) -> list[KeyRow]:
    return [KeyRow(*row) for row in connection.execute(sa.select(*_COLUMNS).order_by(keys.c.id))]


def revoke(connection: sa.Connection, key: int) -> KeyRow:
    return _update(connection, key, revoked_at=sa.func.coalesce(keys.c.revoked_at, Now()))


def confirm(connection: sa.Connection, key: int) -> KeyRow:
    return _update(connection, key, suspended_at=None)


def note_use(connection: sa.Connection, key: int, moment: float) -> None:
    connection.execute(keys.update().where(keys.c.id == key).values(last_used_at=moment))


def suspend_all(connection: sa.Connection) -> int:
    return connection.execute(keys.update().where(keys.c.revoked_at.is_(None)).values(suspended_at=Now())).rowcount


def _update(connection: sa.Connection, key: int, **values: object) -> KeyRow:
    update = keys.update().where(keys.c.id == key).values(values)
    row = connection.execute(update.returning(*_COLUMNS)).first()
    if row is None:
        raise NotFoundError(f"There is no key {key}. GET /v1/keys lists the keys with their ids.")
    return KeyRow(*row)


def withdraw_course(connection: sa.Connection, course_name: str) -> None:
    """Or its keys would open the next course of that name. A key that is left with no course is revoked."""
    for key in oldest_first(connection):
        if key.courses and course_name in key.courses:
            change = keys.update().where(keys.c.id == key.id)
            if others := [name for name in key.courses if name != course_name]:
                connection.execute(change.values(courses=others))
            else:
                connection.execute(change.values(groups=None))
                revoke(connection, key.id)
