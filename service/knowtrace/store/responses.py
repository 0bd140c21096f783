"""Writing responses."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from knowtrace.store.bulk import COURSE, WANTED, put_rows, wanted
from knowtrace.store.schema import questions, responses, students


class ResponseRow(NamedTuple):
    stamp: int
    student_id: str
    question_id: str
    verdict: bool | None
    score: float | None
    answered_at: float | None
    duration_s: float | None
    hint_count: int | None
    wrong_attempts: int | None
    response_id: str | None
    first_digest: int | None
    digest: int | None


_CONTENT = ResponseRow._fields[3:]
_BY_ID = sa.select(responses.c.stamp, students.c.name, questions.c.name, *responses.c[_CONTENT]).select_from(
    WANTED.outerjoin(responses, sa.and_(responses.c.course_id == COURSE, responses.c.response_id == WANTED.c.key))
    .outerjoin(students, students.c.id == responses.c.student)
    .outerjoin(questions, sa.and_(questions.c.course_id == COURSE, questions.c.number == responses.c.question))
)


def find_by_id(connection: sa.Connection, course: int, ids: Collection[str]) -> dict[str, ResponseRow]:
    rows = connection.execute(_BY_ID, {"course": course, "wanted": wanted(ids)}).all() if ids else []
    return {row.response_id: ResponseRow(*row) for row in rows if row[0] is not None}


def put(
    connection: sa.Connection,
    course: int,
    rows: Iterable[ResponseRow],
    student_keys: Mapping[str, int],
    question_numbers: Mapping[str, int],
    *,
    replace: bool,
) -> None:
    values = [(course, row[0], student_keys[row[1]], question_numbers[row[2]], *row[3:]) for row in rows]
    columns = ("course_id", "stamp", "student", "question", *_CONTENT)
    put_rows(connection, responses, columns, values, replace=_CONTENT if replace else ())


def scores_between(connection: sa.Connection, course: int, low: float, high: float) -> dict[int, int]:
    """By question, how many responses without a verdict have a score from `low` up to, but not, `high`."""
    query = sa.select(responses.c.question, sa.func.count()).group_by(responses.c.question)
    query = query.where(responses.c.course_id == course, responses.c.verdict.is_(None))
    return {
        row[0]: row[1] for row in connection.execute(query.where(responses.c.score >= low, responses.c.score < high))
    }
