"""Finding a student under all their ids, and everything that is held of them."""

from typing import NamedTuple

from knowtrace.errors import NotFoundError, shown
from knowtrace.ingest.corrections import describe
from knowtrace.replies import CourseRecord, StudentRecord
from knowtrace.store import Connection, Database, aliases, courses, responses, students
from knowtrace.store.courses import CourseRow


class Identity(NamedTuple):
    names: set[str]
    """Every id, main or alias."""
    courses: list[str]
    """Those that know one of them."""


def identify(connection: Connection, course_name: str | None, student_id: str) -> Identity:
    """Without a course, an id means the same student in every course, and so does each alias that any of them has."""
    listed = [course_name] if course_name else [row["name"] for row in courses.summaries(connection, None)]
    rows, names, known = [courses.get(connection, name) for name in listed], {student_id}, set[str]()
    while names != known:
        known = set(names)
        for course in rows:
            mains = {*known, *aliases.resolve(connection, course, "student", known).values()}
            names |= mains.union(*aliases.leading_to(connection, course, "student", mains).values())
    holding = (
        c for c in rows if students.keys_of(connection, c.id, names) or aliases.resolve(connection, c, "student", names)
    )
    return Identity(names, [course.name for course in holding])


def export_student(database: Database, course_name: str | None, student_id: str) -> StudentRecord:
    with database.read() as connection:
        names, holding = identify(connection, course_name, student_id)
        if not holding:
            raise NotFoundError(f"Nothing is held of a student {shown(student_id)}.")
        records = [record for name in holding for record in _records(connection, courses.get(connection, name), names)]
    return StudentRecord(ids=sorted(names), courses=records)


def _records(connection: Connection, course: CourseRow, names: set[str]) -> list[CourseRecord]:
    return [
        CourseRecord(
            course=course.name,
            student_id=row.name,
            groups=sorted(students.group_names(connection, course.id, row.groups).values()),
            responses=[
                describe(course, each)
                for each in responses.page_of_student(connection, course.id, row.key, course.first_stamp, 2**31 - 1)
            ],
        )
        for row in students.with_keys(connection, students.keys_of(connection, course.id, names).values())
    ]
