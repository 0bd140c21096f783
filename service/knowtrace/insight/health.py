"""Each course's figures for monitoring."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from knowtrace.errors import NotFoundError
from knowtrace.insight.quality import live_quality
from knowtrace.replies import JobState
from knowtrace.store import Database, courses, jobs


class Figure(NamedTuple):
    name: str
    about: str
    labels: dict[str, str]
    value: float


def course_health(database: Database, names: Collection[str] | None, now: float) -> Iterator[Figure]:
    with database.read() as connection:
        rows, counts = courses.summaries(connection, names), jobs.counts_by_state(connection)
    for row in rows:
        course = {"course": row["name"]}
        yield Figure("stored_responses", "Responses in the course, however they came.", course, row["responses"])
        for state in JobState:
            yield Figure(
                "jobs", "The latest 1,000 jobs, by state.", course | {"state": state}, counts.get((row["id"], state), 0)
            )
        if not row["active_version"]:
            continue
        yield Figure("model_age_seconds", "Since the active version was trained.", course, now - row["active_since"])
        try:
            live = live_quality(database, row["name"], days=1)
        except NotFoundError:  # erased just now
            continue
        yield Figure("quality_dropped", "1 while live quality has clearly dropped.", course, bool(live["drop"]))
        yield Figure("unscored_responses", "Responses that live quality has yet to score.", course, live["waiting"])
        for day in live["rows"]:
            for name, value in (
                ("auc", day["auc"]),
                ("log_loss", day["log_loss"]),
                ("calibration_error", day["calibration_error"]),
            ):
                if value is not None:
                    yield Figure(f"live_{name}", "On the latest day with responses.", course, value)
