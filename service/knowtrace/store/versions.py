"""Model versions. Every change happens under the course's lock."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from knowtrace.errors import NotFoundError
from knowtrace.store import courses
from knowtrace.store.bulk import Now, put_rows
from knowtrace.store.courses import CourseRow
from knowtrace.store.schema import activations, version_arrays, versions


class VersionRow(NamedTuple):
    version: int
    name: str
    watermark: int
    holds_student_rows: bool
    summary: dict[str, Any]
    created_at: float
    activated_at: float | None
    pinned_at: float | None
    watch: list[float] | None


def _is(table: sa.Table, course: CourseRow, version: int | None) -> sa.ColumnElement[bool]:
    return sa.and_(table.c.course_id == course.id, table.c.version == version)


def _missing(course: CourseRow, version: int) -> NotFoundError:
    fate = "has been pruned" if version <= course.last_version else "does not exist"
    return NotFoundError(
        f"Version {version} of {course.name!r} {fate}. GET /v1/courses/{course.name}/models lists those kept."
    )


def get(connection: sa.Connection, course: CourseRow, version: int) -> VersionRow:
    row = connection.execute(sa.select(*versions.c[VersionRow._fields]).where(_is(versions, course, version))).first()
    if row is None:
        raise _missing(course, version)
    return VersionRow(*row)


def newest_first(connection: sa.Connection, course: CourseRow) -> list[VersionRow]:
    query = sa.select(*versions.c[VersionRow._fields]).where(versions.c.course_id == course.id)
    return [VersionRow(*row) for row in connection.execute(query.order_by(versions.c.version.desc()))]


def arrays(connection: sa.Connection, course: CourseRow, version: int) -> bytes:
    stored: bytes | None = connection.scalar(
        sa.select(version_arrays.c.arrays).where(_is(version_arrays, course, version))
    )
    if stored is None:
        raise _missing(course, version)
    return stored


def report(connection: sa.Connection, course: CourseRow, version: int) -> Any:
    return connection.scalar(sa.select(versions.c.report).where(_is(versions, course, version)))


def add(connection: sa.Connection, course: CourseRow, stored: bytes, **columns: Any) -> int:
    key = {"course_id": course.id, "version": course.last_version + 1}
    connection.execute(versions.insert().values(**key, **columns, created_at=Now()))
    connection.execute(version_arrays.insert(), key | {"arrays": stored})
    courses.update(connection, course, last_version=key["version"])
    return key["version"]


def activate(connection: sa.Connection, course: CourseRow, version: int) -> None:
    """The version that is replaced loses its pin."""
    if course.active_version:
        set_pinned(connection, course, course.active_version, pinned=False)
    connection.execute(versions.update().where(_is(versions, course, version)).values(activated_at=Now()))
    put_rows(
        connection,
        activations,
        ("course_id", "stamp", "version"),
        [(course.id, course.stamp, version)],
        replace=("version",),
    )
    courses.update(
        connection,
        course,
        active_version=version,
        scored_stamp=course.scored_stamp if course.active_version else course.stamp,
    )


def deactivate(connection: sa.Connection, course: CourseRow) -> None:
    """Leave the course without an active version."""
    if course.active_version:
        set_pinned(connection, course, course.active_version, pinned=False)
    courses.update(connection, course, active_version=None)


def set_watch(connection: sa.Connection, course: CourseRow, version: int, watch: list[float]) -> None:
    connection.execute(versions.update().where(_is(versions, course, version)).values(watch=watch))


def set_pinned(connection: sa.Connection, course: CourseRow, version: int, *, pinned: bool) -> None:
    connection.execute(
        versions.update().where(_is(versions, course, version)).values(pinned_at=Now() if pinned else None)
    )


def delete(connection: sa.Connection, course: CourseRow, version: int) -> None:
    connection.execute(versions.delete().where(_is(versions, course, version)))
