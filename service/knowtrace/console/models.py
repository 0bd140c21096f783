"""Trainings, jobs, and the versions with their reports."""

from typing import Annotated

from fastapi import Response
from pydantic import Field

from knowtrace.api.routing import Call
from knowtrace.console import charts
from knowtrace.console.access import PAGE_SIZE
from knowtrace.console.routing import COURSE, Page, page, redirect
from knowtrace.errors import InvalidError
from knowtrace.fields import Count, CourseName, Serial, Text
from knowtrace.replies import Activation
from knowtrace.training import queue, versions


@page(f"{COURSE}/models", "read")
def list_models(call: Call, course: CourseName, search: Text = "", cursor: Count = 0) -> Page:
    found = [
        each
        for each in versions.list_versions(call.database, course)
        if search.casefold() in f"{each['version']} {each['name']}"
    ]
    values = {
        "versions": found[cursor : cursor + PAGE_SIZE],
        "next": cursor + PAGE_SIZE if cursor + PAGE_SIZE < len(found) else None,
    }
    return Page("models", values | {"kinds": queue.model_kinds(), "jobs": queue.list_jobs(call.database, course, 10)})


@page(f"{COURSE}/trainings", "admin", method="POST")
def start_training(call: Call, course: CourseName, model: Text = "auto", activate: Activation = "always") -> Response:
    job = queue.request_training(call.database, course, {"model": model, "activate": activate})
    return redirect(f"{COURSE.format(course=course)}/jobs/{job['id']}")


@page(f"{COURSE}/jobs/{{job_id}}", "read")
def show_job(call: Call, course: CourseName, job_id: Serial) -> Page:
    return Page("job", {"job": queue.get_job(call.database, course, job_id)})


@page(f"{COURSE}/jobs/{{job_id}}/cancel", "admin", method="POST")
def cancel_job(call: Call, course: CourseName, job_id: Serial) -> Response:
    queue.cancel_job(call.database, course, job_id)
    return redirect(f"{COURSE.format(course=course)}/jobs/{job_id}")


@page(f"{COURSE}/report", "read")
def compare_versions(call: Call, course: CourseName, version: list[Serial] = []) -> Page:  # noqa: B006
    if not 0 < len(version) <= len(charts.COLOURS):
        raise InvalidError(f"Tick from 1 to {len(charts.COLOURS)} versions to compare.")
    chosen = [versions.get_version(call.database, course, each) for each in dict.fromkeys(version)]
    roc, calibration, losses = [charts.diagonal()], [charts.diagonal()], []
    for colour, each in enumerate(chosen):
        if report := each["report"]:
            name = f"{each['version']} {each['name']}"
            points = [{"x": 1 - (point["specificity"] or 0), "y": point["sensitivity"]} for point in report["roc"]]
            roc.append(charts.line(name, points, "x", "y", colour, mode="lines"))
            calibration.append(charts.line(name, report["calibration"], "probability", "correct", colour))
            steps = [
                {**point, "done": point["step"] / max(report["loss_curve"][-1]["step"], 1)}
                for point in report["loss_curve"]
            ]
            losses.append(charts.line(f"{name}, held out", steps, "done", "validation", colour))
            losses.append(charts.line(f"{name}, training", steps, "done", "training", colour, dash="dot"))
    whole = (charts.WHOLE_SHARE, charts.WHOLE_SHARE)
    figures = {
        "ROC curve": charts.figure(roc, "Wrong answers foretold as right", "Right answers foretold", *whole),
        "Calibration": charts.figure(calibration, "Predicted", "Came true", *whole),
        "Loss curve": charts.figure(losses, "Share of the fit", "Log loss", charts.SHARE),
    }
    return Page("report", {"versions": chosen, "figures": figures if losses else {}})


@page(f"{COURSE}/models/{{version}}/{{action}}", "admin", method="POST")
def change_version(
    call: Call, course: CourseName, version: Serial, action: Annotated[str, Field(pattern="^(activate|pin|unpin)$")]
) -> Response:
    if action == "activate":
        versions.activate_version(call.database, course, version)
    else:
        versions.pin_version(call.database, course, version, pinned=action == "pin")
    return redirect(f"{COURSE.format(course=course)}/models")
