"""Reading responses as the arrays that models take."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from knowtrace.fields import DAY_S
from knowtrace.store import catalogue
from knowtrace.store.bulk import COURSE, WANTED, as_json
from knowtrace.store.courses import CourseRow
from knowtrace.store.responses import HAS_OUTCOME, Source
from knowtrace.store.schema import responses, students
from knowtrace.store.students import WANTED_STUDENTS, page
from knowtrace_models.arrays import Floats
from knowtrace_models.catalogue import Catalogue, Tags
from knowtrace_models.log import RESPONSE, Log, in_order, places_in_time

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
_POSTED_AT = sa.case((responses.c.source > int(Source.FILE), responses.c.arrived_at))
_OF_STUDENTS = (
    sa.select(WANTED.c.key, _AFRESH, _POSTED_AT, *_FIELDS)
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
    known_from: Floats
    """For each row, the earliest time for which a prediction may use it, whatever its place among the others.

    A response that was posted without a time was presumably given shortly before it came, and a day is allowed for
    that. Nothing is known of when an imported one was given, so it has minus infinity, as those with a time do.
    """

    def counted_from(self) -> Floats:
        """For each row, the earliest time for which a prediction uses it."""
        return np.maximum(places_in_time(self.log), self.known_from)

    def up_to(self, at: float | None) -> Log:
        """The responses that a prediction for this time uses."""
        return self.log if at is None else self.log[self.counted_from() <= at]


def of_students(
    connection: sa.Connection, course: CourseRow, seen: Mapping[str, int], limit: int | None = None
) -> News | None:
    """Each student's responses after the stamp `seen`, or all of them where older ones have changed since.

    Students are numbered by their place in `seen`. None if there are more than `limit` responses.
    """
    arguments = {"course": course.id, "wanted": as_json(seen), "up_to": course.stamp, "pass_score": course.pass_score}
    most_rows = 2**62 if limit is None else limit + len(seen) + 1  # a student without news has a row of nulls
    places = {name: place for place, name in enumerate(seen)}
    parts, afresh, count = [np.zeros(0, RESPONSE)], set[int](), 0
    arrivals: dict[int, float] = {}
    # A row takes ten times the memory as a tuple, so long histories are converted a part at a time.
    for rows in connection.execute(_OF_STUDENTS, arguments | {"limit": most_rows}).partitions(_ROWS_AT_ONCE):
        count += len(rows)
        parts.append(np.array([(places[row[0]], *row[3:]) for row in rows if row[3]], RESPONSE))
        afresh.update([places[row[0]] for row in rows if row[1]])
        arrivals |= {row[3]: row[2] for row in rows if row[2]}
    if count == most_rows:
        return None
    log = in_order(parts[1] if len(parts) == 2 else np.concatenate(parts))
    known_from = np.full(len(log), -np.inf)
    if arrivals:
        known_from[:] = [arrivals.get(stamp, -np.inf) - DAY_S for stamp in log["stamp"].tolist()]
    return News(log, afresh, known_from)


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
