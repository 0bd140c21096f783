"""The values that imports have changed, so that an undo can restore them.

An undo takes back only what no other source has given. So there are three rules:

1. An import notes each value that it changes, and each that it repeats from an earlier import.
2. A value that a request gives is no longer any import's to restore, and the notes about it go.
3. Where a later import has a note about the same value, an undo leaves the value, and hands its own note on.
"""

from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple, NotRequired, TypedDict

import sqlalchemy as sa

from knowtrace.store.bulk import COURSE, WANTED, as_json, put_rows, wanted
from knowtrace.store.courses import CourseRow
from knowtrace.store.schema import import_effects


class Effect(StrEnum):
    """What a note is about."""

    MARK = "mark"
    """The subject is a response's stamp."""
    GROUPS = "groups"
    """The subject is the id, main or alias, under which a student's groups were given."""
    TITLE = "title"
    """The subject is a skill's id."""
    ADDED_SKILL = "added skill"
    """The subject is the numbers of a question and a skill, with a space between them."""
    STATED_SKILLS = "stated skills"
    """The subject of this and the next three is a question's number."""
    PATH = "path"
    RETIRED = "retired"
    QUESTION_OWNER = "question owner"
    STUDENT_ALIAS = "student alias"
    """The subject of this and the next is the alias."""
    QUESTION_ALIAS = "question alias"


class Change(TypedDict):
    before: NotRequired[Any]
    """It is missing where the import only repeated the value."""
    after: Any


class Note(NamedTuple):
    subject: str
    import_id: int
    change: Change


_OF_KIND = sa.and_(import_effects.c.course_id == COURSE, import_effects.c.kind == sa.bindparam("effect"))
_NOTES = sa.select(*import_effects.c[Note._fields])
_ABOUT = _NOTES.select_from(
    WANTED.outerjoin(import_effects, sa.and_(_OF_KIND, import_effects.c.subject == WANTED.c.key))
)
_DELETE = import_effects.delete().where(_OF_KIND, import_effects.c.subject.in_(sa.select(WANTED.c.key)))


def record(
    connection: sa.Connection, course: CourseRow, import_id: int | None, effect: Effect, given: Mapping[str, Change]
) -> CourseRow:
    """Apply the first two rules to the values that an import, or else a request, has given. The caller saves the
    course."""
    if import_id is None:
        forget(connection, course, effect, given)
        return course
    noted = _about(connection, course, effect, given)
    own = {note.subject: note.change for note in noted if note.import_id == import_id}  # from before an interruption
    known = {note.subject for note in noted}
    notes = [
        Note(subject, import_id, change | own.get(subject, change) | {"after": change["after"]})
        for subject, change in given.items()
        if "before" in change or subject in known
    ]
    _put(connection, course, effect, notes)
    return course._replace(has_effects=True) if notes else course


def change(before: Any, after: Any) -> Change:
    """Describe a value that a source has given, whether that changed it or not."""
    return Change(after=after) if before == after else Change(before=before, after=after)


def forget(connection: sa.Connection, course: CourseRow, effect: Effect, subjects: Collection[str]) -> None:
    if course.has_effects and subjects:
        connection.execute(_DELETE, {"course": course.id, "effect": effect, "wanted": wanted(subjects)})


def take(
    connection: sa.Connection, course: CourseRow, import_id: int, effect: Effect, limit: int
) -> dict[str, Change] | None:
    """Remove some of an import's notes, and return the changes that are to be reversed now. None if there are no
    more."""
    own = sa.and_(import_effects.c.import_id == import_id, import_effects.c.kind == effect)
    changes = {row.subject: row.change for row in connection.execute(_NOTES.where(own).limit(limit))}
    if not changes:
        return None
    deletion = _DELETE.where(import_effects.c.import_id == import_id)
    connection.execute(deletion, {"course": course.id, "effect": effect, "wanted": wanted(changes)})
    changes = {subject: each for subject, each in changes.items() if "before" in each}
    later = [note for note in _about(connection, course, effect, changes) if note.import_id > import_id]
    heirs = []
    for note in sorted(later, key=lambda note: note.import_id):
        if note.subject in changes:
            handed = changes.pop(note.subject)
            heirs.append(note._replace(change=Change(before=handed["before"], after=note.change["after"])))
    _put(connection, course, effect, heirs)
    return changes


def _about(connection: sa.Connection, course: CourseRow, effect: Effect, subjects: Collection[str]) -> list[Note]:
    if not (course.has_effects and subjects):
        return []
    rows = connection.execute(_ABOUT, {"course": course.id, "effect": effect, "wanted": wanted(subjects)}).all()
    return [Note(*row) for row in rows if row.subject is not None]


def _put(connection: sa.Connection, course: CourseRow, effect: Effect, notes: Iterable[Note]) -> None:
    rows = [(course.id, effect.value, note.subject, note.import_id, as_json(note.change)) for note in notes]
    put_rows(connection, import_effects, ("course_id", "kind", *Note._fields), rows, replace=("change",))
