"""Students' groups."""

from collections.abc import Sequence

from knowtrace.errors import NotFoundError, shown
from knowtrace.inputs import StudentIn
from knowtrace.replies import CatalogueReceipt, Student
from knowtrace.store import Database, courses, students


def put_students(database: Database, course_name: str, wishes: Sequence[StudentIn]) -> CatalogueReceipt:
    with database.write() as connection:
        course, _ = courses.lock_or_create(connection, course_name)
        numbers = students.number_groups(connection, course.id, [group for wish in wishes for group in wish["groups"]])
        wanted = {wish["student_id"]: sorted({numbers[group] for group in wish["groups"]}) for wish in wishes}
        stored = students.groups_of(connection, course.id, wanted)
        changed = {name: groups for name, groups in wanted.items() if groups != stored.get(name)}
        keys, created = students.enrol(connection, course.id, changed)
        students.set_groups(connection, course.id, keys, changed)
        # A new stamp makes servers look at their cached students again. It is no response, so retraining skips it.
        stamps = {"stamp": course.stamp + 1, "trained_stamp": course.trained_stamp + 1} if changed else {}
        courses.update(connection, course, students=course.students + created, **stamps)
    return CatalogueReceipt(created=created, updated=len(changed) - created, unchanged=len(wanted) - len(changed))


def get_student(database: Database, course_name: str, student_id: str) -> Student:
    with database.read() as connection:
        course = courses.get(connection, course_name)
        if (groups := students.groups_of(connection, course.id, [student_id]).get(student_id)) is None:
            raise NotFoundError(f"{course_name!r} has no student {shown(student_id)}.")
        return Student(
            student_id=student_id, groups=sorted(students.group_names(connection, course.id, groups).values())
        )
