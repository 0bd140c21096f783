"""Looking at stored responses, and regrading or deleting them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from knowtrace.errors import InvalidError, NotFoundError, shown
from knowtrace.inputs import MarkIn
from knowtrace.replies import ResponsePage, StoredResponse, rfc3339_or_none
from knowtrace.store import Connection, Database, aliases, catalogue, courses, effects, responses, statements, students
from knowtrace.store.courses import CourseRow
from knowtrace.store.effects import Effect
from knowtrace.store.responses import Marked, ResponseRow, Source, mark_of


def recount(
    connection: Connection, course: CourseRow, gone: Iterable[tuple[int, bool]], come: Iterable[tuple[int, bool]]
) -> CourseRow:
    """Move the running counts by some responses' questions and outcomes. The caller saves the course."""
    right: Counter[int] = Counter()
    total: Counter[int] = Counter()
    for sign, some in ((-1, gone), (1, come)):
        for question, correct in some:
            total[question] += sign
            right[question] += sign * correct
    catalogue.add_counts(connection, course.id, right, total)
    return course._replace(
        responses=course.responses + total.total(), correct_responses=course.correct_responses + right.total()
    )


def outcomes(course: CourseRow, rows: Iterable[Marked]) -> list[tuple[int, bool]]:
    return [
        (row.question, course.counts_as_correct(row.verdict, row.score)) for row in rows if mark_of(row) is not None
    ]


def with_mark(row: Marked, verdict: bool | None, score: float | None) -> Marked:
    """With neither, it is deleted."""
    return row._replace(
        verdict=verdict, score=score, first_mark=mark_of(row) if row.first_mark is None else row.first_mark
    )


def amend(
    connection: Connection, course: CourseRow, old: Sequence[Marked], new: Sequence[Marked], *, regraded: bool = False
) -> CourseRow:
    """Replace rows, and keep the counts and the servers' caches true. The caller saves the course."""
    if not new:
        return course
    responses.put_marked(connection, course.id, new, regraded=regraded)
    course = course._replace(stamp=course.stamp + len(new))
    students.mark_rewritten(connection, course, {row.student for row in new})
    return recount(connection, course, outcomes(course, old), outcomes(course, new))


def void(connection: Connection, course: CourseRow, ids: Collection[str]) -> tuple[CourseRow, list[int], int]:
    """Delete the xAPI statements with these ids, whether they have come yet or not.

    Returns the course, the stamps of the deleted responses, and how many of the ids belong to posts or files, which a
    void does not reach.
    """
    found = responses.marked(connection, course.id, "response_id", ids)
    reached = [row for row in found if row.source in (Source.XAPI, Source.UNKNOWN)]
    statements.add_voided(connection, course.id, {*ids} - {row.response_id for row in reached})
    live = [row for row in reached if mark_of(row) is not None]
    course = amend(connection, course, live, [with_mark(row, None, None) for row in live])
    return course, [row.stamp for row in live], len(found) - len(reached)


def correct_response(database: Database, course_name: str, number: int, mark: MarkIn | None) -> StoredResponse:
    """Regrade a response or, without a mark, delete it. Returns it as it now is, or last was."""
    with database.write() as connection:
        course = courses.get(connection, course_name, lock=True)
        old = [row for row in responses.marked(connection, course.id, "stamp", [number]) if mark_of(row) is not None]
        if not old:
            raise NotFoundError(f"{course_name!r} has no response number {number}. It may have been deleted.")
        (named,) = responses.named(connection, course.id, "stamp", [number])
        new = with_mark(old[0], mark.get("correct"), mark.get("score")) if mark else with_mark(old[0], None, None)
        if mark:  # an admin has now given it too, so no undo removes it or restores its mark
            new = new._replace(import_id=None)
            effects.forget(connection, course, Effect.MARK, [str(number)])
        courses.save_counters(connection, amend(connection, course, old, [new], regraded=bool(mark)))
    return describe(course, named._replace(verdict=new.verdict, score=new.score) if mark else named)


def list_responses(
    database: Database,
    course_name: str,
    student_id: str | None,
    response_id: str | None,
    cursor: int | None,
    limit: int,
) -> ResponsePage:
    if (student_id is None) == (response_id is None):
        raise InvalidError("Give either student_id or response_id. For all responses, use an export.")
    with database.read() as connection:
        course = courses.get(connection, course_name)
        if student_id is None:
            found = responses.named(connection, course.id, "response_id", [response_id])
            rows = [row for row in found if mark_of(row) is not None]
        else:
            name = aliases.main_of(connection, course, "student", student_id)
            if (key := students.keys_of(connection, course.id, [name]).get(name)) is None:
                raise NotFoundError(f"{course_name!r} has no student {shown(student_id)}.")
            first = course.first_stamp if cursor is None else cursor
            rows = responses.page_of_student(connection, course.id, key, first, limit + 1)
    following = rows[limit].stamp if len(rows) > limit else None
    return ResponsePage(responses=[describe(course, row) for row in rows[:limit]], next=following)


def describe(course: CourseRow, row: ResponseRow) -> StoredResponse:
    return StoredResponse(
        number=row.stamp,
        student_id=row.student_id,
        question_id=row.question_id,
        correct=course.counts_as_correct(row.verdict, row.score),
        score=row.score,
        answered_at=rfc3339_or_none(row.answered_at),
        response_id=row.response_id,
        duration_s=row.duration_s,
        hint_count=row.hint_count,
        wrong_attempts=row.wrong_attempts,
    )
