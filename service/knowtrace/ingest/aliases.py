"""Declaring that several ids are one student, or one question. Their histories merge for good."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from knowtrace.errors import ConflictError, InvalidError, NotFoundError, shown
from knowtrace.fields import DAY_S
from knowtrace.ingest.corrections import amend, with_mark
from knowtrace.ingest.questions import absorb_questions
from knowtrace.inputs import AliasesIn
from knowtrace.replies import Alias, AliasPage, AliasReceipt
from knowtrace.store import Connection, Database, aliases, catalogue, courses, jobs, responses, students
from knowtrace.store.aliases import Kind
from knowtrace.store.courses import CourseRow
from knowtrace.store.responses import Marked, mark_of


def put_aliases(database: Database, course_name: str, wish: AliasesIn) -> AliasReceipt:
    wishes: dict[Kind, list[tuple[str, Sequence[str]]]] = {
        "student": [(each["student_id"], each["aliases"]) for each in wish.get("students") or ()],
        "question": [(each["question_id"], each["aliases"]) for each in wish.get("questions") or ()],
    }
    tally: Counter[str] = Counter()
    with database.write() as connection:
        course, _ = courses.lock_or_create(connection, course_name)
        if job := jobs.unfinished_transfer(connection, course):
            raise ConflictError(
                f"Job {job} is importing into the course, or deleting from it. Send this again when it has ended."
            )
        for kind, some in wishes.items():
            course, _ = declare(connection, course, kind, some, tally)
        courses.save_counters(connection, course)
    return AliasReceipt(
        created=tally["created"], unchanged=tally["unchanged"], moved=tally["moved"], duplicates=tally["duplicates"]
    )


def declare(
    connection: Connection,
    course: CourseRow,
    kind: Kind,
    wishes: Sequence[tuple[str, Sequence[str]]],
    tally: Counter[str],
) -> tuple[CourseRow, list[str]]:
    """Each wish is a main id and its aliases. Returns the course, which the caller saves, and the new aliases."""
    known = aliases.resolve(connection, course, kind, [name for main, others in wishes for name in (main, *others)])
    new: dict[str, str] = {}

    def main_of(name: str) -> str:
        name = known.get(name, name)
        while name in new:
            name = new[name]
        return name

    for main, alias in ((main, alias) for main, others in wishes for alias in others):
        if main_of(alias) == main_of(main):
            tally["unchanged"] += 1
        elif main_of(alias) != alias:  # two children who share an address by mistake must not become one
            raise ConflictError(
                f"{shown(alias)} is an alias of {shown(main_of(alias))} already. If that is the same {kind} as "
                f"{shown(main)}, name it as the alias; if not, delete the alias first. Nothing was changed."
            )
        else:
            new[alias] = main_of(main)
    if not new:
        return course, []
    mains = {alias: main_of(alias) for alias in new}
    inherited = aliases.leading_to(connection, course, kind, mains)
    aliases.put(connection, course.id, kind, mains | {each: mains[old] for old in inherited for each in inherited[old]})
    tally["created"] += len(mains)
    course = _with_news(course._replace(aliases=course.aliases + len(mains)), kind)
    return (_merge_students if kind == "student" else _merge_questions)(connection, course, mains, tally), list(mains)


def _with_news(course: CourseRow, kind: Kind) -> CourseRow:
    """So that servers look again at what they have cached."""
    return course.with_catalogue_reset() if kind == "question" else course.with_other_stamp()


def _pairs(keys: Mapping[str, int], mains: Mapping[str, str]) -> tuple[dict[int, str], dict[int, int]]:
    """The rows that only take their main id as their name, and those that go into another."""
    keys, renamed, merged = dict(keys), {}, {}
    for alias, main in mains.items():
        if alias in keys and main in keys:
            merged[keys[alias]] = keys[main]
        elif alias in keys:
            renamed[keys[alias]], keys[main] = main, keys[alias]
    return renamed, merged


def _merge_students(connection: Connection, course: CourseRow, mains: dict[str, str], tally: Counter[str]) -> CourseRow:
    names = [*mains, *mains.values()]
    keys, groups = students.keys_of(connection, course.id, names), students.groups_of(connection, course.id, names)
    renamed, merged = _pairs(keys, mains)
    students.rename(connection, course, renamed)
    united: dict[str, list[int]] = {}
    for alias in mains.keys() & keys.keys():
        main = mains[alias]
        united[main] = sorted({*united.get(main, groups.get(main, ())), *groups[alias]})
    rows = responses.marked(connection, course.id, "student", {*merged, *merged.values()})
    course = _move(
        connection, course, rows, lambda row: row._replace(student=merged.get(row.student, row.student)), tally
    )
    students.delete(connection, merged)
    students.set_groups(connection, course.id, students.keys_of(connection, course.id, united), united)
    return course._replace(students=course.students - len(merged))


def _merge_questions(
    connection: Connection, course: CourseRow, mains: dict[str, str], tally: Counter[str]
) -> CourseRow:
    stored = catalogue.find_questions(connection, course.id, [*mains, *mains.values()])
    renamed, merged = _pairs({name: row.number for name, row in stored.items()}, mains)
    if merged:
        rows = responses.marked_on(connection, course.id, {*merged, *merged.values()})
        course = _move(
            connection, course, rows, lambda row: row._replace(question=merged.get(row.question, row.question)), tally
        )
    return absorb_questions(connection, course, stored.values(), renamed, merged)


def _move(
    connection: Connection,
    course: CourseRow,
    rows: Iterable[Marked],
    moved: Callable[[Marked], Marked],
    tally: Counter[str],
) -> CourseRow:
    """A response that came under both ids is kept once, as an import would have kept it."""

    def occasion(row: Marked) -> object:
        exact = row.answered_at is not None and row.answered_at % DAY_S and mark_of(row) is not None
        correct = course.counts_as_correct(row.verdict, row.score)
        return (row.student, row.question, int(row.answered_at or 0), correct) if exact else row.stamp

    pairs = [(row, moved(row)) for row in rows]
    kept = Counter(occasion(old) for old, new in pairs if old == new)
    seen: Counter[object] = Counter()
    changes = []
    for old, new in (pair for pair in pairs if pair[0] != pair[1]):
        seen[occasion(old)] += 1
        repeated = seen[occasion(old)] <= kept[occasion(new)]
        kept[occasion(new)] += not repeated
        changes.append((old, with_mark(new, None, None) if repeated else new))
        tally.update(moved=mark_of(old) is not None, duplicates=repeated)
    return amend(connection, course, [old for old, _ in changes], [new for _, new in changes])


def withdraw(connection: Connection, course: CourseRow, kind: Kind, names: Sequence[str]) -> CourseRow:
    """From now on the ids stand for themselves. What was stored under them stays where it is."""
    return _with_news(
        course._replace(aliases=course.aliases - aliases.delete(connection, course.id, kind, names)), kind
    )


def delete_alias(database: Database, course_name: str, student_id: str | None, question_id: str | None) -> Alias:
    if (student_id is None) == (question_id is None):
        raise InvalidError("Give the alias as either student_id or question_id.")
    kind: Kind = "question" if student_id is None else "student"
    name = student_id or question_id or ""
    with database.write() as connection:
        course = courses.get(connection, course_name, lock=True)
        if (main := aliases.main_of(connection, course, kind, name)) == name:
            raise NotFoundError(f"{shown(name)} is not an alias of a {kind}.")
        courses.save_counters(connection, withdraw(connection, course, kind, [name]))
    return Alias(of=kind, id=main, alias=name)


def list_aliases(database: Database, course_name: str, kind: Kind, cursor: str, limit: int) -> AliasPage:
    with database.read() as connection:
        found = aliases.page(connection, courses.get(connection, course_name).id, kind, cursor, limit + 1)
    listed = [Alias(of=kind, id=main, alias=alias) for alias, main in found.items()]
    return AliasPage(aliases=listed[:limit], next=listed[limit]["alias"] if len(listed) > limit else None)
