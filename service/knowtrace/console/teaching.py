"""The pages for teachers: questions, skills, students and groups."""

from knowtrace import courses
from knowtrace.api.routing import Call
from knowtrace.console import charts
from knowtrace.console.access import PAGE_SIZE
from knowtrace.console.routing import COURSE, Page, page
from knowtrace.errors import NotFoundError
from knowtrace.fields import Count, CourseName, Id, Text
from knowtrace.ingest import questions, students
from knowtrace.inputs import NextIn
from knowtrace.insight import analysis, mastery
from knowtrace.insight.next_questions import next_questions
from knowtrace.replies import Flag, LearningPoint

_MOST_DAYS = 60
_LARGEST_CLASS = 200


def _well_founded(points: list[LearningPoint]) -> list[LearningPoint]:
    """Without a tail of a few responses, which would look like a collapse."""
    return [point for point in points if point["responses"] >= min(30, points[0]["responses"] / 2)]


def _untrained(call: Call, course: str) -> Page | None:
    return None if courses.get_course(call.database, course)["active_model"] else Page("untrained", {})


@page(f"{COURSE}/questions", "read", teachers=True)
def list_questions(
    call: Call,
    course: CourseName,
    search: Text = "",
    flag: Flag | None = None,
    order: analysis.Order = "flagged",
    cursor: Count = 0,
) -> Page:
    if untrained := _untrained(call, course):
        return untrained
    how = {"search": search, "flag": flag, "order": order, "cursor": cursor, "limit": PAGE_SIZE}
    return Page("questions", dict(analysis.analyse_questions(call.services.predictions, course, **how)))  # type: ignore[arg-type]


@page(f"{COURSE}/question", "read", teachers=True)
def show_question(call: Call, course: CourseName, question_id: Id) -> Page:
    (question,) = analysis.analyse_questions(call.services.predictions, course, question_id=question_id)["questions"]
    (entry,) = questions.list_questions(call.database, course, question_id, 0, 1)["questions"]
    traces = [
        charts.line("Fitted", question["curve"], "ability", "correct", mode="lines"),
        charts.line("Observed", question["observed"], "ability", "correct", 1, mode="markers", marker={"size": 10}),
    ]
    curve = charts.figure(traces, "The student's standing, in logits", "Right answers", yaxis=charts.WHOLE_SHARE)
    return Page("question", {"question": question, "entry": entry, "curve": curve})


@page(f"{COURSE}/skills", "read", teachers=True)
def list_skills(
    call: Call, course: CourseName, skill_id: Id | None = None, search: Text = "", cursor: Count = 0, units: Count = 0
) -> Page:
    if untrained := _untrained(call, course):
        return untrained
    curves = analysis.learning_curves(call.services.predictions, course, skill_id)
    figures = {
        title: charts.figure(
            [charts.line("", _well_founded(points), "turn", "correct")],
            axis,
            "Right answers",
            {"dtick": 1 + len(points) // 11},
            charts.SHARE if len(points) > 1 else charts.WHOLE_SHARE,
        )
        for title, points, axis in (
            ("By opportunity", curves["by_opportunity"], "The student's nth response on the skill"),
            ("By problem view", curves["by_problem_view"], "The student's nth response to the question"),
        )
        if points
    }
    listed = questions.list_skills(call.database, course, cursor, PAGE_SIZE // 2, search)
    ranked = analysis.rank_units(call.services.predictions, course, 1, units, PAGE_SIZE // 2)
    return Page("skills", {**listed, "figures": figures, "skill_id": skill_id, "units": ranked})


@page(f"{COURSE}/students", "read", teachers=True)
def list_students(call: Call, course: CourseName, search: Text = "", cursor: Text = "") -> Page:
    found, following = students.find_students(call.database, course, call.grant.groups, cursor, PAGE_SIZE, search)
    return Page("students", {"students": found, "next": following})


@page(f"{COURSE}/student", "read", teachers=True)
def show_student(call: Call, course: CourseName, student_id: Id, skill_id: Id | None = None, cursor: Count = 0) -> Page:
    call.grant.require_students(call.database, course, [student_id])
    predictions, student = (
        call.services.predictions,
        students.get_student(call.database, course, student_id, call.grant.groups),
    )
    known = mastery.student_mastery(predictions, course, student_id, None, None, history=False)
    chosen = (
        skill_id or max(known["skills"], key=lambda each: each["responses"], default={"skill_id": None})["skill_id"]
    )
    skill = (
        mastery.student_mastery(predictions, course, student_id, chosen, None, history=True)["skills"][0]
        if chosen
        else None
    )
    points, steadiness = skill["history"] if skill else [], mastery.consistency(predictions, course, student_id, None)
    course_of_skill = [charts.band(points, "responses"), charts.line("Mastery", points, "responses", "value")]
    days = steadiness["days"][-_MOST_DAYS:]
    daily = [
        charts.line("Right", days, "day", "correct"),
        charts.line("At their usual level", days, "day", "expected", -1, dash="dot"),
    ]
    values = {
        "student": student,
        "mastery": known,
        "skills": known["skills"][cursor : cursor + PAGE_SIZE // 2],
        "next": cursor + PAGE_SIZE // 2 if cursor + PAGE_SIZE // 2 < len(known["skills"]) else None,
        "skill": skill,
        "progress": charts.figure(course_of_skill, "Responses on the skill", "Mastery", yaxis=charts.WHOLE_SHARE),
        "consistency": steadiness,
        "daily": charts.figure(daily, "", "Right answers", charts.days(days), charts.WHOLE_SHARE),
        "suggested": next_questions(predictions, course, NextIn(student_id=student_id, count=3, seed=0))["questions"],
    }
    return Page("student", values)


@page(f"{COURSE}/groups", "read", teachers=True)
def list_groups(call: Call, course: CourseName, search: Text = "", cursor: Text = "") -> Page:
    return Page(
        "groups", dict(students.list_groups(call.database, course, call.grant.groups, cursor, PAGE_SIZE, search))
    )


@page(f"{COURSE}/group", "read", teachers=True)
def show_group(call: Call, course: CourseName, group: Id, cursor: Text = "") -> Page:
    call.grant.require_group(group)
    table = mastery.group_mastery(call.services.predictions, course, group, cursor, _LARGEST_CLASS)
    table["students"].sort(
        key=lambda student: (
            not student["responses"],
            sum(cell["value"] for cell in student["skills"]),
            student["ability"]["value"],
        )
    )
    return Page("group", dict(table))


@page("/courses/{rest:path}", "read", teachers=True)
def no_such_page(call: Call) -> Page:
    """It is registered last, so it takes only what no other page does."""
    raise NotFoundError("There is no such page.")
