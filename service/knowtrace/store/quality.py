"""The tallies of live predictions, and when each version began to serve."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from knowtrace.store.bulk import WANTED, wanted
from knowtrace.store.courses import CourseRow
from knowtrace.store.jobs import TRANSFERS, UNFINISHED
from knowtrace.store.responses import HAS_OUTCOME
from knowtrace.store.schema import activations, courses, jobs, quality, responses

_DAYS = 2**20  # more than any day's number, so that one number can hold a day and a group
EVERYONE = -1
"""In place of a group."""


class Cell(NamedTuple):
    version: int
    served: bool
    day: int
    student_group: int


class Arrival(NamedTuple):
    stamp: int
    student: int
    answered_at: float | None


_CELLS = sa.select(*quality.c[Cell._fields], quality.c.tally)


def courses_behind(connection: sa.Connection) -> list[str]:
    """Not while an import runs, since the counts per question lag behind it."""
    busy = sa.exists().where(jobs.c.course_id == courses.c.id, jobs.c.state.in_(UNFINISHED), jobs.c.kind.in_(TRANSFERS))
    behind = (courses.c.active_version.is_not(None), courses.c.stamp > courses.c.scored_stamp, ~busy)
    return list(connection.scalars(sa.select(courses.c.name).where(*behind)))


def serving_after(connection: sa.Connection, course: CourseRow) -> tuple[int, int]:
    """The version that served the first response which is not scored yet, and the stamp up to which it did."""
    query = sa.select(activations.c.stamp, activations.c.version).where(activations.c.course_id == course.id)
    last = query.where(activations.c.stamp <= course.scored_stamp).order_by(activations.c.stamp.desc()).limit(1)
    following = query.where(activations.c.stamp > course.scored_stamp).order_by(activations.c.stamp).limit(1)
    return connection.execute(last).one()[1], min(connection.scalar(following) or course.stamp, course.stamp)


def arrivals(connection: sa.Connection, course: CourseRow, up_to: int, trained_at: float) -> list[Arrival]:
    """The responses to score, in order. An imported one counts if it was given since the training."""
    new = (responses.c.course_id == course.id, responses.c.stamp > course.scored_stamp, responses.c.stamp <= up_to)
    live = sa.or_(responses.c.import_id.is_(None), responses.c.answered_at >= trained_at)
    query = sa.select(*responses.c[Arrival._fields]).where(*new, live, HAS_OUTCOME).order_by(responses.c.stamp)
    return [Arrival(*row) for row in connection.execute(query).all()]


def cells(
    connection: sa.Connection,
    course: int,
    first_day: int,
    last_day: int,
    version: int | None,
    groups: Collection[int] | None,
) -> Iterator[tuple[Cell, bytes]]:
    """Without `groups`, those of every real group."""
    query = _CELLS.where(quality.c.course_id == course, quality.c.day.between(first_day, last_day))
    query = query.where(quality.c.student_group != EVERYONE if groups is None else quality.c.student_group.in_(groups))
    query = query.where(quality.c.version == version) if version else query
    return ((Cell(*row[:4]), row[4]) for row in connection.execute(query))


def find(
    connection: sa.Connection, course: int, version: int, days_and_groups: Iterable[list[int]]
) -> dict[Cell, bytes]:
    """Just these of a version's tallies."""
    keys = (str((group - EVERYONE) * _DAYS + day) for day, group in days_and_groups)
    both = sa.cast(WANTED.c.key, sa.BigInteger)
    its = (
        quality.c.student_group == both // _DAYS + EVERYONE,
        quality.c.day == both % _DAYS,
        quality.c.version == version,
    )
    query = _CELLS.select_from(WANTED.outerjoin(quality, sa.and_(quality.c.course_id == course, *its)))
    rows = connection.execute(query, {"wanted": wanted(keys)}).all()
    return {Cell(*row[:4]): row[4] for row in rows if row[4] is not None}


def last_day(connection: sa.Connection, course: int) -> int:
    mine = (quality.c.course_id == course, quality.c.student_group == EVERYONE)
    return connection.scalar(sa.select(sa.func.max(quality.c.day)).where(*mine)) or 0


def put(connection: sa.Connection, course: int, tallies: Mapping[Cell, bytes]) -> None:
    insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(quality)
    upsert = insert.on_conflict_do_update(
        index_elements=quality.primary_key.columns, set_={"tally": insert.excluded.tally}
    )
    connection.execute(
        upsert, [{"course_id": course, **cell._asdict(), "tally": tally} for cell, tally in tallies.items()]
    )
