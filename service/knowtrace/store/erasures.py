"""Who has been erased, by a keyed hash of each of their ids, and deleting what is left of an erased course."""

import hmac
import secrets
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from knowtrace.store.bulk import COURSE, WANTED, Now, put_rows, wanted
from knowtrace.store.courses import ERASED, CourseRow
from knowtrace.store.schema import (
    courses,
    erased,
    installation,
    metadata,
    responses,
    uploads,
)

EVERY_COURSE = 0
_ROWS_AT_ONCE = 10_000
_FOUND = sa.select(erased.c.hash, erased.c.erased_at).select_from(
    WANTED.outerjoin(erased, sa.and_(erased.c.hash == WANTED.c.key, erased.c.course_id.in_([COURSE, EVERY_COURSE])))
)


def hashes(secret: str, names: Iterable[str]) -> dict[str, str]:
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
    if not names:
        return
    put_rows(connection, installation, ("id", "secret"), [(1, secrets.token_hex(32))], replace=("id",))
    secret, now = connection.execute(sa.select(installation.c.secret, Now())).one()
    add_bars(connection, course, dict.fromkeys(hashes(secret, names), max(now, at_least)))


def add_bars(connection: sa.Connection, course: int, bars: dict[str, float]) -> None:
    rows = [(hashed, course, moment) for hashed, moment in bars.items()]
    put_rows(connection, erased, ("hash", "course_id", "erased_at"), rows, replace=("erased_at",))
    latest = max(bars.values(), default=0)
    concerned = sa.true() if course == EVERY_COURSE else courses.c.id == course
    connection.execute(courses.update().where(concerned, courses.c.erased_at < latest).values(erased_at=latest))


def erased_at(connection: sa.Connection, course: CourseRow, names: Iterable[str]) -> dict[str, float]:
    """When each of the names that has been erased last was."""
    if not course.erased_at or not (names := set(names)):
        return {}
    hashed = hashes(connection.execute(sa.select(installation.c.secret)).scalar_one(), names)
    rows = connection.execute(_FOUND, {"course": course.id, "wanted": wanted(hashed)}).all()
    return {hashed[row[0]]: row[1] for row in sorted((row for row in rows if row[0]), key=lambda row: row[1])}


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
    for table in (each for each in reversed(metadata.sorted_tables) if "course_id" in each.c):
        connection.execute(table.delete().where(table.c.course_id == course))
    connection.execute(courses.delete().where(courses.c.id == course))
    return False


def counters(connection: sa.Connection) -> dict[int, int]:
    """For each course, how often something of it has been erased."""
    query = sa.select(courses.c.id, courses.c.erasures).where(~courses.c.name.startswith(ERASED))
    return {row[0]: row[1] for row in connection.execute(query)}
