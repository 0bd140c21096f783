"""Erasing a student or a course for good. Each can be repeated, which finishes one that was interrupted."""

from collections.abc import Sequence

from knowtrace.errors import InvalidError
from knowtrace.ingest.aliases import withdraw
from knowtrace.ingest.corrections import outcomes, recount
from knowtrace.privacy.records import Identity, identify
from knowtrace.replies import ErasedStudent, Erasure, JobKind
from knowtrace.store import (
    Connection,
    Database,
    courses,
    effects,
    erasures,
    import_reports,
    jobs,
    responses,
    students,
    versions,
)
from knowtrace.store.courses import CourseRow
from knowtrace.store.effects import Effect
from knowtrace.store.keys import withdraw_course
from knowtrace.training.queue import replace_active
from knowtrace.transfer.requests import delete_spent_uploads


def erase_student(database: Database, course_name: str | None, student_id: str, *, dry_run: bool = False) -> Erasure:
    """One who is not known is barred all the same, since a file with them may be on its way."""
    with database.read() if dry_run else database.write() as connection:
        identities = identify(connection, course_name, student_id, lock=not dry_run)
        result = _describe(connection, identities, dry_run=dry_run)
        if dry_run:
            return result
        latest = max([erase(connection, identity) for identity in identities], default=0)
        if not course_name:
            erasures.bar(connection, erasures.EVERY_COURSE, [student_id], latest)
    delete_spent_uploads(database)
    database.forget_deleted()
    return result


def _describe(connection: Connection, identities: Sequence[Identity], *, dry_run: bool) -> Erasure:
    """What erasing them takes."""
    found, tainted = [], 0
    for identity in (each for each in identities if each.is_known):
        course, main, others, key = identity
        rows = responses.marked(connection, course.id, "student", [] if key is None else [key])
        found.append(
            ErasedStudent(course=course.name, student_id=main, aliases=others, responses=len(outcomes(course, rows)))
        )
        tainted += len(_versions_with(connection, course, min(rows).stamp)) if rows else 0
    if not found:
        message = (
            "Found nobody with this id. Check its spelling and the course. In case a file with them is on its way, "
            f"the id {'would be' if dry_run else 'is'} barred from old responses, and from rosters until it answers."
        )
    else:
        message = f"{'Would erase' if dry_run else 'Erased'} a student in {len(found)} course{'s' * (len(found) > 1)}."
    return Erasure(
        found=bool(found),
        message=message,
        dry_run=dry_run,
        courses=[each["course"] for each in found],
        students=found,
        responses=sum(each["responses"] for each in found),
        deleted_versions=tainted,
        cancelled_imports=0,
        unfinished_imports=sum(jobs.count_unfinished(connection, each.course, JobKind.IMPORT) for each in identities),
    )


def erase(connection: Connection, identity: Identity) -> float:
    """Erase a student from a course that the caller has locked. Returns the time up to which their responses are
    barred.

    Imports go on. One that is under way looks at the bars again, because `erasures` changes.
    """
    course, names = identity.course, identity.names
    keys = [] if identity.key is None else [identity.key]
    import_reports.scrub(connection, course, names, every_report=identity.is_known)
    sent, latest = erasures.traces(connection, keys)
    gone = responses.delete_of_students(connection, keys)
    students.delete(connection, keys)
    effects.forget(connection, course, Effect.GROUPS, names)
    effects.forget(connection, course, Effect.MARK, [str(row.stamp) for row in gone])
    course = withdraw(connection, course, "student", identity.aliases)
    course = recount(connection, course._replace(students=course.students - len(keys)), outcomes(course, gone), ())
    if keys or jobs.unfinished_transfer(connection, course):
        course = course._replace(erasures=course.erasures + 1)
    courses.save_counters(connection, course)
    if gone:
        delete_versions_with(connection, course, gone[0].stamp)
    latest = max([latest, *erasures.erased_at(connection, course, names).values()])
    erasures.bar(connection, course.id, names, latest)
    erasures.bar(connection, course.id, sent)  # so that a retry, even without a time, stores nothing
    return latest


def _versions_with(connection: Connection, course: CourseRow, stamp: int) -> list[int]:
    """Those that keep students' rows and were trained on this stamp."""
    rows = versions.newest_first(connection, course)
    return [row.version for row in rows if row.holds_student_rows and row.watermark >= stamp]


def delete_versions_with(connection: Connection, course: CourseRow, stamp: int) -> int:
    tainted = _versions_with(connection, course, stamp)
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
        found=True,
        message="Erased the course.",
        dry_run=False,
        courses=[course_name],
        students=[],
        responses=course.responses,
        deleted_versions=stored,
        cancelled_imports=cancelled,
        unfinished_imports=0,
    )


def finish_erased_courses(database: Database) -> None:
    with database.read() as connection:
        waiting = erasures.erased_courses(connection)
    for course in waiting:
        database.write_in_parts(erasures.delete_some, course)
    if waiting:
        delete_spent_uploads(database)
        database.forget_deleted()
