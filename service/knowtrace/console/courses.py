"""The list of courses, a course's overview, and bringing data in."""

from fastapi import Response

from knowtrace import courses
from knowtrace.api.files import receive_import
from knowtrace.api.routing import Call, reply
from knowtrace.console import charts
from knowtrace.console.access import PAGE_SIZE
from knowtrace.console.routing import COURSE, Page, page, redirect
from knowtrace.fields import Count, CourseName, Serial, Text
from knowtrace.ingest import students, xapi
from knowtrace.inputs import ImportOptions
from knowtrace.insight import analysis, quality
from knowtrace.training import queue
from knowtrace.transfer import requests


@page("/", "read", teachers=True)
def list_courses(call: Call, search: Text = "", cursor: Count = 0) -> Page:
    found = [
        each
        for each in courses.list_courses(call.database, call.grant.courses)
        if search.casefold() in f"{each['name']} {each['description']}".casefold()
    ]
    following = cursor + PAGE_SIZE if cursor + PAGE_SIZE < len(found) else None
    return Page("courses", {"courses": found[cursor : cursor + PAGE_SIZE], "next": following})


@page("/courses", "admin", method="POST")
def create_course(call: Call, name: CourseName) -> Response:
    courses.update_course(call.database, name, {})
    return redirect(COURSE.format(course=name))


@page(COURSE, "read", teachers=True)
def overview(call: Call, course: CourseName) -> Page:
    database, summary, teacher = call.database, courses.get_course(call.database, course), call.grant.groups is not None
    by_day, trained = quality.live_quality(database, course), bool(summary["active_model"])
    days, axis = by_day["rows"], charts.days(by_day["rows"])
    rates = [charts.line("Came true", days, "day", "correct"), charts.line("Predicted", days, "day", "predicted", 1)]
    scores = [charts.line("AUC", days, "day", "auc"), charts.line("Log loss", days, "day", "log_loss", 1)]
    values = {
        "course": summary,
        "quality": by_day,
        "rates": charts.figure(rates, "", "Right answers", axis, charts.SHARE),
        "scores": charts.figure(scores, "", "", axis),
        "by_version": quality.live_quality(database, course, "version")["rows"][::-1][:8],
        "by_group": sorted(
            quality.live_quality(database, course, "group", 7, groups=call.grant.groups)["rows"],
            key=lambda row: -abs(row["predicted"] - row["correct"]),
        )[:8],
        "groups": students.list_groups(database, course, call.grant.groups, "", 12),
        "flagged": analysis.analyse_questions(call.services.predictions, course, limit=0) if trained else None,
        "jobs": [] if teacher else queue.list_jobs(database, course, 5),
        "statements": xapi.statement_counts(database, course)["statements"],
        "origin": str(call.base_url).rstrip("/"),
    }
    return Page("overview", values)


@page(f"{COURSE}/import", "admin")
def import_form(call: Call, course: CourseName, cursor: Count = 0) -> Page:
    found = requests.list_imports(call.database, course, cursor + PAGE_SIZE + 1)[cursor:]
    return Page(
        "import", {"imports": found[:PAGE_SIZE], "next": cursor + PAGE_SIZE if len(found) > PAGE_SIZE else None}
    )


@page(f"{COURSE}/import", "admin", method="POST")
async def start_import(call: Call, course: CourseName, query: ImportOptions) -> Response:
    job = await receive_import(call, course, query)
    return reply({"job": f"{COURSE.format(course=course)}/jobs/{job['id']}"})


@page(f"{COURSE}/imports/{{import_id}}/undo", "admin", method="POST")
def undo_import(call: Call, course: CourseName, import_id: Serial) -> Response:
    return redirect(
        f"{COURSE.format(course=course)}/jobs/{requests.request_undo(call.database, course, import_id)['id']}"
    )
