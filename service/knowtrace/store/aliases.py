"""Other ids of a student or a question. An alias has no row of its own anywhere else, and never leads to another."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from knowtrace.store.bulk import COURSE, WANTED, as_json, put_rows, wanted
from knowtrace.store.courses import CourseRow
from knowtrace.store.schema import aliases

type Kind = Literal["student", "question"]


class AliasRow(NamedTuple):
    name: str
    main: str
    number: int
    declared_for: str


_OF_KIND = sa.and_(aliases.c.course_id == COURSE, aliases.c.kind == sa.bindparam("of"))
_FOUND = {
    column: sa.select(*aliases.c[AliasRow._fields]).select_from(
        WANTED.outerjoin(aliases, sa.and_(_OF_KIND, aliases.c[column] == WANTED.c.key))
    )
    for column in ("name", "main")
}


def find(
    connection: sa.Connection, course: CourseRow, kind: Kind, keys: Iterable[str], by: Literal["name", "main"] = "name"
) -> dict[str, AliasRow]:
    """The aliases with these names, or with these main ids."""
    if not course.aliases:
        return {}
    rows = connection.execute(_FOUND[by], {"course": course.id, "of": kind, "wanted": wanted(keys)}).all()
    return {row[0]: AliasRow(*row) for row in rows if row[0] is not None}


def resolve(connection: sa.Connection, course: CourseRow, kind: Kind, names: Iterable[str]) -> dict[str, str]:
    """The main id of each of the names that is an alias."""
    return {name: row.main for name, row in find(connection, course, kind, names).items()}


def trace(
    connection: sa.Connection, course: CourseRow, kind: Kind, names: Collection[str]
) -> dict[str, tuple[str, int | None]]:
    """For each of the names, its main id and the number of the alias that it is, if it is one."""
    found = find(connection, course, kind, names)
    return {name: (found[name].main, found[name].number) if name in found else (name, None) for name in names}


def main_of(connection: sa.Connection, course: CourseRow, kind: Kind, name: str) -> str:
    return resolve(connection, course, kind, [name]).get(name, name)


def leading_to(connection: sa.Connection, course: CourseRow, kind: Kind, mains: Iterable[str]) -> dict[str, list[str]]:
    """The aliases of those main ids that have any."""
    found: dict[str, list[str]] = {}
    for row in sorted(find(connection, course, kind, mains, by="main").values()):
        found.setdefault(row.main, []).append(row.name)
    return found


def page(
    connection: sa.Connection, course: int, kind: Kind, first: str = "", limit: int | None = None
) -> dict[str, str]:
    query = sa.select(aliases.c.name, aliases.c.main).where(_OF_KIND, aliases.c.name >= first).order_by(aliases.c.name)
    return {row[0]: row[1] for row in connection.execute(query.limit(limit), {"course": course, "of": kind})}


def put(
    connection: sa.Connection, course: int, kind: Kind, rows: Iterable[AliasRow], merges: Mapping[str, Any] = {}
) -> None:
    """Add aliases, each with what undoing its merge needs, or let stored ones lead elsewhere."""
    values = [(course, kind, *row, as_json(merges[row.name]) if row.name in merges else None) for row in rows]
    columns = ("course_id", "kind", *AliasRow._fields, "merge")
    put_rows(connection, aliases, columns, values, replace=("main", "declared_for"))


def merges(connection: sa.Connection, course: int, kind: Kind, main: str) -> dict[int, Any]:
    """By the number of each alias of a main id, what undoing its merge needs, or None."""
    query = sa.select(aliases.c.number, aliases.c.merge).where(_OF_KIND, aliases.c.main == main)
    return {row.number: row.merge for row in connection.execute(query, {"course": course, "of": kind})}


def set_merge(connection: sa.Connection, course: int, kind: Kind, name: str, merge: Any) -> None:
    query = aliases.update().where(_OF_KIND, aliases.c.name == name).values(merge=merge)
    connection.execute(query, {"course": course, "of": kind})


def delete(connection: sa.Connection, course: int, kind: Kind, names: Collection[str]) -> int:
    query = aliases.delete().where(_OF_KIND, aliases.c.name.in_(sa.select(WANTED.c.key)))
    return connection.execute(query, {"course": course, "of": kind, "wanted": wanted(names)}).rowcount
