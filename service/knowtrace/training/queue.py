"""Asking for trainings, by hand and automatically, and following them."""

import logging
from collections.abc import Collection
from typing import Any

from knowtrace.errors import ConflictError, InvalidError, NotFoundError, TooManyError
from knowtrace.inputs import EvaluationIn, RecipeIn, TrainingIn
from knowtrace.logs import log
from knowtrace.replies import Activation, Job, JobKind, JobState, ModelKind, rfc3339, rfc3339_or_none
from knowtrace.store import Connection, Database, courses, jobs, versions
from knowtrace.store.courses import CourseRow
from knowtrace.store.imports import ImportRow
from knowtrace.store.jobs import JobRow
from knowtrace.training.versions import load_version
from knowtrace_models import KINDS, ModelError, recipe

_MOST_QUEUED = 20


def model_kinds() -> list[ModelKind]:
    return [
        ModelKind(name=kind.name, summary=kind.summary, params_schema=kind.params.model_json_schema())
        for kind in KINDS.values()
    ]


def _checked(wish: RecipeIn) -> dict[str, Any]:
    model = wish.get("model")
    try:
        return recipe("auto" if model is None else model, wish.get("params")).as_json()
    except ModelError as error:
        raise InvalidError(str(error)) from None


def request_training(database: Database, course_name: str, wish: TrainingIn) -> Job:
    request = _checked(wish) | {"activate": wish.get("activate") or "always", "seed": wish.get("seed") or 0}
    return _request(database, course_name, JobKind.TRAINING, request)


def request_evaluation(database: Database, course_name: str, wish: EvaluationIn) -> Job:
    request = {"models": [_checked(each) for each in wish["models"]], "seed": wish.get("seed") or 0}
    return _request(database, course_name, JobKind.EVALUATION, request)


def _request(database: Database, course_name: str, kind: JobKind, request: dict[str, Any]) -> Job:
    """The same request as the last one waiting gets that one's job."""
    with database.write() as connection:
        course = courses.get(connection, course_name, lock=True)
        waiting = jobs.newest_first(connection, course, 1, state=JobState.QUEUED)
        if waiting and waiting[0].request == request:
            return describe_job(waiting[0])
        return describe_job(enqueue(connection, course, kind, request))


def enqueue(connection: Connection, course: CourseRow, kind: JobKind, request: dict[str, Any]) -> JobRow:
    if len(jobs.newest_first(connection, course, _MOST_QUEUED, state=JobState.QUEUED)) == _MOST_QUEUED:
        raise TooManyError(f"{_MOST_QUEUED} jobs are waiting. Cancel some, or check that a trainer is running.")
    return jobs.add(connection, course, kind, request, automatic=False)


def queue_due_trainings(database: Database) -> None:
    """Queue one job for each course with enough new responses."""
    with database.read() as connection:
        due = jobs.courses_due(connection)
    for name in due:
        with database.write() as connection:
            course = courses.get(connection, name, lock=True)
            if jobs.courses_due(connection, name):  # or another trainer was first
                _retrain(connection, course, "if_better")


def retrain_without(connection: Connection, course: CourseRow, undone: ImportRow, *, may_train: bool) -> None:
    """An import has been taken back. Replace the active version if it has learned from that.

    One that keeps students' rows is deleted, since no erasure could find the import's students in it any more.
    """
    jobs.restart_training(connection, course)
    learned = [
        row
        for row in versions.newest_first(connection, course)
        if row.created_at >= undone.created_at or 0 <= undone.first_stamp < row.watermark
    ]
    active = next((row for row in learned if row.version == course.active_version), None)
    has_responses = undone.last_stamp > undone.first_stamp
    tainted = [row.version for row in learned if row.holds_student_rows and has_responses]
    if not course.responses:  # all that it has learned is gone
        versions.deactivate(connection, course)
    elif course.active_version in tainted:
        replace_active(connection, course, tainted)
    elif active and may_train and course.auto_train and active.pinned_at is None:
        _retrain(connection, course, "always")
    for version in tainted:
        versions.delete(connection, course, version)


def retrain_after_drop(connection: Connection, course: CourseRow) -> None:
    """At once, whatever the course's threshold and interval, unless an admin has pinned the version or a job is under
    way."""
    pinned = versions.get(connection, course, course.active_version or 0).pinned_at
    busy = any(jobs.newest_first(connection, course, 1, state) for state in jobs.UNFINISHED)
    if course.auto_train and not pinned and not busy:
        _retrain(connection, course, "if_better")


def replace_active(connection: Connection, course: CourseRow, unfit: Collection[int]) -> None:
    """The active version cannot serve any longer. The fit one that served last takes over, or else the newest, or else
    none; and its recipe is trained afresh."""
    if course.responses:
        _retrain(connection, course, "always")
    others = [row for row in versions.newest_first(connection, course) if row.version not in unfit]
    if others:
        versions.activate(connection, course, max(others, key=lambda row: row.activated_at or 0).version)
    else:
        versions.deactivate(connection, course)


def replace_damaged(database: Database, course_name: str, version: int) -> None:
    """Let a version that can be loaded take over. The damaged one is kept, since it may yet be recovered."""
    with database.read() as connection:
        course = courses.get(connection, course_name)
        stored = [row.version for row in versions.newest_first(connection, course)]
        unfit = [each for each in stored if not _can_load(connection, course, each)]
    with database.write() as connection:
        course = courses.get(connection, course_name, lock=True)
        if course.active_version == version:  # or another server was first
            message = "the active version is damaged, and has been replaced"
            log(message, logging.ERROR, course=course_name, version=version)
            replace_active(connection, course, [version, *unfit])


def _can_load(connection: Connection, course: CourseRow, version: int) -> bool:
    try:
        load_version(connection, course, version)
    except ConflictError, NotFoundError:
        return False
    return True


def _retrain(connection: Connection, course: CourseRow, activate: Activation) -> None:
    """It repeats the active version's recipe."""
    request: dict[str, Any] = recipe().as_json() | {"seed": 0}
    if course.active_version:
        summary = versions.get(connection, course, course.active_version).summary
        request = summary["recipe"] | {"seed": summary["seed"]}
    job = jobs.add(connection, course, JobKind.TRAINING, request | {"activate": activate}, automatic=True)
    jobs.restart_retraining_clock(connection, course, course.stamp)
    log("retraining queued", course=course.name, job=job.id)


def get_job(database: Database, course_name: str, job_id: int) -> Job:
    with database.read() as connection:
        return describe_job(jobs.get(connection, courses.get(connection, course_name), job_id))


def list_jobs(database: Database, course_name: str, limit: int) -> list[Job]:
    with database.read() as connection:
        return [describe_job(job) for job in jobs.newest_first(connection, courses.get(connection, course_name), limit)]


def cancel_job(database: Database, course_name: str, job_id: int) -> Job:
    """From this moment the job cannot publish. Its trainer notices at its next heartbeat."""
    with database.write() as connection:
        course = courses.get(connection, course_name)
        if (kind := jobs.get(connection, course, job_id).kind) in (JobKind.UNDO, JobKind.EXPIRY):
            raise ConflictError(f"Job {job_id} is an {kind}, which cannot be left halfway.")
        jobs.cancel(connection, course, job_id)
        job = jobs.get(connection, course, job_id)
    if job.state != JobState.CANCELLED:
        raise ConflictError(f"Job {job_id} has already {job.state}, so there is nothing to cancel.")
    return describe_job(job)


def describe_job(job: JobRow) -> Job:
    return Job(
        id=job.id,
        kind=job.kind,
        state=job.state,
        progress=round(job.progress, 3),
        result=job.result,
        error=job.error,
        request=job.request,
        automatic=job.automatic,
        attempts=job.attempts,
        created_at=rfc3339(job.created_at),
        finished_at=rfc3339_or_none(job.finished_at),
    )
