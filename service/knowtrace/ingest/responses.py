"""Storing responses. Posts that arrive together share one commit, and each still succeeds or fails whole."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import cast

from knowtrace import metrics
from knowtrace.batching import Batcher
from knowtrace.errors import ConflictError
from knowtrace.ingest.corrections import adopt, recount, void
from knowtrace.ingest.ledger import Ledger, Post
from knowtrace.ingest.questions import note_questions
from knowtrace.inputs import MOST_PER_REQUEST
from knowtrace.replies import Receipt
from knowtrace.store import Connection, Database, aliases, courses, erasures, imports, responses, students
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
    totals: Counter[str] = Counter()
    for result in results.values():
        for fate, count in result.items() if isinstance(result, dict) else ():
            totals[fate] += cast(int, count)
    for fate, count in (+totals).items():
        metrics.RESPONSES.labels(fate).inc(count)
    return [results[place] for place in range(len(posts))]


def _store(connection: Connection, course_name: str, posts: dict[int, Post]) -> dict[int, Receipt | ConflictError]:
    course, created = courses.lock_or_create(connection, course_name)
    given = [response for post in posts.values() for response in post.responses]
    people = aliases.resolve(connection, course, "student", (response["student_id"] for response in given))
    questions = aliases.resolve(connection, course, "question", (response["question_id"] for response in given))
    by_id = {name: response for response in given if (name := response.get("response_id"))}
    old = (
        each["student_id"] for each in given if (at := each.get("answered_at")) is not None and at <= course.erased_at
    )
    erased = erasures.erased_at(connection, course, chain(old, map(erasures.response_name, by_id)))
    stored = responses.named(connection, course.id, "response_id", by_id)
    if course.imported_until >= 0:
        known = {row.response_id for row in stored}
        unknown = [response for name, response in by_id.items() if name not in known]
        stored += responses.named(connection, course.id, "stamp", adopt(connection, course, unknown, people, questions))
    ledger = Ledger(course.stamp, stored, people, questions, erased)
    results: dict[int, Receipt | ConflictError] = {}
    voids: list[str] = []
    statements: Counter[str] = Counter()
    for place, post in posts.items():
        try:
            results[place] = ledger.enter(post)
        except ConflictError as error:
            results[place] = error
        else:
            voids += post.voids
            if post.statements:
                statements.update(post.statements)
    if ledger.rows:
        course = _write(connection, course, ledger, [row for row in stored if row.stamp in ledger.rows])
    if ledger.rows or voids:
        courses.save_counters(connection, void(connection, course, voids) if voids else course)
    if statements:
        imports.count_statements(connection, course.id, statements)
    elif created and not ledger.rows:
        courses.discard_new(connection, course)
    return results


def _write(connection: Connection, course: CourseRow, ledger: Ledger, replaced: list[ResponseRow]) -> CourseRow:
    rows = list(ledger.rows.values())
    course, numbers, *_ = note_questions(connection, course, ledger.mentions)
    keys, newcomers = students.enrol(connection, course, [row.student_id for row in rows])
    responses.put(connection, course.id, rows, keys, numbers, replace=bool(replaced))
    course = course._replace(stamp=ledger.stamp, students=course.students + newcomers)
    students.mark_rewritten(connection, course, {keys[row.student_id] for row in replaced})
    gone, come = (
        [(numbers[row.question_id], course.counts_as_correct(row.verdict, row.score)) for row in some]
        for some in (replaced, rows)
    )
    return recount(connection, course, gone, come)
