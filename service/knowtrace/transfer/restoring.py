"""Restoring the values that an import has changed. One that has changed again since then stays as it is.

Each restorer takes the changes by their subjects, as `store.effects` keeps them, and returns how many it reversed.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from knowtrace.ingest import aliases as merges
from knowtrace.ingest import group_claims
from knowtrace.ingest.corrections import amend
from knowtrace.ingest.group_claims import Claim
from knowtrace.ingest.questions import save_questions
from knowtrace.ingest.students import remove_if_empty
from knowtrace.store import aliases, catalogue, responses, students
from knowtrace.store.aliases import Kind
from knowtrace.store.catalogue import QuestionRow
from knowtrace.store.effects import Change, Effect
from knowtrace.store.responses import mark_of
from knowtrace.transfer.steps import NAMES_PER_STEP, Step

type Changes = Mapping[str, Change]


def _marks(step: Step, changes: Changes) -> int:
    stored = responses.marked(step.connection, step.course.id, "stamp", changes)
    old = [row for row in stored if mark_of(row) == changes[str(row.stamp)]["after"]]
    new = []
    for row in old:
        verdict, score, first_mark = changes[str(row.stamp)]["before"]
        new.append(row._replace(verdict=verdict, score=score, first_mark=first_mark))
    step.course = amend(step.connection, step.course, old, new)
    return len(new)


def _groups(step: Step, changes: Changes) -> int:
    ids = aliases.trace(step.connection, step.course, "student", changes)
    stored = group_claims.load(step.connection, step.course, (main for main, _ in ids.values()))
    restored: dict[str, list[Claim]] = {}
    for name, (main, alias) in ids.items():
        claims = restored.get(main, stored.get(main, []))
        if group_claims.given_under(claims, alias) == changes[name]["after"]:
            restored[main] = group_claims.with_former(claims, alias, changes[name]["before"])
    keys = students.keys_of(step.connection, step.course.id, restored)
    group_claims.save(step.connection, step.course, keys, restored)
    step.course = remove_if_empty(step.connection, step.course, keys.values())
    return len(restored)


def _titles(step: Step, changes: Changes) -> int:
    stored = catalogue.find_skills(step.connection, step.course.id, changes)
    titles = {name: changes[name]["before"] for name, row in stored.items() if row.title == changes[name]["after"]}
    catalogue.set_titles(step.connection, step.course.id, titles)
    return len(titles)


def _edit_questions(edit: Callable[[QuestionRow, str, Change], QuestionRow], step: Step, changes: Changes) -> int:
    numbers = {subject: int(subject.partition(" ")[0]) for subject in changes}
    stored = catalogue.questions_by_number(step.connection, step.course.id, numbers.values())
    edited = dict(stored)
    for subject, number in numbers.items():
        if number in edited:
            edited[number] = edit(edited[number], subject, changes[subject])
    edits = [(stored[number], row) for number, row in edited.items() if row != stored[number]]
    step.course = save_questions(step.connection, step.course, edits)
    return len(edits)


def _without_added_skill(row: QuestionRow, subject: str, change: Change) -> QuestionRow:
    added = int(subject.partition(" ")[2])
    return row if row.skills_stated else row._replace(skills=[skill for skill in row.skills if skill != added])


def _with_former_skills(row: QuestionRow, subject: str, change: Change) -> QuestionRow:
    skills, stated = change["before"]
    is_unchanged = [row.skills, row.skills_stated] == change["after"]
    return row._replace(skills=skills, skills_stated=stated) if is_unchanged else row


def _with_former(field: str, row: QuestionRow, subject: str, change: Change) -> QuestionRow:
    former: dict[str, Any] = {field: change["before"]}
    return row._replace(**former) if getattr(row, field) == change["after"] else row


def _owners(step: Step, changes: Changes) -> int:
    by_owner: dict[int, list[int]] = {}
    for number, change in changes.items():
        by_owner.setdefault(change["before"], []).append(int(number))
    for owner, numbers in by_owner.items():
        catalogue.set_owner(step.connection, step.course.id, numbers, owner)
    return 0  # no user sees it


def _aliases(kind: Kind, step: Step, changes: Changes) -> int:
    removed = 0
    for name in changes:
        if alias := aliases.find(step.connection, step.course, kind, [name]).get(name):
            step.course, _ = merges.remove(step.connection, step.course, kind, alias, split=True)
            removed += 1
    return removed


RESTORERS: dict[Effect, tuple[Callable[[Step, Changes], int], int]] = {
    Effect.MARK: (_marks, NAMES_PER_STEP),
    Effect.GROUPS: (_groups, NAMES_PER_STEP),
    Effect.TITLE: (_titles, NAMES_PER_STEP),
    Effect.ADDED_SKILL: (partial(_edit_questions, _without_added_skill), NAMES_PER_STEP),
    Effect.STATED_SKILLS: (partial(_edit_questions, _with_former_skills), NAMES_PER_STEP),
    Effect.PATH: (partial(_edit_questions, partial(_with_former, "path")), NAMES_PER_STEP),
    Effect.RETIRED: (partial(_edit_questions, partial(_with_former, "retired")), NAMES_PER_STEP),
    Effect.QUESTION_OWNER: (_owners, NAMES_PER_STEP),
    Effect.STUDENT_ALIAS: (partial(_aliases, "student"), 20),
    Effect.QUESTION_ALIAS: (partial(_aliases, "question"), 1),  # each reads the whole course
}
"""Each with how many changes it takes in one transaction, in the reverse of the order in which an import works."""
