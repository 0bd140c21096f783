"""Students, and their groups."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import sqlalchemy as sa

from knowtrace.store import numbering
from knowtrace.store.bulk import COURSE, WANTED, as_json, put_rows, wanted
from knowtrace.store.schema import student_groups, students

WANTED_STUDENTS = WANTED.outerjoin(students, sa.and_(students.c.course_id == COURSE, students.c.name == WANTED.c.key))
_STUDENTS = sa.select(WANTED.c.key, students.c.id).select_from(WANTED_STUDENTS)
_GROUPS = sa.select(WANTED.c.key, students.c.groups).select_from(WANTED_STUDENTS)


def enrol(connection: sa.Connection, course: int, names: Iterable[str]) -> tuple[dict[str, int], int]:
    """Each student's key, and how many of them are new."""

    def find(some: Iterable[str]) -> dict[str, int]:
        return {
            row[0]: row[1] for row in connection.execute(_STUDENTS, {"course": course, "wanted": wanted(some)}).all()
        }

    keys = find(names)
    if new := [name for name, key in keys.items() if key is None]:
        put_rows(connection, students, ("course_id", "name", "rewritten"), [(course, name, 0) for name in new])
        keys |= find(new)
    return keys, len(new)


def mark_rewritten(connection: sa.Connection, course: int, student_keys: Mapping[str, int], stamp: int) -> None:
    rows = [(key, course, name, stamp) for name, key in student_keys.items()]
    put_rows(connection, students, ("id", "course_id", "name", "rewritten"), rows, replace=("rewritten",))


def groups_of(connection: sa.Connection, course: int, names: Iterable[str]) -> dict[str, list[int]]:
    """The numbers of the groups of those students who are known."""
    rows = connection.execute(_GROUPS, {"course": course, "wanted": wanted(names)}).all()
    return {row[0]: row[1] for row in rows if row[1] is not None}


def set_groups(
    connection: sa.Connection, course: int, keys: Mapping[str, int], groups: Mapping[str, list[int]]
) -> None:
    rows = [(keys[name], course, name, 0, as_json(numbers)) for name, numbers in groups.items()]
    put_rows(connection, students, ("id", "course_id", "name", "rewritten", "groups"), rows, replace=("groups",))


def number_groups(connection: sa.Connection, course: int, names: Collection[str]) -> dict[str, int]:
    return numbering.number(connection, student_groups, course, names)


def group_names(connection: sa.Connection, course: int, numbers: Iterable[int]) -> dict[int, str]:
    return numbering.names(connection, student_groups, course, numbers)


def in_order_of_id(connection: sa.Connection, course: int) -> Sequence[tuple[int, list[int]]]:
    """Each student's key and groups."""
    query = sa.select(students.c.id, students.c.groups).where(students.c.course_id == course).order_by(students.c.name)
    return [(row[0], row[1]) for row in connection.execute(query)]
