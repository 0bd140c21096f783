"""The routes for privacy, the audit trail and metrics."""

import os
import time
from collections.abc import Iterator
from typing import Annotated

from fastapi import Body, Query, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from knowtrace import replies
from knowtrace.api import audit
from knowtrace.api.routing import COURSE, Call, Router, needs
from knowtrace.fields import CourseName, Id, PageSize, Serial, Text
from knowtrace.inputs import ErasureIn
from knowtrace.insight.health import course_health
from knowtrace.privacy import erasure, records

router = Router("Operations")


@router.get(f"{COURSE}/students/record", openapi_extra=needs("admin"))
def export_student(call: Call, course: CourseName, student_id: Id) -> replies.StudentRecord:
    """Everything that the course holds of a student."""
    return records.export_student(call.database, course, student_id)


@router.get("/v1/students/record", openapi_extra=needs("admin"))
def export_student_everywhere(call: Call, student_id: Id) -> replies.StudentRecord:
    """Everything that any course holds of the student whom it knows by this id. It is what an erasure in all courses
    would take."""
    return records.export_student(call.database, None, student_id)


@router.post(f"{COURSE}/erasures", openapi_extra=needs("admin"))
def erase_student(call: Call, course: CourseName, body: Annotated[ErasureIn, Body()]) -> replies.Erasure:
    """Erase a student from the course for good."""
    return erasure.erase_student(call.database, course, body["student_id"], dry_run=bool(body.get("dry_run")))


@router.post("/v1/erasures", openapi_extra=needs("admin"))
def erase_student_everywhere(call: Call, body: Annotated[ErasureIn, Body()]) -> replies.Erasure:
    """Erase a student from every course for good."""
    return erasure.erase_student(call.database, None, body["student_id"], dry_run=bool(body.get("dry_run")))


@router.delete(COURSE, openapi_extra=needs("admin"))
def erase_course(
    call: Call, course: CourseName, confirm: Annotated[Text, Query(description="The course's name again.")] = ""
) -> replies.Erasure:
    """Erase the course for good, with its students, responses, questions, versions and jobs."""
    return erasure.erase_course(call.database, course, confirm)


@router.get("/v1/audit", openapi_extra=needs("admin"))
def list_audit_entries(
    call: Call, of_course: CourseName | None = None, cursor: Serial | None = None, limit: PageSize = 100
) -> replies.AuditPage:
    """What has been done with admin keys, and every regrade, void and change of groups, newest first."""
    return audit.list_entries(call.database, of_course, cursor, limit)


class _Stored(Collector):
    """What the database says is the same from every server, and right for trainers that run elsewhere."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def collect(self) -> Iterator[GaugeMetricFamily]:
        families: dict[str, GaugeMetricFamily] = {}
        for name, about, labels, value in course_health(self._call.database, self._call.grant.courses, time.time()):
            family = families.setdefault(name, GaugeMetricFamily(f"knowtrace_{name}", about, labels=list(labels)))
            family.add_metric(list(labels.values()), value)
        yield from families.values()


@router.get("/metrics", response_class=PlainTextResponse, openapi_extra=needs("metrics"))
def get_metrics(call: Call) -> Response:
    """For Prometheus. The counters are those of all of this server's workers."""
    registry = CollectorRegistry()
    MultiProcessCollector(registry, os.environ["PROMETHEUS_MULTIPROC_DIR"])  # type: ignore[no-untyped-call]
    registry.register(_Stored(call))
    return PlainTextResponse(generate_latest(registry), media_type="text/plain; version=0.0.4; charset=utf-8")
