"""When each course's expired responses were last deleted, and which stamp it had reached on each of those days."""

import sqlalchemy as sa

from knowtrace.fields import DAY_S
from knowtrace.store.bulk import Now
from knowtrace.store.courses import CourseRow
from knowtrace.store.schema import courses, stamp_marks


def courses_due(connection: sa.Connection) -> list[str]:
    due = (courses.c.retention_days > 0, courses.c.expired_at <= Now() - DAY_S)
    return list(connection.scalars(sa.select(courses.c.name).where(*due)))


def mark(connection: sa.Connection, course: CourseRow) -> None:
    connection.execute(courses.update().where(courses.c.id == course.id).values(expired_at=Now()))
    connection.execute(stamp_marks.insert().values(course_id=course.id, at=Now(), stamp=course.stamp))


def stamp_at(connection: sa.Connection, course: CourseRow, time: float) -> int:
    """A stamp that the course had reached by then. It dates the responses that have no time of their own."""
    query = sa.select(sa.func.max(stamp_marks.c.stamp)).where(
        stamp_marks.c.course_id == course.id, stamp_marks.c.at <= time
    )
    stamp: int | None = connection.scalar(query)
    return course.first_stamp if stamp is None else stamp
