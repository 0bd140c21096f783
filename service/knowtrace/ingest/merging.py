"""Merging the history of an alias into its main id, and taking it out again.

Each response that came under an alias, before the merge or since, carries the alias's number. But where the main id
is new, the student or question only takes it as its name, and a range of stamps stands for the alias's responses so
far. That range, and whatever else the merge overwrote, is kept with the alias.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from knowtrace.ingest import group_claims
from knowtrace.ingest.corrections import amend, with_mark
from knowtrace.ingest.duplicates import has_time_of_day, have_same_mark, match_by_occasion
from knowtrace.ingest.questions import save_questions
from knowtrace.ingest.students import remove_if_empty
from knowtrace.store import Connection, catalogue, imports, responses, students
from knowtrace.store.aliases import AliasRow, Kind
from knowtrace.store.catalogue import QuestionRow
from knowtrace.store.courses import CourseRow
from knowtrace.store.responses import Marked, mark_of


@dataclass
class Merge:
    """What the merge of one alias did. It is stored as JSON, under these names."""

    existed: bool = False
    """Whether the alias was a student or a question of its own."""
    own: Any = None
    """For a question, its row as it was."""
    main: Any = None
    """The same for its main id, if that existed."""
    responses: int = 0
    """How many the alias had."""
    repeated: list[list[Any]] = field(default_factory=list)
    """Those that the main id had too, and which were deleted for that: the stamp of each, that of its twin, and its
    verdict, score and first mark."""
    renamed: list[int] | None = None
    """Where only the name changed: the student's key or question's number, and the course's first and last stamp."""

    def as_json(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}


class Joining(NamedTuple):
    """A new alias."""

    row: AliasRow
    carried: Mapping[int, Merge]
    """The aliases that led to it so far, by their numbers."""


class Leaving(NamedTuple):
    """An alias whose merge is undone."""

    row: AliasRow
    numbers: Collection[int]
    """Its own, and those of the aliases that were declared for it."""
    onward: Sequence[Merge]
    """The later merges that carried it from the id for which it was declared to its present main id. What they
    remember of the alias is taken out of them."""
    related: Mapping[int, Merge]
    """All the main id's aliases, this one too, by their numbers."""


def merge_students(
    connection: Connection, course: CourseRow, joining: Sequence[Joining]
) -> tuple[CourseRow, dict[str, Merge]]:
    """Move the responses and groups of some students to others. The caller has raised the stamp, and saves the
    course."""
    names = [name for each in joining for name in (each.row.name, each.row.main)]
    claims = group_claims.load(connection, course, names)
    merges = {row.name: Merge(existed=row.name in claims) for row, _ in joining}
    joining = [each for each in joining if each.row.name in claims]
    keys = students.keys_of(connection, course.id, names)
    counts = responses.count_by_student(connection, [keys[row.name] for row, _ in joining])
    renamed, moving = _rename_or_move(course, joining, keys, counts, merges)
    students.rename(connection, course, renamed)
    rows = responses.marked(connection, course.id, "student", _keys_of(moving, keys))
    course = _move(connection, course, "student", rows, moving, keys, merges)
    united = {row.main: list(claims.get(row.main, ())) for row, _ in joining}
    for row, carried in joining:
        united[row.main] += group_claims.as_alias(claims[row.name], row.number, carried)
    students.delete(connection, [keys[row.name] for row, _ in moving])
    group_claims.save(connection, course, keys, united)
    return course._replace(students=course.students - len(moving)), merges


def merge_questions(
    connection: Connection, course: CourseRow, joining: Sequence[Joining]
) -> tuple[CourseRow, dict[str, Merge]]:
    """Move the responses of some questions to others, which gain their skills and any missing path.

    Where the main id is new, the question only takes it as its name, and models go on knowing it by its number.
    """
    names = [name for each in joining for name in (each.row.name, each.row.main)]
    stored = catalogue.find_questions(connection, course.id, names)
    merges = {row.name: Merge(row.name in stored, stored.get(row.name), stored.get(row.main)) for row, _ in joining}
    joining = [each for each in joining if each.row.name in stored]
    mains: dict[str, QuestionRow] = {}
    for row, _ in joining:
        own = stored[row.name]
        main = mains.get(row.main) or stored.get(row.main) or own._replace(name=row.main)
        mains[row.main] = _with_tags_of(main, own)
    numbers = {name: row.number for name, row in stored.items()}
    counts = {number: total for number, (_, total) in catalogue.counts(connection, course.id, numbers.values()).items()}
    _, moving = _rename_or_move(course, joining, numbers, counts, merges)
    rows = responses.marked_on(connection, course.id, _keys_of(moving, numbers)) if moving else []
    course = _move(connection, course, "question", rows, moving, numbers, merges)
    by_number = {row.number: row for row in stored.values()}
    edits = [(by_number[row.number], row) for row in mains.values() if row != by_number[row.number]]
    return save_questions(connection, course, edits, removed=[stored[row.name] for row, _ in moving]), merges


def _with_tags_of(main: QuestionRow, alias: QuestionRow) -> QuestionRow:
    skills = main.skills if main.skills_stated else sorted({*main.skills, *alias.skills})
    return main._replace(skills=skills, path=main.path or alias.path)


def _rename_or_move(
    course: CourseRow,
    joining: Sequence[Joining],
    keys: dict[str, int],
    counts: Mapping[int, int],
    merges: Mapping[str, Merge],
) -> tuple[dict[int, str], list[Joining]]:
    """The new names of those whose main id is new, by their keys, and the others. `keys` gains those main ids."""
    renamed, moving = {}, []
    for each in joining:
        key, merge = keys[each.row.name], merges[each.row.name]
        merge.responses = counts.get(key, 0)
        if each.row.main in keys:
            moving.append(each)
        else:
            renamed[key], keys[each.row.main] = each.row.main, key
            merge.renamed = [key, course.first_stamp, course.stamp]
    return renamed, moving


def _keys_of(joining: Sequence[Joining], keys: Mapping[str, int]) -> set[int]:
    return {keys[name] for row, _ in joining for name in (row.name, row.main)}


def _move(
    connection: Connection,
    course: CourseRow,
    kind: Kind,
    rows: Iterable[Marked],
    joining: Sequence[Joining],
    keys: Mapping[str, int],
    merges: Mapping[str, Merge],
) -> CourseRow:
    """Give each alias's rows to its main id. A response that came under both is kept once."""
    before = {row.stamp: row for row in sorted(rows)}
    histories: dict[int, list[Marked]] = {}
    for row in before.values():
        histories.setdefault(getattr(row, kind), []).append(row)
    changed: dict[int, Marked] = {}
    repeats: dict[int, list[int]] = {}

    def is_repeat(one: Marked, other: Marked) -> bool:
        return has_time_of_day(one) and mark_of(one) is not None and have_same_mark(one, other, course.pass_score)

    for alias, carried in joining:
        merge, main_key = merges[alias.name], keys[alias.main]
        own = histories.pop(keys[alias.name], [])
        moved = {}
        for row in own:
            moved[row.stamp] = _given_to(row, kind, main_key, _came_under(row, kind, carried) or alias.number)
        kept = histories.setdefault(main_key, [])
        for stamp, twin in match_by_occasion(moved, kept, course.pass_score, is_repeat).items():
            row = moved[stamp]
            merge.repeated.append([stamp, twin.stamp, row.verdict, row.score, row.first_mark])
            moved[stamp] = with_mark(row, None, None)
            # The one that is kept now stands for both, so it must outlive the undo of its own import.
            if row.import_id:
                repeats.setdefault(row.import_id, []).append(twin.stamp)
            elif twin.import_id:
                changed[twin.stamp] = twin._replace(import_id=None)
        kept += moved.values()
        changed |= moved
    for import_id, stamps in repeats.items():
        imports.note_repeats(connection, course, import_id, np.array(stamps))
    return amend(connection, course, [before[stamp] for stamp in changed], list(changed.values()))


def _came_under(row: Marked, kind: Kind, aliases: Mapping[int, Merge]) -> int | None:
    """The number of the one among these aliases under which the response came, if any."""
    number = row.student_alias if kind == "student" else row.question_alias
    if number in aliases:
        return number
    for number in sorted(aliases):  # after several changes of name, the first is the one that it came under
        match aliases[number].renamed:
            case [key, first, last] if key == getattr(row, kind) and first < row.stamp <= last:
                return number
    return None


def _given_to(row: Marked, kind: Kind, key: int, alias: int | None) -> Marked:
    if kind == "student":
        return row._replace(student=key, student_alias=alias)
    return row._replace(question=key, question_alias=alias)


def split_student(connection: Connection, course: CourseRow, leaving: Leaving) -> tuple[CourseRow, int]:
    """Give an alias back its groups and its responses. Also returns how many responses."""
    alias = leaving.row
    claims = group_claims.load(connection, course, [alias.main]).get(alias.main)
    if claims is None:
        return course, 0
    keys, created = students.enrol(connection, course, [alias.main, alias.name])
    course = course.with_other_stamp()._replace(students=course.students + created)
    rows = responses.marked(connection, course.id, "student", [keys[alias.main]])
    course, count = _move_back(connection, course, "student", rows, leaving, keys[alias.name])
    staying, parting = group_claims.parted(claims, alias.number, leaving.numbers)
    group_claims.save(connection, course, keys, {alias.main: staying, alias.name: parting})
    return remove_if_empty(connection, course, keys.values()), count


def split_question(connection: Connection, course: CourseRow, leaving: Leaving) -> tuple[CourseRow, int]:
    """Give an alias back its place in the catalogue and its responses. Also returns how many responses."""
    alias, merge, onward = leaving.row, leaving.related[leaving.row.number], leaving.onward
    main = catalogue.find_questions(connection, course.id, [alias.main]).get(alias.main)
    if main is None:
        return course, 0
    rows = responses.marked_on(connection, course.id, [main.number])
    theirs = [row for row in rows if _came_under(row, "question", leaving.related) in leaving.numbers]
    family = [QuestionRow(*each) for number in sorted(leaving.numbers) if (each := leaving.related[number].own)]
    if not (family or theirs):
        return course, 0
    own = QuestionRow(*merge.own) if merge.own else QuestionRow(course.next_question, alias.name, [], False, [], False)
    for member in family:
        own = _with_tags_of(own, member)

    others = [QuestionRow(*merge.main)] if merge.main else []
    for later in onward:
        if later.own:
            later.own = _without(QuestionRow(*later.own), own, others) if others else None
        others += [QuestionRow(*later.main)] if later.main else []
    if own.number == main.number and len(theirs) == len(rows):  # it was only renamed
        course = save_questions(connection, course, [(main, main._replace(name=alias.name))])
    else:
        if catalogue.questions_by_number(connection, course.id, [own.number]):
            own = own._replace(number=course.next_question)
        edits = [(main, _without(main, own, others))] if others else []
        course = save_questions(connection, course, edits, created=[own])
    return _move_back(connection, course, "question", rows, leaving, own.number)


def _without(merged: QuestionRow, alias: QuestionRow, others: Sequence[QuestionRow]) -> QuestionRow:
    """A merged question without the skills and the path that only the alias, and none of the others, brought."""
    brought = set() if merged.skills_stated else {*alias.skills}.difference(*(other.skills for other in others))
    path = [] if merged.path == alias.path and not any(other.path for other in others) else merged.path
    return merged._replace(skills=[skill for skill in merged.skills if skill not in brought], path=path)


def _move_back(
    connection: Connection, course: CourseRow, kind: Kind, rows: Sequence[Marked], leaving: Leaving, key: int
) -> tuple[CourseRow, int]:
    """Of the main id's rows, give the alias its own. A repeat that is parted from its twin counts again."""
    before = {row.stamp: row for row in rows}
    moved = {}
    for row in rows:
        if (came_under := _came_under(row, kind, leaving.related)) in leaving.numbers:
            moved[row.stamp] = _given_to(row, kind, key, None if came_under == leaving.row.number else came_under)
    changed = dict(moved)
    for merge in leaving.related.values():
        parted = [each for each in merge.repeated if (each[0] in moved) != (each[1] in moved)]
        merge.repeated = [each for each in merge.repeated if (each[0] in moved) == (each[1] in moved)]
        for stamp, _, verdict, score, first_mark in parted:
            if repeat := changed.get(stamp) or before.get(stamp):
                changed[stamp] = repeat._replace(verdict=verdict, score=score, first_mark=first_mark)
    count = sum(mark_of(changed[stamp]) is not None for stamp in moved)
    return amend(connection, course, [before[stamp] for stamp in changed], list(changed.values())), count
