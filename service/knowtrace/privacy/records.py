"""Finding a student under all their ids, and everything that is held of them."""

from typing import NamedTuple

from knowtrace.errors import NotFoundError, shown
from knowtrace.fields import LARGEST_NUMBER
from knowtrace.ingest.corrections import describe
from knowtrace.replies import CourseRecord, StudentRecord
from knowtrace.store import Connection, Database, aliases, courses, responses, students
from knowtrace.store.courses import CourseRow


class Identity(NamedTuple):
    """Whom an id stands for in one course."""

    course: CourseRow
    main: str
    aliases: list[str]
    key: int | None
    """None if the course holds neither responses nor groups of theirs."""

    @property
    def names(self) -> list[str]:
        return [self.main, *self.aliases]

    @property
    def is_known(self) -> bool:
        return self.key is not None or bool(self.aliases)


def identify(connection: Connection, course_name: str | None, student_id: str, *, lock: bool = False) -> list[Identity]:
    """Look the id up in one course, or in each. An alias counts only in the course that declared it, since another
    school's student can have the same main id."""
    listed = [course_name] if course_name else [row["name"] for row in courses.summaries(connection, None)]
    identities = []
    for name in sorted(listed):  # in the order in which posts lock them
        course = courses.get(connection, name, lock=lock)
        main = aliases.main_of(connection, course, "student", student_id)
        others = aliases.leading_to(connection, course, "student", [main]).get(main, [])
        identities.append(Identity(course, main, others, students.keys_of(connection, course.id, [main]).get(main)))
    return identities


def export_student(database: Database, course_name: str | None, student_id: str) -> StudentRecord:
    with database.read() as connection:
        found = [each for each in identify(connection, course_name, student_id) if each.is_known]
        if not found:
            raise NotFoundError(f"Nothing is held of a student {shown(student_id)}.")
        records = [_record(connection, each, each.key) for each in found if each.key is not None]
    return StudentRecord(ids=sorted({name for each in found for name in each.names}), courses=records)


def _record(connection: Connection, identity: Identity, key: int) -> CourseRecord:
    course = identity.course
    groups = students.groups_of(connection, course.id, [identity.main]).get(identity.main, [])
    rows = responses.page_of_student(connection, course.id, key, course.first_stamp, LARGEST_NUMBER)
    return CourseRecord(
        course=course.name,
        student_id=identity.main,
        groups=sorted(students.group_names(connection, course.id, groups).values()),
        responses=[describe(course, row) for row in rows],
    )
