"""The routes that a tutor calls: responses and questions in, predictions out."""

import time
from typing import Annotated, cast

from fastapi import Body, Query

from knowtrace import replies
from knowtrace.api.routing import COURSE, Call, Router, needs
from knowtrace.fields import Count, CourseName, Id, Moment, PageSize, Serial
from knowtrace.ingest import questions, students
from knowtrace.ingest.ledger import Post
from knowtrace.ingest.responses import receipt
from knowtrace.inputs import Pair, PairsIn, QuestionsIn, ResponseBatch, ResponsesIn, StudentsIn
from knowtrace.insight.reasons import explained
from knowtrace.predict.request import Request

router = Router("Tutoring")

_RESPONSE_EXAMPLES = {
    "one": {"student_id": "ada", "question_id": "fractions-1", "correct": True, "response_id": "attempt-1"},
    "a batch": {
        "responses": [
            {"student_id": "ada", "question_id": "fractions-2", "score": 0.8, "answered_at": "2026-03-04T09:30:00Z"},
            {"student_id": "ben", "question_id": "fractions-2", "correct": False, "skills": ["add fractions"]},
        ]
    },
}


@router.post(f"{COURSE}/predictions", openapi_extra=needs("read", teachers=True))
async def predict(call: Call, course: CourseName, body: Annotated[PairsIn, Body()]) -> replies.Predictions:
    """How likely each student is to answer each question correctly, given every response acknowledged so far."""
    request = Request.of(course, body["pairs"], body.get("at"), body.get("version"))
    body["pairs"].clear()  # only the columns wait for the answer
    return await _predict(call, request, explain=bool(body.get("explain")))


async def _predict(call: Call, request: Request, *, explain: bool) -> replies.Predictions:
    if call.grant.groups is not None:
        asked = set(request.student_ids)
        await call.in_thread(call.grant.require_students, call.database, request.course, asked)
    predictions = call.services.predictions
    if explain:
        return await call.in_thread(explained, predictions, request)
    return await predictions.predict(request, call.sender)


@router.post(f"{COURSE}/responses", openapi_extra=needs("submit"))
async def post_responses(
    call: Call,
    course: CourseName,
    body: Annotated[ResponsesIn, Body(openapi_examples={name: {"value": v} for name, v in _RESPONSE_EXAMPLES.items()})],
    on_conflict: Annotated[
        replies.OnConflict, Query(description="What to do where a `response_id` is stored with other content.")
    ] = "error",
) -> replies.Receipt:
    """Store one response, or a batch of up to 10,000, whole or not at all. The reply comes once they are on disk."""
    if append_only := not call.grant.allows("write"):
        if on_conflict in ("replace", "force"):
            call.grant.require("write", course)
        on_conflict = "keep"
    if "responses" in body:
        post = Post(course, cast(ResponseBatch, body)["responses"], on_conflict, None, call.actor, append_only)
    else:
        post = Post(course, [body], on_conflict, time.time(), call.actor, append_only)
    return receipt(post, await call.services.ingest.post(post, call.sender))


@router.get(f"{COURSE}/predictions", openapi_extra=needs("read", teachers=True))
async def predict_one(
    call: Call,
    course: CourseName,
    student_id: Annotated[Id, Query(examples=["ada"])],
    question_id: Annotated[Id, Query(examples=["fractions-2"])],
    at: Moment | None = None,
    version: Serial | None = None,
    explain: bool = False,
) -> replies.SinglePrediction:
    """One prediction."""
    request = Request.of(course, [Pair(student_id=student_id, question_id=question_id)], at, version)
    answer = await _predict(call, request, explain=explain)
    return {**answer["predictions"][0], "model": answer["model"]}


@router.put(f"{COURSE}/questions", openapi_extra=needs("write"))
def put_questions(call: Call, course: CourseName, body: Annotated[QuestionsIn, Body()]) -> replies.CatalogueReceipt:
    """Add or change up to 10,000 questions. Skills and paths let a model place questions with few or no responses."""
    return questions.put_questions(call.database, course, body["questions"])


@router.get(f"{COURSE}/questions", openapi_extra=needs("read", teachers=True))
def list_questions(
    call: Call,
    course: CourseName,
    question_id: Id | None = None,
    cursor: Count = 0,
    limit: PageSize = 100,
) -> replies.QuestionPage:
    """The catalogue, a page at a time, or just the question with the given id."""
    return questions.list_questions(call.database, course, question_id, cursor, limit)


@router.put(f"{COURSE}/students", openapi_extra=needs("write"))
def put_students(call: Call, course: CourseName, body: Annotated[StudentsIn, Body()]) -> replies.CatalogueReceipt:
    """Set the groups of up to 10,000 students. A newcomer's predictions start from how their groups have done."""
    return students.put_students(call.database, course, body["students"], call.actor)


@router.get(f"{COURSE}/students", openapi_extra=needs("read", teachers=True))
def get_student(call: Call, course: CourseName, student_id: Annotated[Id, Query(examples=["ada"])]) -> replies.Student:
    """A student's groups and aliases."""
    call.grant.require_students(call.database, course, [student_id])
    return students.get_student(call.database, course, student_id, call.grant.groups)
