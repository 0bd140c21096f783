"""The routes for looking at stored responses, correcting them, and declaring aliases."""

from typing import Annotated, Literal

from fastapi import Body, Query

from knowtrace import replies
from knowtrace.api.routing import COURSE, Call, Router, needs
from knowtrace.fields import Count, CourseName, Id, PageSize, Stamp, Text
from knowtrace.ingest import aliases, corrections, questions
from knowtrace.inputs import AliasesIn, Mark

router = Router("Records")


@router.get(f"{COURSE}/responses", openapi_extra=needs("read", teachers=True))
def list_responses(
    call: Call,
    course: CourseName,
    student_id: Annotated[Id | None, Query(examples=["ada"])] = None,
    response_id: Id | None = None,
    cursor: Stamp | None = None,
    limit: PageSize = 100,
) -> replies.ResponsePage:
    """A student's responses, a page at a time, or just the one with the given id."""
    call.grant.require_students(call.database, course, [student_id or ""])
    return corrections.list_responses(call.database, course, student_id, response_id, cursor, limit)


@router.patch(f"{COURSE}/responses/{{number}}", openapi_extra=needs("admin"))
def regrade_response(
    call: Call, course: CourseName, number: Stamp, body: Annotated[Mark, Body()]
) -> replies.StoredResponse:
    """Give a response another `correct` or `score`."""
    return corrections.correct_response(call.database, course, number, body)


@router.delete(f"{COURSE}/responses/{{number}}", openapi_extra=needs("admin"))
def delete_response(call: Call, course: CourseName, number: Stamp) -> replies.StoredResponse:
    """Delete a response. A retry or a later import does not bring it back."""
    return corrections.correct_response(call.database, course, number, None)


@router.get(f"{COURSE}/skills", openapi_extra=needs("read", teachers=True))
def list_skills(call: Call, course: CourseName, cursor: Count = 0, limit: PageSize = 100) -> replies.SkillPage:
    """The skills, with the titles that an import has given them."""
    return questions.list_skills(call.database, course, cursor, limit)


@router.put(f"{COURSE}/aliases", openapi_extra=needs("admin"))
def put_aliases(call: Call, course: CourseName, body: Annotated[AliasesIn, Body()]) -> replies.AliasReceipt:
    """Declare other ids of students or questions. Their histories merge, which can be undone."""
    return aliases.put_aliases(call.database, course, body)


@router.get(f"{COURSE}/aliases", openapi_extra=needs("read"))
def list_aliases(
    call: Call,
    course: CourseName,
    of: Literal["student", "question"] = "student",
    cursor: Text = "",
    limit: PageSize = 100,
) -> replies.AliasPage:
    """The aliases of students, or of questions."""
    return aliases.list_aliases(call.database, course, of, cursor, limit)


@router.delete(f"{COURSE}/aliases", openapi_extra=needs("admin"))
def delete_alias(
    call: Call,
    course: CourseName,
    student_id: Id | None = None,
    question_id: Id | None = None,
    undo: Annotated[bool, Query(description="Undo the merge too.")] = False,
) -> replies.RemovedAlias:
    """Let an alias stand for itself again. With `undo`, it takes back all that came under it. Otherwise that stays
    with the main id."""
    return aliases.delete_alias(call.database, course, student_id, question_id, undo=undo)
