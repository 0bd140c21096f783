"""What each import has done so far, by which it is resumed or undone; and the counts of xAPI statements."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from knowtrace.errors import NotFoundError
from knowtrace.store.bulk import Now, put_rows
from knowtrace.store.courses import ERASED, CourseRow
from knowtrace.store.jobs import UNFINISHED
from knowtrace.store.schema import courses, import_changes, imports, jobs, pending_counts, statement_counts


class ImportRow(NamedTuple):
    id: int
    filename: str
    state: Literal["storing", "stored", "undoing", "undone"]
    done: int
    accepted: int
    first_stamp: int
    last_stamp: int
    created_at: float


_IMPORTS = sa.select(*imports.c[ImportRow._fields])
_UPDATE = imports.update().where(imports.c.id == sa.bindparam("import"))


def find(connection: sa.Connection, course: CourseRow, job: int) -> ImportRow | None:
    row = connection.execute(_IMPORTS.where(imports.c.id == job, imports.c.course_id == course.id)).first()
    return ImportRow(*row) if row else None


def get(connection: sa.Connection, course: CourseRow, job: int) -> ImportRow:
    if row := find(connection, course, job):
        return row
    raise NotFoundError(f"No import {job} has stored anything. GET /v1/courses/{course.name}/imports lists them.")


def newest_first(connection: sa.Connection, course: CourseRow, limit: int) -> list[ImportRow]:
    query = _IMPORTS.where(imports.c.course_id == course.id).order_by(imports.c.id.desc()).limit(limit)
    return [ImportRow(*row) for row in connection.execute(query)]


def add(connection: sa.Connection, course: CourseRow, job: int, filename: str, first_stamp: int) -> ImportRow:
    values = {"filename": filename, "first_stamp": first_stamp, "last_stamp": first_stamp, "created_at": Now()}
    connection.execute(imports.insert().values(id=job, course_id=course.id, state="storing", **values))
    return get(connection, course, job)


def update(connection: sa.Connection, job: int, **values: object) -> None:
    connection.execute(_UPDATE, {"import": job, **values})


def has_stored(connection: sa.Connection, course: CourseRow, fingerprint: str) -> bool:
    same = (imports.c.course_id == course.id, imports.c.fingerprint == fingerprint, imports.c.state == "stored")
    return connection.execute(_IMPORTS.where(*same)).first() is not None


def left_halfway(connection: sa.Connection) -> list[tuple[str, int]]:
    """The course and the id of each import that was cancelled or failed after it had begun to store."""
    running = sa.exists().where(jobs.c.id == imports.c.id, jobs.c.state.in_(UNFINISHED))
    query = sa.select(courses.c.name, imports.c.id).join_from(imports, courses, courses.c.id == imports.c.course_id)
    return [
        (row[0], row[1])
        for row in connection.execute(
            query.where(imports.c.state == "storing", ~running, ~courses.c.name.startswith(ERASED))
        )
    ]


def note_change(connection: sa.Connection, job: int, kind: str, entries: list[Any]) -> None:
    if entries:
        connection.execute(import_changes.insert(), {"import_id": job, "kind": kind, "entries": entries})


def take_last_change(connection: sa.Connection, job: int) -> tuple[str, list[Any]] | None:
    last = sa.select(sa.func.max(import_changes.c.id)).where(import_changes.c.import_id == job).scalar_subquery()
    query = import_changes.delete().where(import_changes.c.id == last).returning(*import_changes.c["kind", "entries"])
    row = connection.execute(query).first()
    return (row[0], row[1]) if row else None


def add_pending_counts(connection: sa.Connection, course: int, content: bytes) -> None:
    connection.execute(pending_counts.insert(), {"course_id": course, "content": content})


def take_pending_counts(connection: sa.Connection, course: int, most: int | None = None) -> list[bytes]:
    some = sa.select(pending_counts.c.id).where(pending_counts.c.course_id == course).order_by(pending_counts.c.id)
    query = pending_counts.delete().where(pending_counts.c.id.in_(some.limit(most))).returning(pending_counts.c.content)
    return list(connection.scalars(query))


def count_statements(connection: sa.Connection, course: int, counts: Mapping[str, int]) -> None:
    rows = [(course, cause, count) for cause, count in counts.items()]
    put_rows(connection, statement_counts, ("course_id", "taken_as", "statements"), rows, add=("statements",))


def counted_statements(connection: sa.Connection, course: int) -> dict[str, int]:
    query = sa.select(*statement_counts.c["taken_as", "statements"]).where(statement_counts.c.course_id == course)
    return {row[0]: row[1] for row in connection.execute(query.order_by(statement_counts.c.statements.desc()))}
