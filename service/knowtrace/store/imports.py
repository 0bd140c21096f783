"""What each import has done so far, by which it is resumed or undone."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import sqlalchemy as sa

from knowtrace.errors import NotFoundError
from knowtrace.store.bulk import Now
from knowtrace.store.courses import ERASED, CourseRow
from knowtrace.store.jobs import UNFINISHED
from knowtrace.store.schema import courses, import_repeats, imports, jobs, pending_counts
from knowtrace_models.arrays import Ints


class ImportRow(NamedTuple):
    id: int
    filename: str
    state: Literal["storing", "stored", "undoing", "undone"]
    done: int
    accepted: int
    first_stamp: int
    last_stamp: int
    fingerprint: str | None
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


def with_fingerprint(connection: sa.Connection, course: CourseRow, fingerprint: str | None) -> int | None:
    """A stored import of this very content, if there is one."""
    same = (imports.c.course_id == course.id, imports.c.fingerprint == fingerprint, imports.c.state == "stored")
    found: int | None = connection.scalar(sa.select(imports.c.id).where(*same)) if fingerprint else None
    return found


def undone(connection: sa.Connection, course: CourseRow) -> set[int]:
    query = sa.select(imports.c.id).where(imports.c.course_id == course.id, imports.c.state == "undone")
    return set(connection.scalars(query))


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


def note_repeats(connection: sa.Connection, course: CourseRow, job: int, stamps: Ints) -> None:
    """Record that an import has also given these responses, so that it inherits them if their own import is undone."""
    if len(stamps := np.sort(stamps)):
        breaks = np.flatnonzero(np.diff(stamps) > 1)
        runs = np.column_stack([stamps[np.append(0, breaks + 1)], stamps[np.append(breaks, -1)]])
        values = {"course_id": course.id, "import_id": job, "runs": runs.astype("<i8").tobytes()}
        connection.execute(import_repeats.insert(), values)


def repeats(connection: sa.Connection, course: CourseRow, since: int, up_to: int) -> Iterator[tuple[int, Ints]]:
    """Stored imports, the oldest first, with the runs of stamps between these that they have repeated.

    A run is a row of its first and its last stamp, and the runs are in order. An import can come several times.
    """
    query = sa.select(*import_repeats.c["import_id", "runs"]).join(imports, imports.c.id == import_repeats.c.import_id)
    query = query.where(import_repeats.c.course_id == course.id, imports.c.state == "stored")
    for job, stored in connection.execute(query.order_by(import_repeats.c.import_id)):
        runs = np.frombuffer(stored, "<i8").reshape(-1, 2)
        if len(runs := runs[(runs[:, 1] > since) & (runs[:, 0] <= up_to)]):
            yield job, runs


def forget_repeats(connection: sa.Connection, course: CourseRow, job: int) -> None:
    own = (import_repeats.c.course_id == course.id, import_repeats.c.import_id == job)
    connection.execute(import_repeats.delete().where(*own))


def add_pending_counts(connection: sa.Connection, course: int, content: bytes) -> None:
    connection.execute(pending_counts.insert(), {"course_id": course, "content": content})


def take_pending_counts(connection: sa.Connection, course: int, most: int | None = None) -> list[bytes]:
    some = sa.select(pending_counts.c.id).where(pending_counts.c.course_id == course).order_by(pending_counts.c.id)
    query = pending_counts.delete().where(pending_counts.c.id.in_(some.limit(most))).returning(pending_counts.c.content)
    return list(connection.scalars(query))


def has_pending_counts(connection: sa.Connection, course: int) -> bool:
    return connection.scalar(sa.select(pending_counts.c.id).where(pending_counts.c.course_id == course)) is not None
