"""Reading responses as the arrays that models take."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from knowtrace.store import catalogue
from knowtrace.store.bulk import COURSE, WANTED, wanted
from knowtrace.store.courses import CourseRow
from knowtrace.store.responses import HAS_OUTCOME
from knowtrace.store.schema import responses, students
from knowtrace.store.students import WANTED_STUDENTS, page
from knowtrace_models.catalogue import Catalogue, Tags
from knowtrace_models.log import RESPONSE, Log, in_order

_ROWS_AT_ONCE = 100_000

_PASSED = sa.func.coalesce(responses.c.verdict, responses.c.score >= sa.bindparam("pass_score"))
_FIELDS = (  # those of RESPONSE after the student
    *responses.c["stamp", "answered_at", "question"],
    sa.cast(_PASSED, sa.Integer),
    *responses.c["score", "duration_s", "hint_count", "wrong_attempts"],
)
_UP_TO = responses.c.stamp <= sa.bindparam("up_to")
_OF_COURSE = sa.select(responses.c.student, *_FIELDS).where(
    responses.c.course_id == COURSE, responses.c.stamp > sa.bindparam("since"), _UP_TO, HAS_OUTCOME
)

_SEEN = sa.cast(WANTED.c.value, sa.BigInteger)
_AFRESH = sa.func.coalesce(students.c.rewritten > _SEEN, sa.true())
_SINCE = sa.case((_AFRESH, sa.literal(-(2**62), sa.BigInteger)), else_=_SEEN)
_OF_STUDENTS = (
    sa.select(WANTED.c.key, _AFRESH, *_FIELDS)
    .select_from(
        WANTED_STUDENTS.outerjoin(
            responses, sa.and_(responses.c.student == students.c.id, responses.c.stamp > _SINCE, _UP_TO, HAS_OUTCOME)
        )
    )
    .limit(sa.bindparam("limit", type_=sa.BigInteger))
)


class News(NamedTuple):
    log: Log
    afresh: set[int]
    """The students whose whole history this is, which may be nothing."""


def of_students(
    connection: sa.Connection, course: CourseRow, seen: Mapping[str, int], limit: int | None = None
) -> News | None:
    """Each student's responses after the stamp `seen`, or all of them where older ones have changed since.

    Students are numbered by their place in `seen`. None if there are more than `limit` responses.
    """
    arguments = {"course": course.id, "wanted": wanted(seen), "up_to": course.stamp, "pass_score": course.pass_score}
    most_rows = 2**62 if limit is None else limit + len(seen) + 1  # a student without news has a row of nulls
    rows = connection.execute(_OF_STUDENTS, arguments | {"limit": most_rows}).all()
    if len(rows) == most_rows:
        return None
    places = {name: place for place, name in enumerate(seen)}
    log = in_order(np.array([(places[row[0]], *row[2:]) for row in rows if row[2]], RESPONSE))
    return News(log, {places[row[0]] for row in rows if row[1]})


def of_course(connection: sa.Connection, course: CourseRow, progress: Callable[[float], None]) -> tuple[Log, Catalogue]:
    """Every response up to the course's stamp, and the catalogue.

    Students are numbered in the order of their ids, so that a model does not depend on who arrived first.
    """
    parts = [np.zeros(0, RESPONSE)]
    for since in range(course.first_stamp, course.stamp, _ROWS_AT_ONCE):
        progress((since - course.first_stamp) / (course.stamp - course.first_stamp))
        up_to = min(since + _ROWS_AT_ONCE, course.stamp)
        arguments = {"course": course.id, "since": since, "up_to": up_to, "pass_score": course.pass_score}
        parts.append(np.array(list(map(tuple, connection.execute(_OF_COURSE, arguments).all())), RESPONSE))
    log = np.concatenate(parts)
    del parts
    enrolled = page(connection, course.id)
    keys = np.array([student.key for student in enrolled], np.int64)
    if not (known := np.isin(log["student"], keys)).all():  # some have been merged or removed meanwhile
        log = log[known]
    ranks = np.argsort(keys)
    log["student"] = ranks[np.searchsorted(keys[ranks], log["student"])]
    groups = Catalogue(groups=Tags.of([student.groups for student in enrolled]))
    return in_order(log), catalogue.applied(catalogue.changed_questions(connection, course.id, since=0), groups)
