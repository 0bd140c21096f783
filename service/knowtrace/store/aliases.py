"""Other ids of a student or a question. An alias has no row of its own anywhere else, and never leads to another."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

import sqlalchemy as sa

from knowtrace.store.bulk import COURSE, WANTED, put_rows, wanted
from knowtrace.store.courses import CourseRow
from knowtrace.store.schema import aliases

type Kind = Literal["student", "question"]

_OF_KIND = sa.and_(aliases.c.course_id == COURSE, aliases.c.kind == sa.bindparam("of"))
_FOUND = {
    column: sa.select(aliases.c.name, aliases.c.main).select_from(
        WANTED.outerjoin(aliases, sa.and_(_OF_KIND, aliases.c[column] == WANTED.c.key))
    )
    for column in ("name", "main")
}


def _found(connection: sa.Connection, course: CourseRow, kind: Kind, by: str, keys: Iterable[str]) -> dict[str, str]:
    if not course.aliases:
        return {}
    rows = connection.execute(_FOUND[by], {"course": course.id, "of": kind, "wanted": wanted(keys)}).all()
    return {row[0]: row[1] for row in rows if row[0] is not None}


def resolve(connection: sa.Connection, course: CourseRow, kind: Kind, names: Iterable[str]) -> dict[str, str]:
    """The main id of each of the names that is an alias."""
    return _found(connection, course, kind, "name", names)


def main_of(connection: sa.Connection, course: CourseRow, kind: Kind, name: str) -> str:
    return resolve(connection, course, kind, [name]).get(name, name)


def leading_to(connection: sa.Connection, course: CourseRow, kind: Kind, mains: Iterable[str]) -> dict[str, list[str]]:
    """The aliases of those main ids that have any."""
    found: dict[str, list[str]] = {}
    for alias, main in sorted(_found(connection, course, kind, "main", mains).items()):
        found.setdefault(main, []).append(alias)
    return found


def page(
    connection: sa.Connection, course: int, kind: Kind, first: str = "", limit: int | None = None
) -> dict[str, str]:
    query = sa.select(aliases.c.name, aliases.c.main).where(_OF_KIND, aliases.c.name >= first).order_by(aliases.c.name)
    return {row[0]: row[1] for row in connection.execute(query.limit(limit), {"course": course, "of": kind})}


def put(connection: sa.Connection, course: int, kind: Kind, mains: Mapping[str, str]) -> None:
    rows = [(course, kind, alias, main) for alias, main in mains.items()]
    put_rows(connection, aliases, ("course_id", "kind", "name", "main"), rows, replace=("main",))


def delete(connection: sa.Connection, course: int, kind: Kind, names: Collection[str]) -> int:
    query = aliases.delete().where(_OF_KIND, aliases.c.name.in_(sa.select(WANTED.c.key)))
    return connection.execute(query, {"course": course, "of": kind, "wanted": wanted(names)}).rowcount
