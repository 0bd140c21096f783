"""The job that undoes an import. Whatever has been changed again since the import stays as it is."""

from collections.abc import Callable, Collection
from typing import Any

from knowtrace.ingest.aliases import withdraw
from knowtrace.ingest.corrections import amend, outcomes
from knowtrace.ingest.questions import save_questions
from knowtrace.replies import UndoResult
from knowtrace.settings import Settings
from knowtrace.store import Database, catalogue, imports, jobs, responses, students, versions
from knowtrace.store.catalogue import QuestionRow
from knowtrace.store.jobs import JobRow
from knowtrace.store.responses import mark_of
from knowtrace.training.queue import retrain_without
from knowtrace.transfer.steps import NAMES_PER_STEP, ROWS_PER_STEP, Step, Steps
from knowtrace_models.progress import Progress

_STEPS_PER_SETTLING = 60


def run_undo(database: Database, job: JobRow, course_name: str, progress: Progress, settings: Settings) -> None:
    steps, result = Steps(database, job, course_name), UndoResult(removed=0, restored=0)
    with steps.step() as step:
        record, numbers = imports.get(step.connection, step.course, job.request["import"]), step.course.next_question
    starts = range(record.first_stamp, record.last_stamp, ROWS_PER_STEP)
    for done, since in enumerate(starts, 1):
        progress(0.9 * done / len(starts))
        with steps.step() as step:
            gone = responses.delete_imported(step.connection, step.course.id, record.id, since, since + ROWS_PER_STEP)
            if counted := outcomes(step.course, gone):
                step.count_later([question for question, _ in counted], [correct for _, correct in counted], -1)
            _forget(step, {row.student for row in gone})
            result["removed"] += len(counted)
        if done % _STEPS_PER_SETTLING == 0:
            steps.settle()
    steps.settle()

    while True:
        with steps.step() as step:
            if not (change := imports.take_last_change(step.connection, record.id)):
                break
            result["restored"] += _RESTORERS[change[0]](step, change[1])
    for first in range(0, numbers, NAMES_PER_STEP):
        progress(0.9 + 0.1 * first / numbers)
        with steps.step() as step:
            created = catalogue.created_by(step.connection, step.course.id, record.id, first, NAMES_PER_STEP)
            answered = catalogue.counts(step.connection, step.course.id, (row.number for row in created))
            step.course = save_questions(
                step.connection, step.course, removed=[r for r in created if r.number not in answered]
            )
    with steps.step() as step:
        imports.update(step.connection, record.id, state="undone")
        jobs.succeed(step.connection, job, result)
        for version in versions.newest_first(step.connection, step.course):  # its rows may have raised a false alarm
            versions.set_watch(step.connection, step.course, version.version, [])
        if settings.auto_train and (result["removed"] or result["restored"]):
            retrain_without(step.connection, step.course, since=record.created_at)


def _forget(step: Step, keys: Collection[int]) -> None:
    """Void what is cached of these students, and delete those of whom nothing is left."""
    if keys:
        course = step.course.with_other_stamp()
        students.mark_rewritten(step.connection, course, keys)
        idle = students.with_keys(step.connection, {*keys} - responses.with_any(step.connection, keys))
        empty = [row.key for row in idle if not row.groups]
        students.delete(step.connection, empty)
        step.course = course._replace(students=course.students - len(empty))


def _marks(step: Step, entries: list[Any]) -> int:
    noted = {stamp: rest for stamp, *rest in entries}
    old = [
        r for r in responses.marked(step.connection, step.course.id, "stamp", noted) if mark_of(r) == noted[r.stamp][3]
    ]
    new = [row._replace(verdict=(was := noted[row.stamp])[0], score=was[1], first_mark=was[2]) for row in old]
    step.course = amend(step.connection, step.course, old, new)
    return len(new)


def _questions(step: Step, entries: list[Any]) -> int:
    changes = [(QuestionRow(*then), QuestionRow(*was)) for was, then in entries]
    now = catalogue.find_questions(step.connection, step.course.id, (then.name for then, _ in changes))
    edits = []
    for then, was in changes:
        if (row := now.get(then.name)) and row.number == then.number:
            fields = {
                name: getattr(was, name) for name in ("path", "retired") if getattr(row, name) == getattr(then, name)
            }
            if (row.skills, row.skills_stated) == (then.skills, then.skills_stated):
                fields |= {"skills": was.skills, "skills_stated": was.skills_stated}
            elif not row.skills_stated:  # responses have added others since
                fields["skills"] = sorted({*row.skills} - ({*then.skills} - {*was.skills}))
            edits += [(row, row._replace(**fields))] * (row._replace(**fields) != row)
    step.course = save_questions(step.connection, step.course, edits)
    return len(edits)


def _titles(step: Step, entries: list[Any]) -> int:
    now = catalogue.find_skills(step.connection, step.course.id, (name for name, _, _ in entries))
    titles = {name: was for name, was, then in entries if now[name].title == then}
    catalogue.set_titles(step.connection, step.course.id, titles)
    return len(titles)


def _groups(step: Step, entries: list[Any]) -> int:
    noted = {key: (was, then) for key, was, then in entries}
    rows = [row for row in students.with_keys(step.connection, noted) if row.groups == noted[row.key][1]]
    keys = {row.name: row.key for row in rows}
    students.set_groups(step.connection, step.course.id, keys, {row.name: noted[row.key][0] for row in rows})
    _forget(step, keys.values())
    return len(rows)


def _aliases(kind: Any) -> Callable[[Step, list[Any]], int]:
    def restore(step: Step, entries: list[Any]) -> int:
        step.course = withdraw(step.connection, step.course, kind, entries)
        return len(entries)

    return restore


_RESTORERS: dict[str, Callable[[Step, list[Any]], int]] = {
    "marks": _marks,
    "questions": _questions,
    "titles": _titles,
    "groups": _groups,
    "student aliases": _aliases("student"),
    "question aliases": _aliases("question"),
}
