"""The routes for teaching decisions: the next question, mastery, question analysis and live quality."""

from typing import Annotated, Literal

from fastapi import Body, Query
from pydantic import Field

from knowtrace import replies
from knowtrace.api.routing import COURSE, Call, Router, needs
from knowtrace.fields import MOST_PATH_NODES, Count, CourseName, Id, Moment, PageSize, Serial, Text, Timezone
from knowtrace.ingest import students
from knowtrace.inputs import NextIn
from knowtrace.insight import analysis, mastery, quality
from knowtrace.insight.next_questions import next_questions

router = Router("Teaching")

_TEACHERS = needs("read", teachers=True)
_Student = Annotated[Id, Query(examples=["ada"])]


@router.post(f"{COURSE}/next-questions", openapi_extra=_TEACHERS)
def choose_next_questions(call: Call, course: CourseName, body: Annotated[NextIn, Body()]) -> replies.NextQuestions:
    """What to ask a student next, for practice or to assess them. It changes nothing."""
    call.grant.require_students(call.database, course, [body.student_id])
    return next_questions(call.services.predictions, course, body)


@router.get(f"{COURSE}/mastery", openapi_extra=_TEACHERS)
def get_mastery(
    call: Call,
    course: CourseName,
    student_id: _Student,
    skill_id: Id | None = None,
    at: Moment | None = None,
    history: Annotated[bool, Query(description="Add each skill's course over time.")] = False,
) -> replies.Mastery:
    """The share of each skill's questions that the student would get right, with an interval."""
    call.grant.require_students(call.database, course, [student_id])
    return mastery.student_mastery(call.services.predictions, course, student_id, skill_id, at, history=history)


@router.get(f"{COURSE}/groups", openapi_extra=_TEACHERS)
def list_groups(call: Call, course: CourseName, cursor: Text = "", limit: PageSize = 100) -> replies.GroupPage:
    """The groups that the key may see."""
    return students.list_groups(call.database, course, call.grant.groups, cursor, limit)


@router.get(f"{COURSE}/groups/mastery", openapi_extra=_TEACHERS)
def get_group_mastery(
    call: Call, course: CourseName, group: Id, cursor: Text = "", limit: Annotated[int, Field(ge=1, le=200)] = 50
) -> replies.GroupMastery:
    """A table of the group's students by their skills."""
    call.grant.require_group(group)
    return mastery.group_mastery(call.services.predictions, course, group, cursor, limit)


@router.get(f"{COURSE}/consistency", openapi_extra=_TEACHERS)
def get_consistency(
    call: Call, course: CourseName, student_id: _Student, timezone: Timezone | None = None
) -> replies.Consistency:
    """How a student did on each day, beside what their usual level gives on that day's questions."""
    call.grant.require_students(call.database, course, [student_id])
    return mastery.consistency(call.services.predictions, course, student_id, timezone)


@router.get(f"{COURSE}/analysis/questions", openapi_extra=_TEACHERS)
def analyse_questions(
    call: Call,
    course: CourseName,
    question_id: Id | None = None,
    flag: replies.Flag | None = None,
    search: Annotated[Text, Query(description="Part of an id.")] = "",
    order: analysis.Order = "flagged",
    cursor: Count = 0,
    limit: PageSize = 100,
) -> replies.QuestionAnalysisPage:
    """Each question's difficulty, discrimination and characteristic curve, and whether it looks faulty."""
    return analysis.analyse_questions(
        call.services.predictions,
        course,
        question_id=question_id,
        flag=flag,
        search=search,
        order=order,
        cursor=cursor,
        limit=limit,
    )


@router.get(f"{COURSE}/analysis/units", openapi_extra=_TEACHERS)
def rank_units(
    call: Call,
    course: CourseName,
    depth: Annotated[int, Query(ge=1, le=MOST_PATH_NODES, description="1 is the top of the questions' paths.")] = 1,
    cursor: Count = 0,
    limit: PageSize = 100,
) -> replies.UnitPage:
    """The units, the toughest first."""
    return analysis.rank_units(call.services.predictions, course, depth, cursor, limit)


@router.get(f"{COURSE}/analysis/learning-curves", openapi_extra=_TEACHERS)
def get_learning_curves(call: Call, course: CourseName, skill_id: Id | None = None) -> replies.LearningCurves:
    """The share of right answers by opportunity and by problem view, for one skill or for all."""
    return analysis.learning_curves(call.services.predictions, course, skill_id)


@router.get(f"{COURSE}/quality", openapi_extra=_TEACHERS)
def get_quality(
    call: Call,
    course: CourseName,
    by: Literal["day", "version", "group"] = "day",
    days: Annotated[int, Query(ge=1, le=36_500, description="Up to the latest day with responses.")] = 30,
    version: Serial | None = None,
    group: Id | None = None,
) -> replies.Quality:
    """How well new responses were predicted, and whether that has clearly dropped."""
    if group:
        call.grant.require_group(group)
    return quality.live_quality(
        call.database, course, by, days, version, [group] if group else call.grant.groups if by == "group" else None
    )
