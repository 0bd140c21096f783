"""Writing responses, and reading them as rows.

A response that was deleted or voided keeps its row, without an outcome, so that a retry or next week's export does not
bring it back. One that was voided before it came has such a row with no student.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import sqlalchemy as sa

from knowtrace.store.bulk import COURSE, WANTED, copy_frame, put_rows, wanted
from knowtrace.store.schema import questions, responses, students

if TYPE_CHECKING:
    import polars as pl

NOBODY = -1
HAS_OUTCOME = sa.or_(responses.c.verdict.is_not(None), responses.c.score.is_not(None))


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
    first_mark: float | None


class Marked(NamedTuple):
    """A response as matching and correcting need it."""

    stamp: int
    student: int
    question: int
    verdict: bool | None
    score: float | None
    first_mark: float | None
    answered_at: float | None
    response_id: str | None
    import_id: int | None


def mark_of(row: ResponseRow | Marked) -> float | None:
    return row.score if row.score is not None else None if row.verdict is None else float(row.verdict)


_CONTENT = ResponseRow._fields[3:]
_OURS, _NUMBER = responses.c.course_id == COURSE, sa.cast(WANTED.c.key, sa.BigInteger)
_NAMED = sa.select(responses.c.stamp, students.c.name, questions.c.name, *responses.c[_CONTENT])
_MARKED = sa.select(*responses.c[Marked._fields])
_BETWEEN = sa.and_(_OURS, responses.c.stamp > sa.bindparam("since"), responses.c.stamp <= sa.bindparam("up_to"))
_JOINS = {
    "response_id": WANTED.outerjoin(responses, sa.and_(_OURS, responses.c.response_id == WANTED.c.key)),
    "stamp": WANTED.outerjoin(responses, sa.and_(_OURS, responses.c.stamp == _NUMBER)),
    "student": WANTED.outerjoin(responses, responses.c.student == _NUMBER),
}


def _with_names(rows: sa.FromClause) -> sa.Select[*tuple[Any, ...]]:
    its_question = sa.and_(questions.c.course_id == COURSE, questions.c.number == responses.c.question)
    joined = rows.outerjoin(students, students.c.id == responses.c.student).outerjoin(questions, its_question)
    return _NAMED.select_from(joined)


_NAMED_BY = {by: _with_names(rows) for by, rows in _JOINS.items()}
_MARKED_BY = {by: _MARKED.select_from(rows) for by, rows in _JOINS.items()}


def _found(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], course: int, keys: Collection[object]
) -> list[Any]:
    rows = connection.execute(query, {"course": course, "wanted": wanted(map(str, keys))}).all() if keys else []
    return [row for row in rows if row[0] is not None]


def named(
    connection: sa.Connection, course: int, by: Literal["response_id", "stamp"], keys: Collection[object]
) -> list[ResponseRow]:
    return [ResponseRow(*row) for row in _found(connection, _NAMED_BY[by], course, keys)]


def marked(
    connection: sa.Connection, course: int, by: Literal["response_id", "stamp", "student"], keys: Collection[object]
) -> list[Marked]:
    return [Marked(*row) for row in _found(connection, _MARKED_BY[by], course, keys)]


def marked_between(connection: sa.Connection, course: int, since: int, up_to: int) -> list[Marked]:
    rows = connection.execute(_MARKED.where(_BETWEEN), {"course": course, "since": since, "up_to": up_to})
    return [Marked(*row) for row in rows.all()]


_POSTED = (
    sa.select(responses.c.stamp, students.c.name, responses.c.question, students.c.rewritten)
    .select_from(responses.outerjoin(students, students.c.id == responses.c.student))
    .where(_BETWEEN, HAS_OUTCOME, responses.c.import_id.is_(None))
    .order_by(responses.c.stamp)
)


def posted_between(connection: sa.Connection, course: int, since: int, up_to: int) -> list[tuple[int, str, int]]:
    """The stamp, the student and the question. Left out are those of students whose history has been changed since."""
    rows = connection.execute(_POSTED, {"course": course, "since": since, "up_to": up_to}).all()
    return [(stamp, name, question) for stamp, name, question, rewritten in rows if name and rewritten <= up_to]


def marked_on(connection: sa.Connection, course: int, numbers: Collection[int]) -> list[Marked]:
    """It reads the whole course: no index leads from a question to its responses."""
    query = _MARKED.where(_OURS, responses.c.question.in_(numbers))
    return [Marked(*row) for row in connection.execute(query, {"course": course}).all()]


def page_of_student(connection: sa.Connection, course: int, student: int, first: int, limit: int) -> list[ResponseRow]:
    query = _with_names(responses).where(responses.c.student == student, responses.c.stamp >= first, HAS_OUTCOME)
    rows = connection.execute(query.order_by(responses.c.stamp).limit(limit), {"course": course})
    return [ResponseRow(*row) for row in rows]


def columns_between(
    connection: sa.Connection, course: int, since: int, up_to: int, columns: tuple[str, ...]
) -> list[tuple[Any, ...]]:
    query = sa.select(*responses.c[columns]).where(_BETWEEN, HAS_OUTCOME).order_by(responses.c.stamp)
    return list(map(tuple, connection.execute(query, {"course": course, "since": since, "up_to": up_to}).all()))


def with_any(connection: sa.Connection, keys: Collection[int]) -> set[int]:
    """Those of the students who have a row."""
    query = sa.select(_NUMBER).where(sa.exists().where(responses.c.student == _NUMBER))
    return set(connection.scalars(query, {"wanted": wanted(map(str, keys))}))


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


def put_marked(connection: sa.Connection, course: int, rows: Sequence[Marked], *, regraded: bool = False) -> None:
    """A regrade leaves a row without the digest of what was last sent, which no longer describes it."""
    columns = (*Marked._fields, *(("digest",) if regraded else ()))
    values = [(course, *row, *((None,) if regraded else ())) for row in rows]
    put_rows(connection, responses, ("course_id", *columns), values, replace=columns[1:])


def append(connection: sa.Connection, rows: pl.DataFrame) -> None:
    copy_frame(connection, responses, rows)


def _deleted(connection: sa.Connection, condition: sa.ColumnElement[bool], **values: object) -> list[Marked]:
    query = responses.delete().where(condition).returning(*responses.c[Marked._fields])
    return sorted((Marked(*row) for row in connection.execute(query, values).all()), key=lambda row: row.stamp)


def delete_imported(connection: sa.Connection, course: int, job: int, since: int, up_to: int) -> list[Marked]:
    return _deleted(connection, _BETWEEN & (responses.c.import_id == job), course=course, since=since, up_to=up_to)


def delete_expired(
    connection: sa.Connection, course: int, since: int, up_to: int, oldest: float, untimed: int
) -> list[Marked]:
    """Those from before a time, and those without one up to a stamp."""
    expired = sa.func.coalesce(responses.c.answered_at < oldest, responses.c.stamp <= untimed)
    return _deleted(connection, _BETWEEN & expired, course=course, since=since, up_to=up_to)


def delete_of_students(connection: sa.Connection, keys: Collection[int]) -> list[Marked]:
    return _deleted(connection, responses.c.student.in_(list(keys)))


def scores_between(connection: sa.Connection, course: int, low: float, high: float) -> dict[int, int]:
    """By question, how many responses without a verdict have a score from `low` up to, but not, `high`."""
    query = sa.select(responses.c.question, sa.func.count()).group_by(responses.c.question)
    query = query.where(responses.c.course_id == course, responses.c.verdict.is_(None))
    return {
        row[0]: row[1] for row in connection.execute(query.where(responses.c.score >= low, responses.c.score < high))
    }
