"""Courses: what they hold, and their settings."""

from collections.abc import Collection

from knowtrace.inputs import CourseIn
from knowtrace.replies import Course, CourseSettings, ModelName
from knowtrace.store import Connection, Database, catalogue, courses, responses
from knowtrace.store.courses import CourseRow


def list_courses(database: Database, names: Collection[str] | None) -> list[Course]:
    with database.read() as connection:
        rows = courses.summaries(connection, names)
    return [
        Course(
            name=row["name"],
            description=row["description"],
            responses=row["responses"],
            correct_responses=row["correct_responses"],
            students=row["students"],
            questions=row["questions"],
            skills=row["skills"],
            active_model=row["active_version"] and ModelName(version=row["active_version"], name=row["active_name"]),
            settings=CourseSettings(
                pass_score=row["pass_score"],
                auto_train=row["auto_train"],
                retrain_after=row["retrain_after"],
                retrain_interval_s=row["retrain_interval_s"],
                keep_versions=row["keep_versions"],
                retention_days=row["retention_days"],
            ),
        )
        for row in rows
    ]


def get_course(database: Database, name: str) -> Course:
    if found := list_courses(database, [name]):
        return found[0]
    raise courses.missing(name)


def update_course(database: Database, name: str, changes: CourseIn) -> Course:
    with database.write() as connection:
        course, _ = courses.lock_or_create(connection, name)
        pass_score = changes.get("pass_score")
        if pass_score is not None and pass_score != course.pass_score:
            _recount(connection, course, pass_score)
        if changes.get("retention_days") not in (None, course.retention_days):
            courses.update(connection, course, expired_at=0)
        courses.update(connection, course, **{field: value for field, value in changes.items() if value is not None})
    return get_course(database, name)


def _recount(connection: Connection, course: CourseRow, pass_score: float) -> None:
    low, high = sorted((pass_score, course.pass_score))
    sign = 1 if pass_score < course.pass_score else -1
    gained = {question: sign * n for question, n in responses.scores_between(connection, course.id, low, high).items()}
    catalogue.add_counts(connection, course.id, right=gained, total={})
    correct = course.correct_responses + sum(gained.values())
    stamp = course.stamp + abs(sum(gained.values()))  # each counts toward retraining, as a regrade does
    courses.save_counters(connection, course._replace(correct_responses=correct, stamp=stamp, epoch=course.epoch + 1))
