"""Declaring that several ids are one student, or one question, and taking that back."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from knowtrace.errors import ConflictError, InvalidError, NotFoundError, shown
from knowtrace.ingest import merging
from knowtrace.ingest.merging import Joining, Leaving, Merge
from knowtrace.ingest.students import still_erased
from knowtrace.inputs import AliasesIn
from knowtrace.replies import Alias, AliasPage, AliasReceipt, MergedAlias, RemovedAlias
from knowtrace.store import Connection, Database, aliases, courses, effects, jobs
from knowtrace.store.aliases import AliasRow, Kind
from knowtrace.store.courses import CourseRow
from knowtrace.store.effects import Effect

type Wishes = Sequence[tuple[str, Sequence[str]]]
"""Main ids, each with its aliases."""

EFFECTS: dict[Kind, Effect] = {"student": Effect.STUDENT_ALIAS, "question": Effect.QUESTION_ALIAS}


class Declared(NamedTuple):
    course: CourseRow
    """With its counters moved on. The caller saves them."""
    receipt: AliasReceipt
    merged: list[MergedAlias]
    """The new aliases that were students or questions of their own."""


def put_aliases(database: Database, course_name: str, wish: AliasesIn) -> AliasReceipt:
    of_students = [(each["student_id"], each["aliases"]) for each in wish.get("students") or ()]
    of_questions = [(each["question_id"], each["aliases"]) for each in wish.get("questions") or ()]
    with database.write() as connection:
        course, _ = courses.lock_or_create(connection, course_name)
        _require_no_transfer(connection, course)
        course, receipt, _ = declare(connection, course, "student", of_students)
        course, more, _ = declare(connection, course, "question", of_questions)
        courses.save_counters(connection, course)
    for name in ("created", "unchanged", "moved", "duplicates"):
        receipt[name] += more[name]
    return receipt


def _require_no_transfer(connection: Connection, course: CourseRow) -> None:
    if job := jobs.unfinished_transfer(connection, course):
        raise ConflictError(
            f"Job {job} is importing into the course, or deleting from it. Send this again when it has ended."
        )


def declare(
    connection: Connection, course: CourseRow, kind: Kind, wishes: Wishes, import_id: int | None = None
) -> Declared:
    """Declare aliases and merge their histories. Erased students are left out. `import_id` is None for a request."""
    receipt = AliasReceipt(created=0, unchanged=0, moved=0, duplicates=0)
    names = [name for main, others in wishes for name in (main, *others)]
    if kind == "student" and (erased := still_erased(connection, course, names)):
        allowed = [(main, others) for main, others in wishes if erased.isdisjoint((main, *others))]
        receipt["erased"] = len(wishes) - len(allowed)
        wishes = allowed
    new = _new_aliases(kind, wishes, aliases.resolve(connection, course, kind, names), course.last_alias)
    listed = [alias for _, others in wishes for alias in others]
    receipt["created"], receipt["unchanged"] = len(new), len(listed) - len(new)
    given = {alias: effects.change(alias not in new, True) for alias in listed}
    course = effects.record(connection, course, import_id, EFFECTS[kind], given)
    if not new:
        return Declared(course, receipt, [])

    inherited = aliases.find(connection, course, kind, new, by="main").values()
    carried = {
        main: _as_merges(aliases.merges(connection, course.id, kind, main)) for main in {row.main for row in inherited}
    }
    joining = [Joining(row, carried.get(name, {})) for name, row in new.items()]
    course = course._replace(aliases=course.aliases + len(new), last_alias=course.last_alias + len(new))
    merge = merging.merge_students if kind == "student" else merging.merge_questions
    course, merges = merge(connection, _with_news(course, kind), joining)
    rows = [*new.values(), *(row._replace(main=new[row.main].main) for row in inherited)]
    aliases.put(connection, course.id, kind, rows, {name: each.as_json() for name, each in merges.items()})
    receipt["moved"] = sum(each.responses for each in merges.values() if not each.renamed)
    receipt["duplicates"] = sum(len(each.repeated) for each in merges.values())
    merged = [
        MergedAlias(of=kind, id=new[name].main, alias=name, responses=each.responses)
        for name, each in merges.items()
        if each.existed
    ]
    return Declared(course, receipt, merged)


def _new_aliases(kind: Kind, wishes: Wishes, known: Mapping[str, str], last_number: int) -> dict[str, AliasRow]:
    """The rows for the aliases that are not `known` yet, each leading straight to its main id."""
    declared_for: dict[str, str] = {}
    leads_to: dict[str, str] = {}

    def main_of(name: str) -> str:
        name = known.get(name, name)
        while name in leads_to:
            name = leads_to[name]
        return name

    for main, others in wishes:
        for alias in others:
            if main_of(alias) == main_of(main):
                continue
            if main_of(alias) != alias:  # two children who share an address by mistake must not become one
                raise ConflictError(
                    f"{shown(alias)} is an alias of {shown(main_of(alias))} already. If that is the same {kind} as "
                    f"{shown(main)}, name it as the alias; if not, delete the alias first. Nothing was changed."
                )
            declared_for[alias], leads_to[alias] = main, main_of(main)
    numbered = enumerate(declared_for.items(), last_number + 1)
    return {alias: AliasRow(alias, main_of(alias), number, main) for number, (alias, main) in numbered}


def _as_merges(stored: Mapping[int, Any]) -> dict[int, Merge]:
    """Nothing is known of the merge of an alias from release 0.1.0."""
    return {number: Merge(**(each or {})) for number, each in stored.items()}


def _with_news(course: CourseRow, kind: Kind) -> CourseRow:
    """So that servers look again at what they have cached."""
    return course.with_catalogue_reset() if kind == "question" else course.with_other_stamp()


def withdraw(connection: Connection, course: CourseRow, kind: Kind, names: Collection[str]) -> CourseRow:
    """From now on the ids stand for themselves. What was stored under them stays where it is."""
    effects.forget(connection, course, EFFECTS[kind], names)
    deleted = aliases.delete(connection, course.id, kind, names)
    return _with_news(course._replace(aliases=course.aliases - deleted), kind)


def remove(
    connection: Connection, course: CourseRow, kind: Kind, alias: AliasRow, *, split: bool
) -> tuple[CourseRow, int]:
    """Remove one alias. With `split`, it takes along its history and the aliases that were declared for it, unless
    release 0.1.0 merged it. Also returns how many responses it took."""
    siblings = aliases.find(connection, course, kind, [alias.main], by="main").values()
    stored = aliases.merges(connection, course.id, kind, alias.main)
    course = withdraw(connection, course, kind, [alias.name])
    if not (split and stored[alias.number]):
        children = [row for row in siblings if row.declared_for == alias.name]
        aliases.put(connection, course.id, kind, [row._replace(declared_for=alias.declared_for) for row in children])
        return course, 0
    family = [alias]
    for member in family:  # it grows as the loop finds children
        family += [row for row in siblings if row.declared_for == member.name]
    aliases.put(connection, course.id, kind, [row._replace(main=alias.name) for row in family[1:]])
    merges = _as_merges(stored)
    onward = [merges[row.number] for row in _ancestors(alias, siblings) if row.number > alias.number]
    leaving = Leaving(alias, {row.number for row in family}, onward, merges)
    take_back = merging.split_student if kind == "student" else merging.split_question
    course, count = take_back(connection, course, leaving)
    for row in siblings:
        if stored[row.number] not in (None, merges[row.number].as_json()):
            aliases.set_merge(connection, course.id, kind, row.name, merges[row.number].as_json())
    return course, count


def _ancestors(alias: AliasRow, siblings: Collection[AliasRow]) -> Iterator[AliasRow]:
    """The alias for which this one was declared, if it is one, and so on up to the main id."""
    by_name = {row.name: row for row in siblings}
    while parent := by_name.get(alias.declared_for):
        yield (alias := parent)


def delete_alias(
    database: Database, course_name: str, student_id: str | None, question_id: str | None, *, undo: bool
) -> RemovedAlias:
    if (student_id is None) == (question_id is None):
        raise InvalidError("Give the alias as either student_id or question_id.")
    kind: Kind = "question" if student_id is None else "student"
    name = student_id or question_id or ""
    with database.write() as connection:
        course = courses.get(connection, course_name, lock=True)
        if not (alias := aliases.find(connection, course, kind, [name]).get(name)):
            raise NotFoundError(f"{shown(name)} is not an alias of a {kind}.")
        if undo:
            _require_no_transfer(connection, course)
            if not aliases.merges(connection, course.id, kind, alias.main)[alias.number]:
                raise ConflictError(
                    f"{shown(name)} was merged by release 0.1.0, which kept no record of whose each response was. "
                    "The merge cannot be undone; without undo, the alias can still be removed."
                )
        course, returned = remove(connection, course, kind, alias, split=undo)
        courses.save_counters(connection, course)
    removed = RemovedAlias(of=kind, id=alias.main, alias=name)
    if undo:
        removed["responses"] = returned
    return removed


def list_aliases(database: Database, course_name: str, kind: Kind, cursor: str, limit: int) -> AliasPage:
    with database.read() as connection:
        found = aliases.page(connection, courses.get(connection, course_name).id, kind, cursor, limit + 1)
    listed = [Alias(of=kind, id=main, alias=alias) for alias, main in found.items()]
    return AliasPage(aliases=listed[:limit], next=listed[limit]["alias"] if len(listed) > limit else None)
