"""Writing responses, and reading them as rows.

A response that was deleted or voided keeps its row, without an outcome, so that a retry or next week's export does not
bring it back.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import sqlalchemy as sa

from knowtrace.store.bulk import COURSE, WANTED, copy_frame, put_rows, put_sparse_rows, wanted
from knowtrace.store.schema import questions, responses, students

if TYPE_CHECKING:
    import polars as pl

HAS_OUTCOME = sa.or_(responses.c.verdict.is_not(None), responses.c.score.is_not(None))


class Source(IntEnum):
    """How a response came. Where a file and a request have both given it, the request counts."""

    UNKNOWN = 0
    """Release 0.1.0 stored it, from a post or a statement."""
    FILE = 1
    POST = 2
    XAPI = 3


class ResponseRow(NamedTuple):
    """A whole response, with the main ids of its student and its question."""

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
    import_id: int | None
    source: int
    arrived_at: float | None
    student_alias: int | None
    question_alias: int | None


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
    source: int
    student_alias: int | None = None
    question_alias: int | None = None


def mark_of(row: ResponseRow | Marked) -> float | None:
    return row.score if row.score is not None else None if row.verdict is None else float(row.verdict)


_CONTENT = ResponseRow._fields[3:]
_OURS, _NUMBER = responses.c.course_id == COURSE, sa.cast(WANTED.c.key, sa.BigInteger)
# Release 0.1.0 left its import's id on a row that a post regraded, and gave the row a digest.
_ONLY_IMPORTED = sa.and_(responses.c.import_id.is_not(None), responses.c.digest.is_(None))
_DERIVED = {
    "source": sa.func.coalesce(responses.c.source, sa.cast(_ONLY_IMPORTED, sa.Integer)),  # FILE or else UNKNOWN
    "import_id": sa.case((responses.c.digest.is_(None), responses.c.import_id)),
}


def _columns(names: Sequence[str]) -> list[sa.ColumnElement[Any]]:
    return [_DERIVED.get(name, responses.c[name]) for name in names]


_NAMED = sa.select(responses.c.stamp, students.c.name, questions.c.name, *_columns(_CONTENT))
_MARKED = sa.select(*_columns(Marked._fields))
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
    return list(map(Marked._make, _found(connection, _MARKED_BY[by], course, keys)))


def imported_around(
    connection: sa.Connection, course: int, keys: Collection[int], earliest: float, latest: float
) -> list[ResponseRow]:
    """These students' responses that only files have given, from the seconds between two times."""
    in_time = sa.and_(responses.c.answered_at >= int(earliest), responses.c.answered_at < int(latest) + 1)
    only_files = _DERIVED["source"] == int(Source.FILE)
    theirs = WANTED.outerjoin(responses, sa.and_(responses.c.student == _NUMBER, in_time, only_files))
    return sorted(ResponseRow(*row) for row in _found(connection, _with_names(theirs), course, keys))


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


def count_by_student(connection: sa.Connection, keys: Collection[int]) -> dict[int, int]:
    count = sa.select(sa.func.count()).where(responses.c.student == _NUMBER, HAS_OUTCOME).correlate(WANTED)
    query = sa.select(_NUMBER, count.scalar_subquery()).select_from(WANTED)
    return {row[0]: row[1] for row in connection.execute(query, {"wanted": wanted(map(str, keys))})}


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
    if replace:
        put_rows(connection, responses, columns, values, replace=_CONTENT)
    else:
        put_sparse_rows(connection, responses, columns, values)


def put_marked(connection: sa.Connection, course: int, rows: Sequence[Marked], *, regraded: bool = False) -> None:
    """A regrade leaves a row without the digest of what was last sent, which no longer describes it."""
    columns = (*Marked._fields, *(("digest",) if regraded else ()))
    values = [(course, *row, *((None,) if regraded else ())) for row in rows]
    put_rows(connection, responses, ("course_id", *columns), values, replace=columns[1:])


def append(connection: sa.Connection, rows: pl.DataFrame) -> None:
    copy_frame(connection, responses, rows)


def _deleted(connection: sa.Connection, condition: sa.ColumnElement[bool], **values: object) -> list[Marked]:
    query = responses.delete().where(condition).returning(*_columns(Marked._fields))
    return sorted((Marked(*row) for row in connection.execute(query, values).all()), key=lambda row: row.stamp)


def stamps_of_import(connection: sa.Connection, course: int, job: int, since: int, up_to: int) -> list[int]:
    query = sa.select(responses.c.stamp).where(_BETWEEN, _DERIVED["import_id"] == job)
    return list(connection.scalars(query, {"course": course, "since": since, "up_to": up_to}))


def hand_to_import(connection: sa.Connection, course: int, stamps: Collection[int], job: int) -> None:
    query = responses.update().where(_OURS, responses.c.stamp.in_(sa.select(_NUMBER))).values(import_id=job)
    connection.execute(query, {"course": course, "wanted": wanted(map(str, stamps))})


def count_by_time(
    connection: sa.Connection, course: int, job: int, since: int, up_to: int, times: Collection[float | None]
) -> int:
    """How many of an import's responses have one of these times. None stands for having no time."""
    at_times = sa.func.coalesce(responses.c.answered_at, -1).in_([-1 if each is None else each for each in times])
    query = sa.select(sa.func.count()).where(_BETWEEN, _DERIVED["import_id"] == job, at_times)
    return connection.execute(query, {"course": course, "since": since, "up_to": up_to}).scalar_one()


def delete_imported(connection: sa.Connection, course: int, job: int, since: int, up_to: int) -> list[Marked]:
    return _deleted(connection, _BETWEEN & (_DERIVED["import_id"] == job), course=course, since=since, up_to=up_to)


def delete_expired(
    connection: sa.Connection, course: int, since: int, up_to: int, oldest: float, untimed: int
) -> list[Marked]:
    """Those from before a time. One without a time must have arrived before it, and have a stamp up to `untimed`."""
    arrived_early = sa.and_(responses.c.stamp <= untimed, sa.func.coalesce(responses.c.arrived_at, 0) < oldest)
    expired = sa.func.coalesce(responses.c.answered_at < oldest, arrived_early)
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
