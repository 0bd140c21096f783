"""Storing responses. Posts that arrive together share one commit, and each still succeeds or fails whole."""

from collections import Counter
from collections.abc import Sequence

from knowtrace.batching import Batcher
from knowtrace.errors import ConflictError
from knowtrace.ingest.ledger import Ledger, Post
from knowtrace.ingest.questions import note_questions
from knowtrace.inputs import MOST_PER_REQUEST
from knowtrace.replies import Receipt
from knowtrace.store import Connection, Database, catalogue, courses, responses, students
from knowtrace.store.courses import CourseRow
from knowtrace.store.responses import ResponseRow


class Ingest:
    def __init__(self, database: Database) -> None:
        self._commits: Batcher[Post, Receipt] = Batcher(
            lambda posts: commit(database, posts), most_at_once=MOST_PER_REQUEST, most_waiting=32 * MOST_PER_REQUEST
        )

    async def post(self, post: Post) -> Receipt:
        return await self._commits.submit(post, weight=max(1, len(post.responses)))


def commit(database: Database, posts: Sequence[Post]) -> list[Receipt | ConflictError]:
    by_course: dict[str, dict[int, Post]] = {}
    for place, post in enumerate(posts):
        by_course.setdefault(post.course, {})[place] = post
    results: dict[int, Receipt | ConflictError] = {}
    with database.write() as connection:
        for name in sorted(by_course):  # one order for all servers, so that their locks cannot form a ring
            results |= _store(connection, name, by_course[name])
    return [results[place] for place in range(len(posts))]


def _store(connection: Connection, course_name: str, posts: dict[int, Post]) -> dict[int, Receipt | ConflictError]:
    course, created = courses.lock_or_create(connection, course_name)
    ids = [name for post in posts.values() for response in post.responses if (name := response.get("response_id"))]
    stored = responses.find_by_id(connection, course.id, ids)
    ledger = Ledger(course.stamp, stored)
    results: dict[int, Receipt | ConflictError] = {}
    for place, post in posts.items():
        try:
            results[place] = ledger.enter(post)
        except ConflictError as error:
            results[place] = error
    if ledger.rows:
        _write(connection, course, ledger, [row for row in stored.values() if row.stamp in ledger.rows])
    elif created:
        courses.discard_new(connection, course)
    return results


def _write(connection: Connection, course: CourseRow, ledger: Ledger, replaced: list[ResponseRow]) -> None:
    rows = ledger.rows.values()
    course, numbers, _ = note_questions(connection, course, ledger.skills)
    keys, newcomers = students.enrol(connection, course.id, (row.student_id for row in rows))
    responses.put(connection, course.id, rows, keys, numbers, replace=bool(replaced))
    regraded = {row.student_id: keys[row.student_id] for row in replaced}
    students.mark_rewritten(connection, course.id, regraded, ledger.stamp)

    right: Counter[int] = Counter()
    total: Counter[int] = Counter()
    for sign, some in ((1, rows), (-1, replaced)):
        for row in some:
            total[numbers[row.question_id]] += sign
            right[numbers[row.question_id]] += sign * course.counts_as_correct(row.verdict, row.score)
    catalogue.add_counts(connection, course.id, right, total)
    course = course._replace(
        stamp=ledger.stamp,
        responses=course.responses + total.total(),
        correct_responses=course.correct_responses + right.total(),
        students=course.students + newcomers,
    )
    courses.save_counters(connection, course)
