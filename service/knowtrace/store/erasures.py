"""Who has been erased, by a keyed hash of each of their ids; and removing the traces that lie outside their own
rows."""

import hmac
import secrets
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from knowtrace.replies import JobKind
from knowtrace.store.bulk import COURSE, WANTED, Now, put_rows, wanted
from knowtrace.store.courses import ERASED, CourseRow
from knowtrace.store.schema import (
    courses,
    erased,
    import_changes,
    imports,
    installation,
    jobs,
    metadata,
    responses,
    uploads,
)

EVERY_COURSE = 0
_ROWS_AT_ONCE = 10_000
_FOUND = sa.select(erased.c.hash, erased.c.erased_at).select_from(
    WANTED.outerjoin(erased, sa.and_(erased.c.hash == WANTED.c.key, erased.c.course_id.in_([COURSE, EVERY_COURSE])))
)


def _hashes(secret: str, names: Iterable[str]) -> dict[str, str]:
    return {hmac.digest(secret.encode(), name.encode(), "sha256").hex(): name for name in names}


def response_name(response_id: str) -> str:
    """What a response is barred under. No student's id holds a NUL."""
    return f"\0{response_id}"


def traces(connection: sa.Connection, students: Collection[int]) -> tuple[list[str], float]:
    """The names of the students' responses, and the latest of their times, which can lie ahead."""
    query = sa.select(responses.c.response_id, responses.c.answered_at).where(responses.c.student.in_(list(students)))
    rows = connection.execute(query).all()
    return [response_name(row[0]) for row in rows if row[0]], max((row[1] or 0 for row in rows), default=0)


def bar(connection: sa.Connection, course: int, names: Collection[str], at_least: float = 0) -> None:
    """Remember that these ids were erased now, or at a later time."""
    put_rows(connection, installation, ("id", "secret"), [(1, secrets.token_hex(32))], replace=("id",))
    secret, now = connection.execute(sa.select(installation.c.secret, Now())).one()
    until = max(now, at_least)
    rows = [(hashed, course, until) for hashed in _hashes(secret, names)]
    put_rows(connection, erased, ("hash", "course_id", "erased_at"), rows, replace=("erased_at",))
    concerned = sa.true() if course == EVERY_COURSE else courses.c.id == course
    connection.execute(courses.update().where(concerned, courses.c.erased_at < until).values(erased_at=until))


def erased_at(connection: sa.Connection, course: CourseRow, names: Iterable[str]) -> dict[str, float]:
    """When each of the names that has been erased last was."""
    if not course.erased_at or not (names := set(names)):
        return {}
    hashes = _hashes(connection.execute(sa.select(installation.c.secret)).scalar_one(), names)
    rows = connection.execute(_FOUND, {"course": course.id, "wanted": wanted(hashes.keys())}).all()
    return {hashes[row[0]]: row[1] for row in sorted((row for row in rows if row[0]), key=lambda row: row[1])}


def scrub_imports(
    connection: sa.Connection, course: CourseRow, names: Collection[str] = (), before: float | None = None
) -> None:
    """The cells that imports' reports quote could be anyone's, so all of them go, or all from before a time. A
    file's name goes if it holds one of the names."""

    def cleaned(filename: str) -> str:
        return "(name erased)" if any(name in filename for name in names) else filename

    query = sa.select(jobs.c.id, jobs.c.request, jobs.c.result, jobs.c.error).where(
        jobs.c.course_id == course.id, jobs.c.kind == JobKind.IMPORT
    )
    for job, request, result, error in connection.execute(
        query.where(jobs.c.created_at < before) if before else query
    ).all():
        if result:
            lines = {
                kind: [line | {"value": None} for line in result[kind]] for kind in ("rejected_lines", "skipped_lines")
            }
            result = result | lines | {"preview": [], "unused_columns": [], "columns": {}}
        error = error and "The import failed. Its message could quote the file, and has been removed."
        request = request | {"filename": cleaned(request["filename"])}
        connection.execute(jobs.update().where(jobs.c.id == job).values(request=request, result=result, error=error))
    for record, filename in connection.execute(
        sa.select(imports.c.id, imports.c.filename).where(imports.c.course_id == course.id)
    ).all():
        if cleaned(filename) != filename:
            connection.execute(imports.update().where(imports.c.id == record).values(filename=cleaned(filename)))
    ours = import_changes.c.import_id.in_(sa.select(imports.c.id).where(imports.c.course_id == course.id))
    listed = sa.select(import_changes.c.id, import_changes.c.entries).where(
        ours, import_changes.c.kind == "student aliases"
    )
    for change, entries in connection.execute(listed).all() if names else ():
        kept = [name for name in entries if name not in names]
        connection.execute(import_changes.update().where(import_changes.c.id == change).values(entries=kept))


def give_up_uploads(connection: sa.Connection, course_name: str) -> None:
    connection.execute(uploads.update().where(uploads.c.course == course_name).values(touched_at=0))


def erased_courses(connection: sa.Connection) -> list[int]:
    return list(connection.scalars(sa.select(courses.c.id).where(courses.c.name.startswith(ERASED))))


def delete_some(connection: sa.Connection, course: int) -> bool:
    """Delete a part of an erased course, or at last all that is left. False once it is gone."""
    mine = responses.c.course_id == course
    some = sa.select(responses.c.stamp).where(mine).order_by(responses.c.stamp).offset(_ROWS_AT_ONCE).limit(1)
    if (stamp := connection.scalar(some)) is not None:
        connection.execute(responses.delete().where(mine, responses.c.stamp < stamp))
        return True
    its_imports = sa.select(imports.c.id).where(imports.c.course_id == course)
    connection.execute(import_changes.delete().where(import_changes.c.import_id.in_(its_imports)))
    for table in (each for each in reversed(metadata.sorted_tables) if "course_id" in each.c):
        connection.execute(table.delete().where(table.c.course_id == course))
    connection.execute(courses.delete().where(courses.c.id == course))
    return False


def counters(connection: sa.Connection) -> dict[int, int]:
    """For each course, how often something of it has been erased."""
    query = sa.select(courses.c.id, courses.c.erasures).where(~courses.c.name.startswith(ERASED))
    return {row[0]: row[1] for row in connection.execute(query)}
