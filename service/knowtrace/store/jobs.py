"""The job queue. A trainer holds a job by a lease, which it renews; the job of a dead one is claimed again."""

from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from knowtrace.errors import NotFoundError
from knowtrace.replies import JobKind, JobResult, JobState
from knowtrace.store.bulk import Now
from knowtrace.store.courses import CourseRow
from knowtrace.store.schema import courses, jobs, versions

UNFINISHED: tuple[JobState, ...] = (JobState.QUEUED, JobState.RUNNING)
TRANSFERS: tuple[JobKind, ...] = (JobKind.IMPORT, JobKind.UNDO, JobKind.EXPIRY)
_KEPT = 1000


class JobRow(NamedTuple):
    id: int
    course_id: int
    kind: JobKind
    state: JobState
    request: dict[str, Any]
    automatic: bool
    progress: float
    result: JobResult | None
    error: str | None
    attempts: int
    deaths: int
    created_at: float
    finished_at: float | None


_COLUMNS = tuple(jobs.c[JobRow._fields])
_other = jobs.alias()
_OTHER_OPEN = sa.exists().where(_other.c.state.in_(UNFINISHED))
# A job waits for the course's older ones, so versions are published in the order of asking, and a training has what was
# imported before it. But an import does not wait for a training.
_OLDER = _OTHER_OPEN.where(_other.c.course_id == jobs.c.course_id, _other.c.id < jobs.c.id)
_CLAIMABLE = (
    sa.select(jobs.c.id)
    .where(jobs.c.state.in_(UNFINISHED), sa.or_(jobs.c.state == JobState.QUEUED, jobs.c.lease_until < Now()))
    .where(jobs.c.kind.in_(sa.bindparam("kinds", expanding=True)))
    .where(~_OLDER.where(sa.or_(_other.c.kind.in_(TRANSFERS), jobs.c.kind.not_in(TRANSFERS))))
    .order_by(jobs.c.automatic, jobs.c.id)
    .limit(1)
)
_HELD = (
    sa.select(jobs.c.id)
    .where(
        jobs.c.id == sa.bindparam("job"), jobs.c.attempts == sa.bindparam("attempts"), jobs.c.state == JobState.RUNNING
    )
    .with_for_update(read=True)
)
_DUE = sa.select(courses.c.name).where(
    courses.c.auto_train,
    courses.c.stamp - courses.c.trained_stamp >= courses.c.retrain_after,
    courses.c.trained_at + courses.c.retrain_interval_s <= Now(),
    ~_OTHER_OPEN.where(_other.c.course_id == courses.c.id),
    ~sa.exists().where(
        versions.c.course_id == courses.c.id,
        versions.c.version == courses.c.active_version,
        versions.c.pinned_at.is_not(None),
    ),
)


def add(
    connection: sa.Connection, course: CourseRow, kind: JobKind, request: dict[str, Any], *, automatic: bool
) -> JobRow:
    """Queue a job under the course's lock, and forget the course's oldest."""
    mine = jobs.c.course_id == course.id
    too_old = sa.select(jobs.c.id).where(mine).order_by(jobs.c.id.desc()).offset(_KEPT).limit(1)
    if last := connection.scalar(too_old):
        connection.execute(jobs.delete().where(mine, jobs.c.id <= last, jobs.c.state.not_in(UNFINISHED)))
    insert = jobs.insert().values(
        course_id=course.id, kind=kind, state=JobState.QUEUED, request=request, automatic=automatic, created_at=Now()
    )
    return JobRow(*connection.execute(insert.returning(*_COLUMNS)).one())


def get(connection: sa.Connection, course: CourseRow, job: int) -> JobRow:
    row = connection.execute(sa.select(*_COLUMNS).where(jobs.c.id == job, jobs.c.course_id == course.id)).first()
    if row is None:
        raise NotFoundError(f"{course.name!r} has no job {job}. GET /v1/courses/{course.name}/jobs lists its jobs.")
    return JobRow(*row)


def newest_first(
    connection: sa.Connection, course: CourseRow, limit: int, state: JobState | None = None
) -> list[JobRow]:
    query = sa.select(*_COLUMNS).where(jobs.c.course_id == course.id).order_by(jobs.c.id.desc()).limit(limit)
    return [JobRow(*row) for row in connection.execute(query.where(jobs.c.state == state) if state else query)]


def cancel(connection: sa.Connection, course: CourseRow, job: int) -> None:
    unfinished = jobs.update().where(jobs.c.id == job, jobs.c.course_id == course.id, jobs.c.state.in_(UNFINISHED))
    connection.execute(unfinished.values(state=JobState.CANCELLED, finished_at=Now()))


def cancel_all(connection: sa.Connection, course: CourseRow, kinds: Collection[JobKind] = tuple(JobKind)) -> int:
    mine = jobs.update().where(jobs.c.course_id == course.id, jobs.c.state.in_(UNFINISHED), jobs.c.kind.in_(kinds))
    return connection.execute(mine.values(state=JobState.CANCELLED, finished_at=Now())).rowcount


def restart_training(connection: sa.Connection, course: CourseRow) -> None:
    """Put a running training back into the queue, so that it cannot publish what it has learned so far."""
    running = (jobs.c.course_id == course.id, jobs.c.kind == JobKind.TRAINING, jobs.c.state == JobState.RUNNING)
    connection.execute(jobs.update().where(*running).values(state=JobState.QUEUED, progress=0))


def counts_by_state(connection: sa.Connection) -> dict[tuple[int, str], int]:
    query = sa.select(jobs.c.course_id, jobs.c.state, sa.func.count()).group_by(jobs.c.course_id, jobs.c.state)
    return {(row[0], row[1]): row[2] for row in connection.execute(query)}


def courses_due(connection: sa.Connection, name: str | None = None) -> list[str]:
    """The courses, or the one course, that automatic retraining should train now."""
    return list(connection.scalars(_DUE.where(courses.c.name == name) if name else _DUE))


def restart_retraining_clock(connection: sa.Connection, course: CourseRow, stamp: int) -> None:
    values = {"trained_stamp": max(stamp, course.trained_stamp), "trained_at": Now()}
    connection.execute(courses.update().where(courses.c.id == course.id).values(values))


def unfinished_transfer(connection: sa.Connection, course: CourseRow) -> int | None:
    mine = (jobs.c.course_id == course.id, jobs.c.state.in_(UNFINISHED), jobs.c.kind.in_(TRANSFERS))
    job: int | None = connection.scalar(sa.select(jobs.c.id).where(*mine))
    return job


def count_unfinished(connection: sa.Connection, course: CourseRow, kind: JobKind) -> int:
    mine = (jobs.c.course_id == course.id, jobs.c.state.in_(UNFINISHED), jobs.c.kind == kind)
    return connection.execute(sa.select(sa.func.count()).where(*mine)).scalar_one()


def any_claimable(connection: sa.Connection, kinds: Collection[JobKind]) -> bool:
    return connection.scalar(_CLAIMABLE, {"kinds": list(kinds)}) is not None


def claim(connection: sa.Connection, kinds: Collection[JobKind], lease_s: float) -> tuple[JobRow, str] | None:
    """The next job, now running under a new lease, and the name of its course."""
    chosen = connection.scalar(_CLAIMABLE.with_for_update(skip_locked=True, of=jobs), {"kinds": list(kinds)})
    if chosen is None:
        return None
    update = (
        jobs.update()
        .where(jobs.c.id == chosen)
        .values(
            state=JobState.RUNNING,
            progress=0,
            attempts=jobs.c.attempts + 1,
            deaths=jobs.c.deaths + sa.case((jobs.c.state == JobState.RUNNING, 1), else_=0),
            lease_until=Now() + lease_s,
        )
    )
    job = JobRow(*connection.execute(update.returning(*_COLUMNS)).one())
    return job, connection.execute(sa.select(courses.c.name).where(courses.c.id == job.course_id)).scalar_one()


def _update_held(connection: sa.Connection, job: JobRow, **values: Any) -> bool:
    """False, with nothing changed, if the job was cancelled or another trainer has claimed it."""
    held = jobs.update().where(jobs.c.id == job.id, jobs.c.attempts == job.attempts, jobs.c.state == JobState.RUNNING)
    return connection.execute(held.values(values)).rowcount == 1


def is_held(connection: sa.Connection, job: JobRow) -> bool:
    """If so, it stays so until the transaction ends."""
    return connection.scalar(_HELD, {"job": job.id, "attempts": job.attempts}) is not None


def renew(connection: sa.Connection, job: JobRow, lease_s: float, progress: float) -> bool:
    return _update_held(connection, job, lease_until=Now() + lease_s, progress=progress)


def hand_back(connection: sa.Connection, job: JobRow) -> bool:
    return _update_held(connection, job, state=JobState.QUEUED, progress=0)


def succeed(connection: sa.Connection, job: JobRow, result: JobResult) -> bool:
    return _update_held(connection, job, state=JobState.SUCCEEDED, progress=1, result=result, finished_at=Now())


def fail(connection: sa.Connection, job: JobRow, error: str) -> bool:
    return _update_held(connection, job, state=JobState.FAILED, error=error, finished_at=Now())
