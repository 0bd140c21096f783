"""A course's retention period. A daily job deletes the responses that have outlived it."""

import time

from knowtrace.fields import DAY_S
from knowtrace.ingest.aliases import withdraw
from knowtrace.ingest.corrections import outcomes
from knowtrace.privacy.erasure import delete_versions_with
from knowtrace.replies import ExpiryResult, JobKind
from knowtrace.settings import Settings
from knowtrace.store import (
    Database,
    aliases,
    courses,
    effects,
    import_reports,
    jobs,
    responses,
    retention,
    students,
)
from knowtrace.store.effects import Effect
from knowtrace.store.jobs import JobRow
from knowtrace.transfer.steps import ROWS_PER_STEP, Step, Steps
from knowtrace_models.progress import Progress

_STEPS_PER_SETTLING = 60


def queue_due_expiries(database: Database) -> None:
    with database.read() as connection:
        due = retention.courses_due(connection)
    for name in due:
        with database.write() as connection:
            course = courses.get(connection, name, lock=True)
            if name in retention.courses_due(connection):  # or another trainer was first
                retention.mark(connection, course)
                jobs.add(connection, course, JobKind.EXPIRY, {}, automatic=True)


def run_expiry(database: Database, job: JobRow, course_name: str, progress: Progress, settings: Settings) -> None:
    steps, result = Steps(database, job, course_name), ExpiryResult(responses=0, students=0)
    with steps.step() as step:
        course, oldest = step.course, time.time() - step.course.retention_days * DAY_S
        untimed = retention.stamp_at(step.connection, course, oldest)
    starts = range(course.first_stamp, course.stamp, ROWS_PER_STEP)
    for done, since in enumerate(starts, 1):
        progress(done / len(starts))
        with steps.step() as step:
            if not step.course.retention_days or step.course.retention_days != course.retention_days:
                break  # an admin has thought again
            if gone := responses.delete_expired(
                step.connection, course.id, since, since + ROWS_PER_STEP, oldest, untimed
            ):
                counted, is_first = outcomes(step.course, gone), not result["responses"]
                step.count_later([question for question, _ in counted], [correct for _, correct in counted], -1)
                result["responses"] += len(counted)
                result["students"] += _forget(step, {row.student for row in gone})
                if delete_versions_with(step.connection, step.course, gone[0].stamp) or is_first:
                    step.course = step.course._replace(erasures=step.course.erasures + 1)
        if done % _STEPS_PER_SETTLING == 0:
            steps.settle()
    steps.settle()
    with steps.step() as step:
        if course.retention_days:
            import_reports.scrub(step.connection, course, before=oldest)
        jobs.succeed(step.connection, job, result)
    database.forget_deleted()


def _forget(step: Step, keys: set[int]) -> int:
    """A student whose last response has expired goes too, with their groups and aliases."""
    course = step.course.with_other_stamp()
    students.mark_rewritten(step.connection, course, keys)
    idle = students.with_keys(step.connection, keys - responses.with_any(step.connection, keys))
    others = aliases.leading_to(step.connection, course, "student", (row.name for row in idle))
    their_aliases = [name for names in others.values() for name in names]
    students.delete(step.connection, [row.key for row in idle])
    effects.forget(step.connection, course, Effect.GROUPS, [*(row.name for row in idle), *their_aliases])
    course = withdraw(step.connection, course, "student", their_aliases)
    step.course = course._replace(students=course.students - len(idle))
    return len(idle)
