"""Students, and their groups."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from knowtrace.store import numbering
from knowtrace.store.bulk import COURSE, WANTED, as_json, delete_rows, put_rows, wanted
from knowtrace.store.courses import CourseRow
from knowtrace.store.schema import memberships, student_groups, students


class StudentRow(NamedTuple):
    key: int
    name: str
    groups: list[int]


WANTED_STUDENTS = WANTED.outerjoin(students, sa.and_(students.c.course_id == COURSE, students.c.name == WANTED.c.key))
_STUDENTS = sa.select(WANTED.c.key, students.c.id).select_from(WANTED_STUDENTS)
_GROUPS = sa.select(WANTED.c.key, students.c.groups).select_from(WANTED_STUDENTS)
_AMONG = students.c.id.in_(sa.select(sa.cast(WANTED.c.key, sa.BigInteger)))


def keys_of(connection: sa.Connection, course: int, names: Iterable[str]) -> dict[str, int]:
    """Of those students who are known."""
    rows = connection.execute(_STUDENTS, {"course": course, "wanted": wanted(names)}).all()
    return {row[0]: row[1] for row in rows if row[1] is not None}


def enrol(connection: sa.Connection, course: CourseRow, names: Collection[str]) -> tuple[dict[str, int], int]:
    """Each student's key, and how many of them are new. The caller goes on to raise the course's stamp."""
    keys = keys_of(connection, course.id, names)
    if new := [name for name in dict.fromkeys(names) if name not in keys]:
        rows = [(course.id, name, course.stamp + 1) for name in new]
        put_rows(connection, students, ("course_id", "name", "rewritten"), rows)
        keys |= keys_of(connection, course.id, new)
    return keys, len(new)


def mark_rewritten(connection: sa.Connection, course: CourseRow, keys: Collection[int]) -> None:
    """As of the course's stamp, which the caller has raised."""
    if keys:
        query = students.update().where(_AMONG).values(rewritten=course.stamp)
        connection.execute(query, {"wanted": wanted(map(str, keys))})


def rename(connection: sa.Connection, course: CourseRow, names: Mapping[int, str]) -> None:
    rows = [(key, course.id, name, course.stamp) for key, name in names.items()]
    put_rows(connection, students, ("id", "course_id", "name", "rewritten"), rows, replace=("name", "rewritten"))


def delete(connection: sa.Connection, keys: Collection[int]) -> None:
    for column in (students.c.id, memberships.c.student):
        delete_rows(connection, column, keys)


def with_keys(connection: sa.Connection, keys: Collection[int]) -> list[StudentRow]:
    query = sa.select(*students.c["id", "name", "groups"]).where(_AMONG)
    return [StudentRow(*row) for row in connection.execute(query, {"wanted": wanted(map(str, keys))}).all()]


def groups_of(connection: sa.Connection, course: int, names: Iterable[str]) -> dict[str, list[int]]:
    """The numbers of the groups of those students who are known."""
    rows = connection.execute(_GROUPS, {"course": course, "wanted": wanted(names)}).all()
    return {row[0]: row[1] for row in rows if row[1] is not None}


def groups_and_claims(connection: sa.Connection, course: int, names: Iterable[str]) -> dict[str, tuple[list[int], Any]]:
    query = _GROUPS.add_columns(students.c.group_claims)
    rows = connection.execute(query, {"course": course, "wanted": wanted(names)}).all()
    return {row[0]: (row[1], row[2]) for row in rows if row[1] is not None}


def set_groups(
    connection: sa.Connection,
    course: int,
    keys: Mapping[str, int],
    groups: Mapping[str, list[int]],
    claims: Mapping[str, Any],
) -> None:
    rows = [
        (keys[name], course, name, 0, as_json(numbers), as_json(claims[name]) if name in claims else None)
        for name, numbers in groups.items()
    ]
    changing = ("groups", "group_claims")
    put_rows(connection, students, ("id", "course_id", "name", "rewritten", *changing), rows, replace=changing)
    delete_rows(connection, memberships.c.student, (keys[name] for name in groups))
    members = [(course, number, keys[name]) for name, numbers in groups.items() for number in numbers]
    put_rows(connection, memberships, ("course_id", "student_group", "student"), members)


def find_groups(connection: sa.Connection, course: int, names: Collection[str]) -> list[int]:
    return list(numbering.number(connection, student_groups, course, names, create=False).values())


def page_of_groups(
    connection: sa.Connection, course: int, names: Collection[str] | None, first: str, limit: int, search: str
) -> list[tuple[str, int]]:
    """Those that have students, with how many."""
    own = (memberships.c.course_id == course, memberships.c.student_group == student_groups.c.number)
    query = sa.select(student_groups.c.name, sa.select(sa.func.count()).where(*own).scalar_subquery())
    query = query.where(student_groups.c.course_id == course, student_groups.c.name >= first, sa.exists().where(*own))
    query = query if names is None else query.where(student_groups.c.name.in_(names))
    query = query.where(student_groups.c.name.icontains(search, autoescape=True)) if search else query
    return [(row[0], row[1]) for row in connection.execute(query.order_by(student_groups.c.name).limit(limit))]


def number_groups(connection: sa.Connection, course: int, names: Collection[str]) -> dict[str, int]:
    return numbering.number(connection, student_groups, course, names)


def group_names(connection: sa.Connection, course: int, numbers: Iterable[int]) -> dict[int, str]:
    return numbering.names(connection, student_groups, course, numbers)


def page(
    connection: sa.Connection,
    course: int,
    first: str = "",
    limit: int | None = None,
    *,
    groups: Collection[int] | None = None,
    search: str = "",
) -> list[StudentRow]:
    """In the order of their ids."""
    query = sa.select(*students.c["id", "name", "groups"]).where(students.c.name >= first)
    if groups is None:
        query = query.where(students.c.course_id == course)
    else:
        members = sa.select(memberships.c.student).where(
            memberships.c.course_id == course, memberships.c.student_group.in_(groups)
        )
        query = query.where(students.c.id.in_(members))
    query = query.where(students.c.name.icontains(search, autoescape=True)) if search else query
    return [StudentRow(*row) for row in connection.execute(query.order_by(students.c.name).limit(limit)).all()]
