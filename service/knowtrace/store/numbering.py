"""Tables that give names a number within their course."""

from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

import sqlalchemy as sa

from knowtrace.store.bulk import COURSE, WANTED, put_rows, wanted


@cache
def _look_up(table: sa.Table, by: str, columns: tuple[str, ...]) -> sa.Select[*tuple[object, ...]]:
    """A row for each wanted key, of nulls where the course has no such row."""
    key = WANTED.c.key if by == "name" else sa.cast(WANTED.c.key, sa.Integer)
    joined = WANTED.outerjoin(table, sa.and_(table.c.course_id == COURSE, table.c[by] == key))
    return sa.select(*table.c[columns]).select_from(joined)


def found(
    connection: sa.Connection, table: sa.Table, course: int, by: str, keys: Iterable[object], columns: tuple[str, ...]
) -> list[Any]:
    rows = connection.execute(_look_up(table, by, columns), {"course": course, "wanted": wanted(map(str, keys))})
    return [row for row in rows.all() if row[0] is not None]


def number(
    connection: sa.Connection, table: sa.Table, course: int, names: Collection[str], *, create: bool = True
) -> dict[str, int]:
    """The number of each name. New names get the next ones."""
    if not names:
        return {}
    numbers = {row[0]: row[1] for row in found(connection, table, course, "name", names, ("name", "number"))}
    if create and (new := [name for name in dict.fromkeys(names) if name not in numbers]):
        last = connection.scalar(sa.select(sa.func.max(table.c.number)).where(table.c.course_id == course))
        numbers |= {name: n for n, name in enumerate(new, 0 if last is None else last + 1)}
        put_rows(connection, table, ("course_id", "number", "name"), [(course, numbers[name], name) for name in new])
    return numbers


def names(connection: sa.Connection, table: sa.Table, course: int, numbers: Iterable[int]) -> dict[int, str]:
    return {row[0]: row[1] for row in found(connection, table, course, "number", numbers, ("number", "name"))}
