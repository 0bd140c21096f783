"""Erasing a student or a course for good. Each can be repeated, which finishes one that was interrupted."""

from collections.abc import Collection

from knowtrace.errors import InvalidError
from knowtrace.ingest.aliases import withdraw
from knowtrace.ingest.corrections import outcomes, recount
from knowtrace.privacy.records import identify
from knowtrace.replies import Erasure, JobKind
from knowtrace.store import Connection, Database, aliases, courses, erasures, jobs, responses, students, versions
from knowtrace.store.courses import CourseRow
from knowtrace.store.keys import withdraw_course
from knowtrace.training.queue import replace_active
from knowtrace.transfer.requests import delete_spent_uploads


def erase_student(database: Database, course_name: str | None, student_id: str) -> Erasure:
    """One who is not known is barred all the same, since a file with them may be on its way."""
    result = Erasure(courses=[], responses=0, deleted_versions=0, cancelled_imports=0)
    with database.write() as connection:
        listed = [course_name] if course_name else [row["name"] for row in courses.summaries(connection, None)]
        # In the order that posts lock them.
        locked = [courses.get(connection, name, lock=True) for name in sorted(listed)]
        names, result["courses"] = identify(connection, course_name, student_id)
        latest = max((_erase(connection, course, names, result) for course in locked), default=0)
        erasures.bar(connection, locked[0].id if course_name else erasures.EVERY_COURSE, names, latest)
    delete_spent_uploads(database)
    database.forget_deleted()
    return result


def _erase(connection: Connection, course: CourseRow, names: Collection[str], result: Erasure) -> float:
    """Returns the time up to which the student's responses are to be barred."""
    result["cancelled_imports"] += jobs.cancel_all(
        connection, course, [JobKind.IMPORT]
    )  # their files may hold the student
    erasures.give_up_uploads(connection, course.name)
    erasures.scrub_imports(connection, course, names)
    keys = students.keys_of(connection, course.id, names).values()
    sent, latest = erasures.traces(connection, keys)
    gone = responses.delete_of_students(connection, keys)
    counted = outcomes(course, gone)
    students.delete(connection, keys)
    course = withdraw(connection, course, "student", list(aliases.resolve(connection, course, "student", names)))
    course = recount(connection, course._replace(students=course.students - len(keys)), counted, ())
    course = course._replace(erasures=course.erasures + bool(keys))
    courses.save_counters(connection, course)
    result["responses"] += len(counted)
    if gone:
        result["deleted_versions"] += delete_versions_with(connection, course, min(row.stamp for row in gone))
    if sent:  # so that a retry, even without a time, stores nothing
        erasures.bar(connection, course.id, sent)
    return max([latest, *erasures.erased_at(connection, course, names).values()])


def delete_versions_with(connection: Connection, course: CourseRow, stamp: int) -> int:
    """Those that keep students' rows and were trained on this stamp."""
    tainted = [
        row.version
        for row in versions.newest_first(connection, course)
        if row.holds_student_rows and row.watermark >= stamp
    ]
    if course.active_version in tainted:
        replace_active(connection, course, unfit=tainted)
    for version in tainted:
        versions.delete(connection, course, version)
    return len(tainted)


def erase_course(database: Database, course_name: str, confirm: str) -> Erasure:
    """The course is out of reach from the first transaction on. If the rest is interrupted, a trainer finishes it."""
    if confirm != course_name:
        raise InvalidError(f"This erases everything in the course for good. To mean it, add ?confirm={course_name}.")
    with database.write() as connection:
        course = courses.get(connection, course_name, lock=True)
        cancelled = jobs.cancel_all(connection, course, [JobKind.IMPORT])
        stored = len(versions.newest_first(connection, course))
        jobs.cancel_all(connection, course)
        withdraw_course(connection, course.name)
        erasures.give_up_uploads(connection, course.name)
        courses.update(
            connection,
            course,
            name=f"{courses.ERASED}{course.id}",
            auto_train=False,
            active_version=None,
            retention_days=0,
        )
    finish_erased_courses(database)
    return Erasure(
        courses=[course_name], responses=course.responses, deleted_versions=stored, cancelled_imports=cancelled
    )


def finish_erased_courses(database: Database) -> None:
    with database.read() as connection:
        waiting = erasures.erased_courses(connection)
    for course in waiting:
        database.write_in_parts(erasures.delete_some, course)
    if waiting:
        delete_spent_uploads(database)
        database.forget_deleted()
