"""Storing responses. Posts that arrive together share one commit, and each still succeeds or fails whole."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from knowtrace import metrics
from knowtrace.batching import Batcher
from knowtrace.errors import ConflictError
from knowtrace.ingest.corrections import recount, void
from knowtrace.ingest.duplicates import Fate
from knowtrace.ingest.ledger import Entry, Known, Ledger, Post
from knowtrace.ingest.questions import note_questions
from knowtrace.inputs import MOST_PER_REQUEST, ResponseIn
from knowtrace.replies import Receipt
from knowtrace.sharing import Sender
from knowtrace.store import (
    Connection,
    Database,
    aliases,
    audit,
    courses,
    effects,
    erasures,
    responses,
    statements,
    students,
)
from knowtrace.store.aliases import AliasRow
from knowtrace.store.courses import CourseRow
from knowtrace.store.effects import Effect
from knowtrace.store.responses import ResponseRow, mark_of

_MOST_AUDITED_NUMBERS = 100


class Ingest:
    def __init__(self, database: Database) -> None:
        self._commits: Batcher[Post, Entry] = Batcher(
            lambda posts: commit(database, posts), most_at_once=MOST_PER_REQUEST, most_waiting=32 * MOST_PER_REQUEST
        )

    async def post(self, post: Post, sender: Sender) -> Entry:
        return await self._commits.submit(post, max(1, len(post.responses)), sender)


def receipt(post: Post, entry: Entry) -> Receipt:
    """What the sender is told. One that may only append is told the same whatever the course holds."""
    if post.append_only:
        return Receipt(accepted=len(post.responses), duplicates=0)
    return _receipt(entry.fates, with_updated=post.on_conflict in ("replace", "force"))


def _receipt(fates: list[Fate], *, with_updated: bool) -> Receipt:
    accepted, updated, erased = fates.count(Fate.NEW), fates.count(Fate.REGRADE), fates.count(Fate.ERASED)
    counts = Receipt(accepted=accepted, duplicates=len(fates) - accepted - updated - erased)
    if with_updated:
        counts["updated"] = updated
    if erased:
        counts["erased"] = erased
    return counts


def commit(database: Database, posts: Sequence[Post]) -> list[Entry | ConflictError]:
    by_course: dict[str, dict[int, Post]] = {}
    for place, post in enumerate(posts):
        by_course.setdefault(post.course, {})[place] = post
    results: dict[int, Entry | ConflictError] = {}
    with database.write() as connection:
        for name in sorted(by_course):  # one order for all servers, so that their locks cannot form a ring
            results |= _store(connection, name, by_course[name])
    fates = [fate for result in results.values() if isinstance(result, Entry) for fate in result.fates]
    for name, total in _receipt(fates, with_updated=True).items():
        if isinstance(total, int) and total:
            metrics.RESPONSES.labels(name).inc(total)
    return [results[place] for place in range(len(posts))]


def _store(connection: Connection, course_name: str, posts: dict[int, Post]) -> dict[int, Entry | ConflictError]:
    course, created = courses.lock_or_create(connection, course_name)
    known = _look_up(connection, course, list(posts.values()))
    ledger = Ledger(course.stamp, course.pass_score, known)
    results: dict[int, Entry | ConflictError] = {}
    entered: list[tuple[Post, Entry]] = []
    for place, post in posts.items():
        try:
            results[place] = entry = ledger.enter(post)
        except ConflictError as error:
            results[place] = error
        else:
            entered.append((post, entry))
    before = course
    if ledger.rows:
        replaced = {row.stamp: row for row in chain(known.by_id, known.imported) if row.stamp in ledger.rows}
        course = _write(connection, course, ledger, list(replaced.values()))
    effects.forget(connection, course, Effect.MARK, list(map(str, ledger.confirmed)))
    for post, entry in entered:
        if entry.regraded:
            _audit(connection, course, post, "regrade_responses", entry.regraded)
        if post.statements:
            course = _finish_statements(connection, course, post, entry)
    if course != before:
        courses.save_counters(connection, course)
    elif created and not any(post.statements and post.statements.counts for post, _ in entered):
        courses.discard_new(connection, course)
    return results


def _look_up(connection: Connection, course: CourseRow, posts: Sequence[Post]) -> Known:
    given = [response for post in posts for response in post.responses]
    student_aliases = aliases.find(connection, course, "student", (each["student_id"] for each in given))
    question_aliases = aliases.find(connection, course, "question", (each["question_id"] for each in given))
    ids = {response_id for each in given if (response_id := each.get("response_id"))}
    statement_ids: list[str] = []
    for post in posts:
        if post.statements:
            statement_ids += [each.get("response_id") or "" for each in post.responses]
            ids.update(post.statements.regradable.values())
    early = (
        each["student_id"] for each in given if (at := each.get("answered_at")) is not None and at <= course.erased_at
    )
    return Known(
        by_id=responses.named(connection, course.id, "response_id", ids),
        imported=_imported_around(connection, course, given, student_aliases),
        student_aliases=student_aliases,
        question_aliases=question_aliases,
        erased=erasures.erased_at(connection, course, chain(early, map(erasures.response_name, ids))),
        voided=statements.voided_among(connection, course.id, statement_ids),
    )


def _imported_around(
    connection: Connection, course: CourseRow, given: Sequence[ResponseIn], student_aliases: dict[str, AliasRow]
) -> list[ResponseRow]:
    """The imported responses that these may repeat. Live posts are later than all of them, and cost no query."""
    late = [
        (each["student_id"], at)
        for each in (given if course.imported_until >= 0 else ())
        if (at := each.get("answered_at")) is not None and at < int(course.imported_until) + 1
    ]
    if not late:
        return []
    names = {student_aliases[name].main if name in student_aliases else name for name, _ in late}
    keys = students.keys_of(connection, course.id, names).values()
    times = [at for _, at in late]
    return responses.imported_around(connection, course.id, keys, min(times), max(times))


def _write(connection: Connection, course: CourseRow, ledger: Ledger, replaced: list[ResponseRow]) -> CourseRow:
    rows = list(ledger.rows.values())
    course, numbers, _ = note_questions(connection, course, ledger.mentions)
    keys, newcomers = students.enrol(connection, course, [row.student_id for row in rows])
    responses.put(connection, course.id, rows, keys, numbers, replace=bool(replaced))
    course = course._replace(stamp=ledger.stamp, students=course.students + newcomers)
    students.mark_rewritten(connection, course, {keys[row.student_id] for row in replaced})
    gone, come = (
        [
            (numbers[row.question_id], course.counts_as_correct(row.verdict, row.score))
            for row in some
            if mark_of(row) is not None
        ]
        for some in (replaced, rows)
    )
    return recount(connection, course, gone, come)


def _finish_statements(connection: Connection, course: CourseRow, post: Post, entry: Entry) -> CourseRow:
    """Carry out a batch's voids, and count its statements."""
    assert post.statements
    counts = Counter(post.statements.counts)
    counts["answer"] -= len(entry.conflicts)
    counts["its id is stored with other content"] += len(entry.conflicts)
    if post.statements.voids:
        course, deleted, out_of_reach = void(connection, course, post.statements.voids)
        counts["voiding"] -= out_of_reach
        counts["what it voids did not come as a statement"] += out_of_reach
        _audit(connection, course, post, "void_statements", deleted, statements=len(post.statements.voids))
    statements.add_counts(connection, course.id, +counts)
    return course


def _audit(
    connection: Connection, course: CourseRow, post: Post, action: str, stamps: Sequence[int], **more: int
) -> None:
    numbers = list(stamps[:_MOST_AUDITED_NUMBERS])
    audit.record(connection, post.actor, action, course.name, responses=len(stamps), numbers=numbers, **more)
