"""Model versions: listing, activating, pinning and pruning them."""

from knowtrace.errors import ConflictError
from knowtrace.replies import Version, VersionWithReport, rfc3339
from knowtrace.store import Connection, Database, courses, versions
from knowtrace.store.courses import CourseRow
from knowtrace.store.versions import VersionRow
from knowtrace_models import ModelError, TrainedModel


def list_versions(database: Database, course_name: str) -> list[Version]:
    with database.read() as connection:
        course = courses.get(connection, course_name)
        return [_describe(course, row) for row in versions.newest_first(connection, course)]


def get_version(database: Database, course_name: str, version: int) -> VersionWithReport:
    with database.read() as connection:
        course = courses.get(connection, course_name)
        described = _describe(course, versions.get(connection, course, version))
        return {**described, "report": versions.report(connection, course, version)}


def load_version(connection: Connection, course: CourseRow, version: int) -> TrainedModel:
    try:
        return TrainedModel.from_bytes(versions.arrays(connection, course, version))
    except ModelError as error:
        raise ConflictError(f"Version {version} cannot be loaded. {error}") from error


def activate_version(database: Database, course_name: str, version: int) -> Version:
    """Promote or roll back, and pin: automatic retraining must not undo an admin's choice."""
    with database.read() as connection:
        load_version(connection, courses.get(connection, course_name), version)  # a damaged one must not serve
    with database.write() as connection:
        course = courses.get(connection, course_name, lock=True)
        versions.activate(connection, course, version)
        return _pin(connection, course._replace(active_version=version), version, pinned=True)


def pin_version(database: Database, course_name: str, version: int, *, pinned: bool) -> Version:
    with database.write() as connection:
        return _pin(connection, courses.get(connection, course_name, lock=True), version, pinned=pinned)


def _pin(connection: Connection, course: CourseRow, version: int, *, pinned: bool) -> Version:
    versions.set_pinned(connection, course, version, pinned=pinned)
    return _describe(course, versions.get(connection, course, version))


def prune(connection: Connection, course: CourseRow) -> None:
    """Spare the newest versions, the pinned ones, the active one, and the one before it for a rollback."""
    rows = versions.newest_first(connection, course)
    served = sorted((row for row in rows if row.activated_at), key=lambda row: row.activated_at or 0)
    spared = {course.active_version, *(row.version for row in served[-2:])}
    for row in rows[course.keep_versions :]:
        if row.version not in spared and row.pinned_at is None:
            versions.delete(connection, course, row.version)


def _describe(course: CourseRow, row: VersionRow) -> Version:
    summary = row.summary
    return Version(
        version=row.version,
        name=row.name,
        params=summary["params"],
        recipe=summary["recipe"],
        seed=summary["seed"],
        responses=summary["responses"],
        validation=summary["validation"],
        baseline=summary["baseline"],
        trials=summary["trials"],
        holds_student_rows=row.holds_student_rows,
        active=row.version == course.active_version,
        pinned=row.pinned_at is not None,
        created_at=rfc3339(row.created_at),
    )
