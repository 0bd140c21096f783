"""The routes for trainings, jobs and model versions."""

from typing import Annotated

from fastapi import Body, Query, Response

from knowtrace.api.routing import COURSE, Call, Router, accepted, needs
from knowtrace.fields import Count, CourseName, PageSize, Serial
from knowtrace.inputs import EvaluationIn, TrainingIn
from knowtrace.replies import (
    Decision,
    Job,
    JobList,
    ModelKindList,
    QuestionParametersPage,
    SkillParametersPage,
    Version,
    VersionList,
    VersionWithReport,
)
from knowtrace.training import inspection, queue, versions

router = Router("Training")


@router.get("/v1/model-kinds", openapi_extra=needs("read"))
def list_model_kinds(call: Call) -> ModelKindList:
    """The models that can be trained, each with a JSON Schema of its parameters."""
    return {"model_kinds": queue.model_kinds()}


@router.post(f"{COURSE}/trainings", status_code=202, response_model=Job, openapi_extra=needs("admin"))
def start_training(call: Call, course: CourseName, body: Annotated[TrainingIn | None, Body()] = None) -> Response:
    """Queue a training. Follow the job until it has succeeded, failed or been cancelled."""
    return accepted(course, queue.request_training(call.database, course, body or {}))


@router.post(f"{COURSE}/evaluations", status_code=202, response_model=Job, openapi_extra=needs("admin"))
def start_evaluation(call: Call, course: CourseName, body: Annotated[EvaluationIn, Body()]) -> Response:
    """Queue a comparison of models on the same held-out responses. It stores no version."""
    return accepted(course, queue.request_evaluation(call.database, course, body))


@router.get(f"{COURSE}/jobs", openapi_extra=needs("read"))
def list_jobs(call: Call, course: CourseName, limit: PageSize = 50) -> JobList:
    """The course's jobs, newest first."""
    return {"jobs": queue.list_jobs(call.database, course, limit)}


@router.get(f"{COURSE}/jobs/{{job_id}}", openapi_extra=needs("read"))
def get_job(call: Call, course: CourseName, job_id: Serial) -> Job:
    """Once a job shows `succeeded` and `activated`, every server answers with its version."""
    return queue.get_job(call.database, course, job_id)


@router.post(f"{COURSE}/jobs/{{job_id}}/cancel", openapi_extra=needs("admin"))
def cancel_job(call: Call, course: CourseName, job_id: Serial) -> Job:
    """Stop a job that is queued or running. A training publishes nothing, and an import is undone."""
    return queue.cancel_job(call.database, course, job_id)


@router.get(f"{COURSE}/models", openapi_extra=needs("read"))
def list_models(call: Call, course: CourseName) -> VersionList:
    """The stored versions with their validation scores, newest first."""
    return {"models": versions.list_versions(call.database, course)}


@router.get(f"{COURSE}/models/{{version}}", openapi_extra=needs("read"))
def get_model(call: Call, course: CourseName, version: Serial) -> VersionWithReport:
    """One version, with its full report."""
    return versions.get_version(call.database, course, version)


@router.get(f"{COURSE}/models/{{version}}/threshold", openapi_extra=needs("read"))
def get_threshold(
    call: Call,
    course: CourseName,
    version: Serial,
    sensitivity: Annotated[
        float | None, Query(ge=0, le=1, description="The share of correct answers to foretell.")
    ] = None,
    specificity: Annotated[
        float | None, Query(ge=0, le=1, description="The share of wrong answers to foretell.")
    ] = None,
) -> Decision:
    """The threshold that reaches a wanted sensitivity, or specificity, on the held-out responses at the least cost."""
    return inspection.threshold_for(call.database, course, version, sensitivity, specificity)


@router.get(f"{COURSE}/models/{{version}}/questions", openapi_extra=needs("read"))
def list_question_parameters(
    call: Call, course: CourseName, version: Serial, cursor: Count = 0, limit: PageSize = 100
) -> QuestionParametersPage:
    """What the version has fitted for each question. `irt` gives standard errors too."""
    return inspection.question_parameters(call.database, course, version, cursor, limit)


@router.get(f"{COURSE}/models/{{version}}/skills", openapi_extra=needs("read"))
def list_skill_parameters(
    call: Call, course: CourseName, version: Serial, cursor: Count = 0, limit: PageSize = 100
) -> SkillParametersPage:
    """What a `bkt` version has fitted for each skill: `prior`, `learn`, `forget`, `guess` and `slip`."""
    return inspection.skill_parameters(call.database, course, version, cursor, limit)


@router.post(f"{COURSE}/models/{{version}}/activate", openapi_extra=needs("admin"))
def activate_model(call: Call, course: CourseName, version: Serial) -> Version:
    """Promote a version, or roll back to it. It is pinned, so automatic retraining pauses until it is unpinned."""
    return versions.activate_version(call.database, course, version)


@router.post(f"{COURSE}/models/{{version}}/pin", openapi_extra=needs("admin"))
def pin_model(call: Call, course: CourseName, version: Serial) -> Version:
    """Keep a version from being pruned and, if it is active, from being replaced automatically."""
    return versions.pin_version(call.database, course, version, pinned=True)


@router.post(f"{COURSE}/models/{{version}}/unpin", openapi_extra=needs("admin"))
def unpin_model(call: Call, course: CourseName, version: Serial) -> Version:
    """Let a version be pruned and replaced again."""
    return versions.pin_version(call.database, course, version, pinned=False)
