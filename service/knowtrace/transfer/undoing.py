"""The job that undoes an import. It takes back only what no other source has given."""

import numpy as np

from knowtrace.ingest.corrections import outcomes
from knowtrace.ingest.questions import save_questions
from knowtrace.ingest.students import remove_if_empty
from knowtrace.replies import UndoResult
from knowtrace.settings import Settings
from knowtrace.store import Database, catalogue, effects, imports, jobs, responses, versions
from knowtrace.store.imports import ImportRow
from knowtrace.store.jobs import JobRow
from knowtrace.training.queue import retrain_without
from knowtrace.transfer.restoring import RESTORERS
from knowtrace.transfer.steps import NAMES_PER_STEP, ROWS_PER_STEP, Step, Steps
from knowtrace_models.arrays import Ints
from knowtrace_models.progress import Progress, part_of

_STEPS_PER_SETTLING = 60


def run_undo(database: Database, job: JobRow, course_name: str, progress: Progress, settings: Settings) -> None:
    steps = Steps(database, job, course_name)
    with steps.step() as step:
        record = imports.get(step.connection, step.course, job.request["import"])
    result = _remove_responses(steps, record, part_of(progress, 0, 0.9))
    result["restored"] = _restore_values(steps, record)
    _remove_questions(steps, record, part_of(progress, 0.9, 1))
    with steps.step() as step:
        connection, course = step.connection, step.course
        imports.update(connection, record.id, state="undone")
        imports.forget_repeats(connection, course, record.id)
        jobs.succeed(connection, job, result)
        for version in versions.newest_first(connection, course):  # its rows may have raised a false alarm
            versions.set_watch(connection, course, version.version, [])
        if result["removed"] or result["restored"] or job.attempts > 1:
            retrain_without(connection, course, record, may_train=settings.auto_train)


def _remove_responses(steps: Steps, record: ImportRow, progress: Progress) -> UndoResult:
    result = UndoResult(removed=0, kept=0, restored=0)
    with steps.database.read() as connection:
        course = steps.course(connection)
        repeats = list(imports.repeats(connection, course, record.first_stamp, record.last_stamp))
        if twin := imports.with_fingerprint(connection, course, record.fingerprint):  # the same file once more
            repeats.append((twin, np.array([[record.first_stamp + 1, record.last_stamp]])))
    starts = range(record.first_stamp, record.last_stamp, ROWS_PER_STEP)
    for done, since in enumerate(starts, 1):
        progress(done / len(starts))
        with steps.step() as step:
            result["kept"] += _hand_over(step, record, repeats, since, since + ROWS_PER_STEP)
            gone = responses.delete_imported(step.connection, step.course.id, record.id, since, since + ROWS_PER_STEP)
            if counted := outcomes(step.course, gone):
                step.count_later([question for question, _ in counted], [correct for _, correct in counted], -1)
            step.course = remove_if_empty(step.connection, step.course, {row.student for row in gone})
            result["removed"] += len(counted)
        if done % _STEPS_PER_SETTLING == 0:
            steps.settle()
    steps.settle()
    return result


def _hand_over(step: Step, record: ImportRow, repeats: list[tuple[int, Ints]], since: int, up_to: int) -> int:
    """Give the responses that another import has repeated to that one. Returns how many there were."""
    if not repeats:
        return 0
    stamps = np.array(responses.stamps_of_import(step.connection, step.course.id, record.id, since, up_to), np.int64)
    count = len(stamps)
    for import_id, runs in repeats:
        run = np.minimum(runs[:, 1].searchsorted(stamps), len(runs) - 1)
        inside = (runs[run, 0] <= stamps) & (stamps <= runs[run, 1])
        if inside.any():
            responses.hand_to_import(step.connection, step.course.id, stamps[inside].tolist(), import_id)
            heir = imports.get(step.connection, step.course, import_id)
            first_stamp = min(heir.first_stamp, int(stamps[inside].min()) - 1)
            last_stamp = max(heir.last_stamp, int(stamps[inside].max()))
            imports.update(step.connection, import_id, first_stamp=first_stamp, last_stamp=last_stamp)
            stamps = stamps[~inside]
    return count - len(stamps)


def _restore_values(steps: Steps, record: ImportRow) -> int:
    restored = 0
    for effect, (restore, at_once) in RESTORERS.items():
        while True:
            with steps.step() as step:
                changes = effects.take(step.connection, step.course, record.id, effect, at_once)
                if changes is None:
                    break
                restored += restore(step, changes)
    return restored


def _remove_questions(steps: Steps, record: ImportRow, progress: Progress) -> None:
    """Those that only undone imports have given, and that have no response."""
    with steps.database.read() as connection:
        course = steps.course(connection)
        undone = {record.id, *imports.undone(connection, course)}
    for first in range(0, course.next_question, NAMES_PER_STEP):
        progress(first / course.next_question)
        with steps.step() as step:
            owned = catalogue.owned_by(step.connection, step.course.id, undone, first, NAMES_PER_STEP)
            answered = catalogue.counts(step.connection, step.course.id, (row.number for row in owned))
            unanswered = [row for row in owned if row.number not in answered]
            step.course = save_questions(step.connection, step.course, removed=unanswered)
